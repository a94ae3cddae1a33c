"""The one way into the back ends: a kernel and `(arch, perf config, opt level)` in, an executable out."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.codegen.artifacts import BuildLog, BuildOptions, Executable, Source, Step
from passlens.codegen.c import schedules as c_schedules
from passlens.codegen.compilers import compile_source
from passlens.codegen.prefill import prefill
from passlens.codegen.triton import schedules as triton_schedules
from passlens.errors import OptionError
from passlens.kernels.description import Kernel
from passlens.kernels.peel import peel
from passlens.kernels.spaces import space_of
from passlens.kernels.split_k import split_k


@dataclass(frozen=True)
class _Part:
    source: Source
    arguments: tuple[int, ...]
    scalars: tuple[int, ...] = ()


def build(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Executable:
    """Builds all of a candidate: its prefills, its kernel, and any tail.

    Raises BuildFailure, or OptionError for a config that is none of this kernel's.
    """
    arch = options.arch
    schedule = triton_schedules.generate if arch.is_gpu else c_schedules.generate
    with log.stage("generate"):
        space = space_of(kernel, arch)
        config = space.config_type.parse(options.config)
        if reason := space.impossibility(config):
            raise OptionError(f"The perf config '{config}' does not fit this kernel: {reason}.")
        main, tail = split_k(kernel, config.split) if space.is_atomic(config) else (kernel, None)
        if rows := space.peeled_rows(config):
            main, tail = peel(kernel, rows)
        every = tuple(range(len(main.buffers)))
        parts = []
        for store in (store for store in main.stores if store.prefill is not None):
            source, scalars = prefill(main.buffers[store.buffer], store.prefill or 0.0, arch)
            parts.append(_Part(source, (store.buffer,), scalars))
        parts.append(central := _Part(schedule(main, config, arch), every))
        if tail:
            parts.append(_Part(schedule(tail, space_of(tail, arch).best_single(), arch), every))
    log.texts["source"] = "\n\n".join(dict.fromkeys(part.source.text for part in (central, *parts)))

    # The others' build time counts, but the MLIR and assembly on record are the main kernel's.
    logs = (log if part is central else BuildLog(stages=log.stages) for part in parts)
    steps = (
        Step(compile_source(p.source, options, own), p.arguments, p.scalars) for p, own in zip(parts, logs, strict=True)
    )
    workspaces = tuple(buffer.bytes for buffer in main.buffers[len(kernel.buffers) :])
    return Executable(tuple(steps), workspaces, central.source.packings, parts.index(central))
