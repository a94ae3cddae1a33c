"""Builds a problem's candidates, or takes them from the binary cache, and records each outcome.

Sources are generated in this process, and compiled by a builder from `builder_pool.py`.
"""

from __future__ import annotations

import contextlib
import functools
import math
import time

from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Executable, Generated, Source
from passlens.codegen.binary_cache import NotCached
from passlens.ir.ops import SKINNY_GEMM_ROWS
from passlens.kernels.description import Attention, Elements, Kernel, Load, Matmul, Reduction
from passlens.kernels.problems import KernelProblem
from passlens.occupancy import waves
from passlens.options import Mode
from passlens.platforms.candidate import build as build_candidate
from passlens.platforms.candidate import compile_all, compile_source, write
from passlens.profile.record import Candidate, Outcome, SkipKind, Span, Stage
from passlens.profile.text import units
from passlens.runtime.binary import Binary
from passlens.system.forks import ProcessLock
from passlens.tuning.builder_pool import Builder, BuilderPool
from passlens.tuning.candidates import BuildContext, Built, Candidates, TuningContext

_SMALL_ELEMENTS = 1 << 28  # under 2 GiB in any type, including as a workspace of a larger type
_writing = ProcessLock()  # one source at a time, or the first would be ready no sooner than the last


def build_cost(problem: KernelProblem) -> tuple[bool, bool, bool, int]:
    """Returns a sort key for a problem's likely build time. Masks in a loop and unrolled sums build slowly."""
    kernel, core = problem.kernel, problem.kernel.core
    operand = kernel.values[core.a] if isinstance(core, Matmul) else None
    has_masks = isinstance(core, Attention) or (isinstance(operand, Load) and bool(operand.guard))
    is_unrolled = isinstance(core, Reduction) or (isinstance(core, Matmul) and core.m.extent <= SKINNY_GEMM_ROWS)
    return has_masks, is_unrolled, not isinstance(core, Elements), kernel.work


class Build:
    """One candidate's build. Creating it generates the source, `compile` has a builder compile it, and
    `record` reports the outcome.

    The source is generated in this process, which would otherwise only wait while the builders start.
    """

    def __init__(self, problem: KernelProblem, config: str, context: BuildContext) -> None:
        self._problem, self.config, self._recorder = problem, config, context.recorder
        self._options, self._log = _options(problem, config, context), BuildLog()
        self._result: Executable | BuildFailure | None = None
        self._builder_s: float | None = None
        self._generated: Generated | BuildFailure
        with _writing:
            try:
                self._generated = write(problem.kernel, self._options, self._log)
            except Exception as error:
                self._generated = BuildFailure.caused_by(error)
        self._generate_s = self._log.stages["generate"]

    @property
    def side_steps(self) -> list[Source]:
        """The sources of the candidate's other launches: its zero-fills and its tail."""
        return self._generated.sources[1:] if isinstance(self._generated, Generated) else []

    def compile(self, builders: BuilderPool, deadline: float = math.inf) -> None:
        """Has a builder compile the source. Does nothing once the deadline has passed."""
        if isinstance(self._generated, BuildFailure):
            self._result = self._generated
            return
        with builders.take() as builder:
            if time.monotonic() >= deadline:
                return
            with self._span_on(builder) as span:
                try:
                    run = functools.partial(builder.run, deadline=deadline)
                    self._result = compile_all(self._generated, self._options, self._log, run)
                except BuildFailure as failure:
                    self._result = failure
        self._builder_s = span.seconds

    def record(self, candidates: Candidates) -> None:
        """Reports the outcome of `compile`, unless that came too late to start."""
        if self._result is not None:
            candidates.used_builder |= self._builder_s is not None
            _record(candidates, self.config, self._result, self._log, self._generate_s + (self._builder_s or 0))

    def run_side_steps(self, builders: BuilderPool) -> None:
        """Compiles the other launches into the binary cache, while another builder compiles the main kernel.

        `compile` finds any failure.
        """
        with builders.take() as builder, self._span_on(builder), contextlib.suppress(BuildFailure):
            for source in self.side_steps:
                compile_source(source, self._options, BuildLog(), builder.run)

    def _span_on(self, builder: Builder) -> contextlib.AbstractContextManager[Span]:
        builder.start()
        problem = self._problem
        return self._recorder.span(problem.name, Stage.BUILD, builder.track, problem=problem.id, config=self.config)


def build(candidates: Candidates, config: str, builders: BuilderPool, deadline: float = math.inf) -> None:
    """Builds one candidate, unless the deadline has passed. Several threads may each build one."""
    started = Build(candidates.problem, config, candidates.context)
    started.compile(builders, deadline)
    started.record(candidates)


