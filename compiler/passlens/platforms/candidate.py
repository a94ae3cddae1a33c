"""Builds one candidate: a kernel and `(arch, perf config, opt level)` in, an executable out."""

from __future__ import annotations

import dataclasses

import numpy as np

from passlens.codegen.artifacts import (
    BuildFailure,
    BuildLog,
    BuildOptions,
    Executable,
    Generated,
    Source,
    SourceStep,
    Step,
)
from passlens.codegen.binary_cache import compile_through_cache
from passlens.errors import OptionError
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Kernel
from passlens.kernels.peel import peel
from passlens.kernels.spaces import AnySpace
from passlens.kernels.spaces.base import launch_objection
from passlens.kernels.split_k import split_k
from passlens.kernels.split_keys import split_keys
from passlens.platforms import back_end_of
from passlens.platforms.base import BackEnd
from passlens.runtime.binary import Binary


def generate(kernel: Kernel, config_text: str, back_end: BackEnd) -> Generated:
    """Raises OptionError for a config that is none of this kernel's."""
    space = back_end.space(kernel)
    config = space.config_type.parse(config_text)
    if objection := space.impossibility(config):
        raise OptionError(f"The perf config '{config}' does not fit this kernel: {objection.reason}.")
    if rounds := back_end.generate_rounds(kernel, config):
        return rounds
    main, tail = split_k(kernel, config.split) if space.is_atomic(config) else (kernel, None)
    if rows := space.peeled_rows(config):
        main, tail = peel(kernel, rows)
    if (parts := space.key_parts(config)) > 1:
        main, tail = split_keys(kernel, parts)

    prefills = []
    for store in main.stores:
        if store.prefill is not None:
            buffer = main.buffers[store.buffer]
            bits = int.from_bytes(np.array(store.prefill, buffer.dtype.numpy).tobytes(), "little")
            prefills.append(SourceStep(back_end.generate_prefill(buffer), (store.buffer,), (buffer.size, bits)))
    every_buffer = tuple(range(len(main.buffers)))
    steps = [*prefills, SourceStep(back_end.generate(main, config), every_buffer)]
    if tail:
        steps.append(SourceStep(back_end.generate(tail, _tail_config(back_end.space(tail), config)), every_buffer))
    workspaces = tuple(buffer.bytes for buffer in main.buffers[len(kernel.buffers) :])
    return Generated(tuple(steps), workspaces, main=len(prefills))


def _tail_config(space: AnySpace, of_kernel: PerfConfig) -> PerfConfig:
    """A tail overlaps with what follows it if its kernel does."""
    config: PerfConfig = space.best_single()
    return next(iter(space.overlapped(config)), config) if of_kernel.releases_early else config


def build(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Executable:
    """Raises BuildFailure, or OptionError for a config that is none of this kernel's."""
    with log.stage("generate"):
        generated = generate(kernel, options.config, back_end_of(options.arch))
    log.texts["source"] = generated.text
    steps = []
    binaries: dict[str, Binary] = {}  # rounds share theirs
    for number, step in enumerate(generated.steps):
        # The others' build time counts, but the MLIR and assembly on record are the main kernel's.
        step_log = log if number == generated.main else BuildLog(stages=log.stages)
        if step.source.text not in binaries:
            binaries[step.source.text] = compile_source(step.source, options, step_log)
        binary = dataclasses.replace(binaries[step.source.text], grid=step.source.grid)
        zeros = step.source.fills_per_block if step.scalars[1:] == (0,) else 0
        steps.append(Step(binary, step.arguments, step.scalars, zeros))
    packings = generated.steps[generated.main].source.packings
    return Executable(tuple(steps), generated.workspaces, packings, generated.main)


def compile_source(source: Source, options: BuildOptions, log: BuildLog) -> Binary:
    back_end = back_end_of(options.arch)
    # Not the tool chain's to check, since one binary serves any grid.
    if objection := launch_objection(source.grid * source.cluster, source.warps * options.arch.lanes, options.arch):
        raise BuildFailure.over_limit(objection.kind, objection.reason)
    if options.cache and back_end.builds:
        return compile_through_cache(back_end.compile, options.cache, source, options, log)
    return back_end.compile(source, options, log)
