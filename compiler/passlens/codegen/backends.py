"""The one way into the back ends: a kernel and `(arch, perf config, opt level)` in, an executable out."""

from __future__ import annotations

from passlens.codegen.artifacts import BuildLog, BuildOptions, Executable, Source, Step
from passlens.codegen.c import schedules as c_schedules
from passlens.codegen.compilers import compile_source
from passlens.codegen.triton import schedules as triton_schedules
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
    step = Step(compile_source(source, options, log), tuple(range(len(kernel.buffers))))
    return Executable((step,), packings=source.packings)