def build_source(source: Source, context: TuningContext, builders: BuilderPool) -> Binary | None:
    """Builds a kernel that is not part of the model, such as a weight converter. Returns None if that fails."""

    def options(read_only: bool) -> BuildOptions:
        return BuildOptions(context.target.arch, "", cache=context.caches.binaries(context.target, read_only))

    with contextlib.suppress(BuildFailure):
        if context.caches.persistent:
            with contextlib.suppress(NotCached):
                return compile_source(source, options(read_only=True), BuildLog())
        with builders.take() as builder:
            builder.start()
            with context.recorder.span(source.name, Stage.BUILD, builder.track):
                return compile_source(source, options(read_only=False), BuildLog(), builder.run)
    return None


def build_fallback(candidates: Candidates, builders: BuilderPool) -> bool:
    """Builds the next configs in order until one works, if no candidate is usable. Returns whether it built one."""
    if candidates.usable():
        return False
    for config in candidates.in_order():
        if config not in candidates.reported:
            build(candidates, config, builders)
            if candidates.usable():
                return True
    return False


def take_from_cache(candidates: Candidates) -> bool:
    """Takes candidates from the binary cache, up to the first miss. Returns whether there was no miss."""
    recorder = candidates.recorder
    for config in candidates.in_order():
        if candidates.usable() and config not in candidates.plan.configs:
            break
        log, start = BuildLog(), recorder.now()
        result: Executable | BuildFailure
        try:
            options = _options(candidates.problem, config, candidates.context, read_only=True)
            result = build_candidate(candidates.problem.kernel, options, log)
        except BuildFailure as failure:
            result = failure
        except Exception:  # NotCached, or an error that the real build will hit again and record
            return False
        _record(candidates, config, result, log, recorder.now() - start)
    return True


def has_small_buffers(kernel: Kernel) -> bool:
    """Returns whether AMD's buffer instructions can reach all of a kernel's memory."""
    return all(buffer.size < _SMALL_ELEMENTS for buffer in kernel.buffers)


def _options(problem: KernelProblem, config: str, context: BuildContext, read_only: bool = False) -> BuildOptions:
    small = has_small_buffers(problem.kernel)
    cache = context.caches.binaries(context.target, read_only)
    return BuildOptions(context.target.arch, config, context.options.opt_level, small, cache)


def _record(
    candidates: Candidates, config: str, result: Executable | BuildFailure, log: BuildLog, seconds: float
) -> None:
    """Reports a finished or failed build as a candidate."""
    candidate = Candidate(config, Outcome.UNMEASURED, compile_s=round(seconds, 6), stages=log.stages)
    candidate.heuristic = config == candidates.plan.heuristic
    candidate.quick_place = candidates.plan.quick_place(config)
    if source := log.texts.pop("source", None):
        candidate.artifacts["source"] = candidates.recorder.artifact(source)
    if isinstance(result, BuildFailure):
        candidate.message = result.message
        candidate.obstacle = result.skip_kind
        candidates.fail(candidate, result.outcome, result.reason)
        return
    candidate.reason, recalled = _why_unmeasured(candidates.context), candidates.recalled
    if recalled and config == recalled.config:
        then = f", at {units.microseconds(recalled.time_us)}" if recalled.time_us else ""
        candidate.outcome, candidate.reason = Outcome.CACHED, f"an earlier run on this device chose it{then}"
    elif candidates.context.caches.persistent and log.all_cached:
        candidate.outcome, candidate.reason = Outcome.CACHED, f"its binary was cached, and {candidate.reason}"
        candidates.used_cache = True
    binary = result.steps[result.main].binary
    candidate.grid, candidate.block, candidate.cluster = binary.grid, binary.block, binary.cluster
    candidate.registers, candidate.spill_bytes = binary.registers, binary.spill_bytes
    candidate.shared_bytes = binary.shared_bytes
    if analysis := log.analysis:
        candidate.occupancy, candidate.main_loop = analysis.occupancy, analysis.main_loop
    if candidate.occupancy and binary.grid:
        candidate.waves = waves(binary.grid * binary.cluster, candidate.occupancy, candidates.context.target.arch)
    if candidate.main_loop and candidate.main_loop.spills and config in candidates.plan.must_not_spill:
        candidate.obstacle = SkipKind.REGISTERS
        candidates.fail(candidate, Outcome.RESOURCE_LIMIT, "it spills registers, and another config needs fewer")
    else:
        candidates.add(Built(candidate, result, log.texts))


def _why_unmeasured(context: TuningContext) -> str:
    if context.target.compile_only:
        return f"this machine has no {context.target.arch.name} device"
    if not context.target.timed:
        return "the interpreter is never timed"
    if context.options.mode is Mode.EAGER:
        return "eager mode benchmarks nothing"
    return "its turn on the device did not come"
