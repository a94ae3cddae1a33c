"""Tracks the outcome of each config of one problem, and reports every change to the profile."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from msgspec import Struct

from passlens.codegen.artifacts import Executable
from passlens.ir.graph import joined_origin
from passlens.kernels import naming
from passlens.kernels.counts import count
from passlens.kernels.problems import KernelProblem
from passlens.options import Mode, Options
from passlens.platforms import back_end_of
from passlens.profile.events import CandidateUpdated, ProblemFound
from passlens.profile.record import Candidate, Outcome, Problem
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import Target
from passlens.tuning.build_limit import BuildLimit
from passlens.tuning.caches import Caches, Winner
from passlens.tuning.layouts import WeightLayouts
from passlens.tuning.plan import Plan, plan

_serials = itertools.count()


class BuildContext(Struct, frozen=True):
    """What a build needs of its compile."""

    target: Target
    options: Options
    caches: Caches
    recorder: Recorder


class TuningContext(BuildContext, frozen=True):
    """What all problems of one compile share."""

    weight_bytes: int
    build_limit: BuildLimit
    layouts: WeightLayouts | None = None  # set if this compile is one of a model's several sizes

    @property
    def bench_room(self) -> int:
        """The bytes of GPU memory in which the device process may keep the buffers of problems between their turns."""
        is_search = self.options.mode is Mode.MAX or self.options.tuning_budget is not None
        if not is_search or back_end_of(self.target.arch).shares_host_cores:
            return 0
        return max((self.target.hardware.memory_bytes or 0) - self.weight_bytes, 0) // 8


class Built(Struct):
    """A candidate that has been built."""

    candidate: Candidate
    executable: Executable
    texts: dict[str, str]  # MLIR and assembly

    @property
    def time(self) -> float:
        """The measured time in microseconds, or 0 if it has not been timed."""
        return self.candidate.time_us or 0.0


class Candidates:
    """All candidates of one problem: the plan, those that are built, and the winner."""

    def __init__(self, problem: KernelProblem, context: TuningContext, early_plan: Plan | None = None) -> None:
        self._early_plan = early_plan  # the one that a head start has made
        self.problem, self.context, self.recorder = problem, context, context.recorder
        self.serial = next(_serials)  # unlike the problem's id, it differs between compiles
        self.is_pinned = not context.options.pins.keys().isdisjoint([problem.id, problem.kernel.family])
        self.late_configs: list[str] = []  # PDL forms of the winner and the runners-up, added for trials
        self.used_cache = self.used_builder = False
        self.reported: dict[str, Candidate] = {}  # every candidate that has an outcome, by config
        self.first_failure: Candidate | None = None
        self.winner: Built | None = None  # set once timing has chosen one
        self.recalled: Winner | None = None  # from the tuning cache
        self._usable: dict[str, Built] = {}
        self.recorder.emit(ProblemFound(self._record()))

    @functools.cached_property
    def plan(self) -> Plan:
        """The configs to try. It is made on first use, so that one problem builds while the next is ranked."""
        context = self.context
        planned = self._early_plan or plan(self.problem, context.target.arch, context.options)
        planned = context.build_limit.restrict(self.problem, planned)
        if context.layouts and not self.is_pinned:
            planned = context.layouts.restrict(self.problem, context.target.arch, planned)
        for config, why_pruned in planned.pruned.items():
            self.report(Candidate(config, Outcome.PRUNED, why_pruned.reason, compile_s=0.0, obstacle=why_pruned.kind))
        return planned

    def in_order(self) -> tuple[str, ...]:
        """Returns the plan's configs, then its fallbacks, and then the late configs."""
        return (*self.plan.configs, *self.plan.fallbacks, *self.late_configs)

    def unbuilt(self) -> list[str]:
        return [config for config in self.plan.configs if config not in self.reported]

    def usable(self) -> list[Built]:
        """Returns the candidates that are built and have not failed, in the plan's order."""
        return self.usable_of(self.in_order())

    def usable_of(self, configs: Sequence[str]) -> list[Built]:
        return [built for config in configs if (built := self._usable.get(config))]

    def timed(self) -> list[Built]:
        return [built for built in self.usable() if built.candidate.timing]

    def untimed(self) -> list[Built]:
        return [built for built in self.usable() if built.candidate.timing is None]

    def add(self, built: Built) -> None:
        self._usable[built.candidate.config] = built
        self.report(built.candidate)

    def fail(self, candidate: Candidate, outcome: Outcome, reason: str) -> None:
        """Records that a candidate failed, and stops using it."""
        candidate.outcome, candidate.reason, candidate.timing = outcome, reason, None
        if self._usable.pop(candidate.config, None) is self.winner:
            self.winner = None
        self.first_failure = self.first_failure or candidate
        self.report(candidate)

    def report(self, candidate: Candidate) -> None:
        if not candidate.selected or candidate.finished_at is None:
            candidate.finished_at = self.recorder.now()
        self.reported[candidate.config] = candidate
        self.recorder.emit(CandidateUpdated(self.problem.id, dataclasses.replace(candidate)))

    def _record(self) -> Problem:
        problem, kernel = self.problem, self.problem.kernel
        record = Problem(problem.id, problem.name, kernel.family.value, kernel.name, len(problem.nodes))
        record.ops, record.onnx_nodes = naming.op_names(problem.fused), list(joined_origin(problem.nodes))
        back_end = back_end_of(self.context.target.arch)
        record.flops, record.bytes = count(kernel, skips_masked_keys=back_end.traits.has_tensor_cores)
        record.operands = kernel.operands.value if kernel.operands else None
        record.size_class = back_end.space(kernel).size_class
        record.ir = self.recorder.artifact(problem.text)
        return record
