"""Builds one candidate: turns a kernel, an architecture, a perf config and an opt level into an executable."""

from __future__ import annotations

import dataclasses

import numpy as np
from msgspec.structs import replace

from passlens.codegen import toolchain_runner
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
from passlens.codegen.toolchain_runner import Runner
from passlens.errors import OptionError
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Kernel
from passlens.kernels.peel import peel
from passlens.kernels.spaces import AnySpace
from passlens.kernels.spaces.base import why_launch_too_large
from passlens.kernels.split_k import split_k
from passlens.kernels.split_kv import split_kv
from passlens.platforms import back_end_of
from passlens.platforms.base import BackEnd
from passlens.runtime.binary import Binary


def generate(kernel: Kernel, config_text: str, back_end: BackEnd) -> Generated:
    """Generates the source of all the candidate's launches.

    Raises OptionError if the config does not fit the kernel.
    """
    space = back_end.space(kernel)
    config = space.config_type.parse(config_text)
    if why_pruned := space.why_invalid(config):
        raise OptionError(f"The perf config '{config}' does not fit this kernel: {why_pruned.reason}.")
    if rounds := back_end.generate_multi_launch(kernel, config):
        return rounds
    main, tail = split_k(kernel, config.split) if space.is_atomic(config) else (kernel, None)
    if rows := space.peeled_rows(config):
        main, tail = peel(kernel, rows)
    if (parts := space.kv_splits(config)) > 1:
        main, tail = split_kv(kernel, parts)

    earlier = []
    for store in main.stores:
        if store.initial_value is not None:
            buffer = main.buffers[store.buffer]
            bits = int.from_bytes(np.array(store.initial_value, buffer.dtype.numpy).tobytes(), "little")
            earlier.append(SourceStep(back_end.generate_zero_fill(buffer), (store.buffer,), (buffer.size, bits)))
    maxima = space.maxima_kernel(config)
    buffers = (maxima or main).buffers
    every_buffer = tuple(range(len(buffers)))
    if maxima:
        earlier.append(SourceStep(back_end.generate(maxima, back_end.space(maxima).best_single()), every_buffer))
    steps = [*earlier, SourceStep(back_end.generate(main, config), every_buffer)]
    if tail:
        steps.append(SourceStep(back_end.generate(tail, _tail_config(back_end.space(tail), config)), every_buffer))
    workspaces = tuple(buffer.bytes for buffer in buffers[len(kernel.buffers) :])
    return Generated(tuple(steps), workspaces, main=len(earlier))


def _tail_config(space: AnySpace, of_kernel: PerfConfig) -> PerfConfig:
    """Picks the config of a tail kernel. It releases the next launch early (PDL) if the main kernel does."""
    config: PerfConfig = space.best_single()
    return next(iter(space.pdl_configs(config)), config) if of_kernel.releases_early else config


def build(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Executable:
    """Generates and compiles a candidate in this process.

    Raises BuildFailure if it cannot be compiled, and OptionError if the config does not fit the kernel.
    """
    return compile_all(write(kernel, options, log), options, log)


def write(kernel: Kernel, options: BuildOptions, log: BuildLog) -> Generated:
    """Generates a candidate's source and logs it. This is the first half of `build`."""
    with log.stage("generate"):
        generated = generate(kernel, options.config, back_end_of(options.arch))
    log.texts["source"] = generated.text
    return generated


def compile_all(
    generated: Generated, options: BuildOptions, log: BuildLog, run: Runner = toolchain_runner.run
) -> Executable:
    """Compiles each of a candidate's sources with `run`. This is the second half of `build`."""
    main, *others = generated.sources
    binaries = {main.text: compile_source(main, options, log, run)}
    for source in others:
        # The log counts the build time of every source, but keeps only the main kernel's MLIR and assembly.
        binaries[source.text] = compile_source(source, options, BuildLog(stages=log.stages), run)
    steps = []
    for step in generated.steps:
        binary = dataclasses.replace(binaries[step.source.text], grid=step.source.grid)
        zeros = step.source.fills_per_block if step.scalars[1:] == (0,) else 0
        steps.append(Step(binary, step.arguments, step.scalars, zeros))
    return Executable(tuple(steps), generated.workspaces, main.packings, generated.main)


def compile_source(source: Source, options: BuildOptions, log: BuildLog, run: Runner = toolchain_runner.run) -> Binary:
    """Checks that one source can be launched, and compiles it with its back end's tool chain."""
    back_end = back_end_of(options.arch)
    # The tool chain cannot check the launch size, since one binary serves any grid.
    if why_pruned := why_launch_too_large(
        source.grid * source.cluster, source.warps * options.arch.lanes, options.arch
    ):
        raise BuildFailure.over_limit(why_pruned.kind, why_pruned.reason)
    # The tool chain does not need the packings, and receiving them would make a builder import NumPy.
    source = replace(source, packings={})
    return run(back_end.tool_chain, source, options if back_end.builds else replace(options, cache=None), log)
