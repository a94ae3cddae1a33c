"""The one way into the back ends: a kernel and `(arch, perf config, opt level)` in, an executable out."""

from __future__ import annotations

from passlens.codegen.artifacts import Binary, BuildLog, BuildOptions, Executable, Source, Step
from passlens.codegen.c import schedules as c_schedules
from passlens.codegen.c import toolchain as c_toolchain
from passlens.codegen.triton import schedules as triton_schedules
from passlens.kernels.architecture import Platform
from passlens.kernels.description import Kernel
from passlens.kernels.spaces import space_of


def generate(kernel: Kernel, options: BuildOptions) -> Source:
    config = space_of(kernel, options.arch).config_type.parse(options.config)
    schedule = triton_schedules.generate if options.arch.is_gpu else c_schedules.generate
    return schedule(kernel, config, options.arch)


def build(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Executable:
    """Raises BuildFailure, or OptionError for a config that is none of this kernel's."""
    with log.stage("generate"):
        source = generate(kernel, options)
    log.texts["source"] = source.text
    step = Step(_compile(source, options, log), tuple(range(len(kernel.buffers))))
    return Executable((step,), packings=source.packings)


def _compile(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    if options.arch.platform is Platform.CPU:
        return c_toolchain.compile_source(source, options, log)
    if options.arch.platform is Platform.INTERPRETER:
        return Binary(source.name, source.text.encode(), tuple(source.arguments.values()), source.grid)
    from passlens.codegen.triton import toolchain  # imports Triton, which no other target needs

    return toolchain.compile_source(source, options, log)
