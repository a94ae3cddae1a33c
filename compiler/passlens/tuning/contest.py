"""The candidates of one problem, from building them to naming the winner."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions, Executable
from passlens.errors import CompileError, DeviceError
from passlens.ir.graph import joined_origin
from passlens.kernels import naming
from passlens.kernels.problems import KernelProblem
from passlens.options import Options
from passlens.platforms.candidate import build as build_candidate
from passlens.profile import units
from passlens.profile.events import CandidateUpdated, ProblemFound
from passlens.profile.record import BENCHMARK_LANE, Candidate, Outcome, Problem, Stage, Timing
from passlens.profile.recorder import Recorder
from passlens.runtime.device import Holdings
from passlens.runtime.targets import Target
from passlens.tuning.bench import SAMPLE_US, Bench, RunFailure
from passlens.tuning.builders import Builders
from passlens.tuning.caches import Caches, Winner
from passlens.tuning.plan import plan

_COARSE_SAMPLES = 3
_LEADERS, _LEADER_MARGIN = 4, 1.15
_ROUNDS, _ROUND_SAMPLES = 5, 3
_SMALL_ELEMENTS = 1 << 28  # under 2 GiB in any type, so also as a workspace of a wider one
_LEAST_BUILD_S = 0.05


@dataclass(frozen=True)
class Setting:
    """What the contests of one compile share."""

    target: Target
    options: Options
    caches: Caches
    recorder: Recorder
    weight_bytes: int


@dataclass
class _Entry:
    candidate: Candidate
    executable: Executable
    texts: dict[str, str]

    @property
    def time(self) -> float:
        return self.candidate.time_us or 0.0


class Contest:
    def __init__(self, problem: KernelProblem, setting: Setting) -> None:
        self.problem, self._setting, self._recorder = problem, setting, setting.recorder
        self.plan = plan(problem, setting.target.arch, setting.options)
        self.used_cache = self.used_builder = False
        self._candidates: dict[str, Candidate] = {}  # all that have an outcome
        self._entries: dict[str, _Entry] = {}  # those still in the contest
        self._first_failure: Candidate | None = None
        self._winner: _Entry | None = None
        self._recalled: Winner | None = None
        recorder = setting.recorder
        kernel = problem.kernel
        record = Problem(problem.id, problem.name, kernel.family.value, kernel.name, len(problem.nodes))
        record.ops, record.onnx_nodes = naming.op_names(problem.fused), list(joined_origin(problem.nodes))
        record.flops, record.bytes, record.size_class = kernel.flops, kernel.bytes, self.plan.size_class
        record.ir = recorder.artifact(problem.text)
        recorder.emit(ProblemFound(record))
        for config, reason in self.plan.pruned.items():
            self._report(Candidate(config, Outcome.PRUNED, reason, compile_s=0.0))

    def unbuilt(self) -> list[str]:
        return [config for config in self.plan.configs if config not in self._candidates]

    def recall_winner(self) -> bool:
        """Whether the tuning cache knows the winner. The other configs are then only its fallbacks."""
        self._recalled = self._setting.caches.winner(self.problem.id, self.plan, self._setting.target)
        if self._recalled:
            others = [config for config in self._in_order() if config != self._recalled.config]
            self.plan = dataclasses.replace(self.plan, configs=[self._recalled.config], fallbacks=others)
            self.used_cache = True
        return self._recalled is not None

    def recall_binaries(self) -> bool:
        """Takes candidates from the binary cache, with no builder, up to the first that it lacks."""
        for config in self._in_order():
            if self._entries and config not in self.plan.configs:
                break
            log, start = BuildLog(), self._recorder.now()
            result: Executable | BuildFailure
            try:
                result = build_candidate(self.problem.kernel, self._build_options(config, read_only=True), log)
            except BuildFailure as failure:
                result = failure
            except Exception:  # NotCached; or a fault that a builder will meet too, and record
                return False
            self._enter(config, result, log, self._recorder.now() - start)
        return True

    def build(self, config: str, builders: Builders, deadline: float = math.inf) -> None:
        """Builds one candidate, unless the deadline has passed. Several threads may each build one."""
        with builders.take() as builder:
            if time.monotonic() >= deadline:
                return
            builder.start()
            with self._recorder.span(
                self.problem.name, Stage.BUILD, builder.lane, problem=self.problem.id, config=config
            ) as span:
                allowance = max(deadline - time.monotonic(), 0.0)
                result, log = builder.build(self.problem.kernel, self._build_options(config), allowance)
        self.used_builder = True
        self._enter(config, result, log, span.seconds)

    def build_fallback(self, builders: Builders) -> bool:
        """If no candidate stands, goes down the heuristic's ranking until one can be built. Says whether one was."""
        needed = not self._entries
        for config in self._in_order():
            if not self._entries and config not in self._candidates:
                self.build(config, builders)
        return needed and bool(self._entries)

    def benchmark(self, bench: Bench) -> None:
        """A coarse round for all; then the leaders precisely; then a check of the winner's results."""
        with self._on(bench):
            for entry in self._standing():
                self._time(bench, [entry], 1, _COARSE_SAMPLES)
            self._settle(bench)
        self.remember()

    def time_coarsely(self, bench: Bench, deadline: float) -> None:
        """The coarse round alone, for the candidates that have not had it."""
        if time.monotonic() < deadline:
            with self._on(bench):
                for entry in self._standing():
                    if entry.candidate.timing is None and time.monotonic() < deadline:
                        self._time(bench, [entry], 1, _COARSE_SAMPLES)

    def settle(self, bench: Bench) -> None:
        """What follows the coarse round. Without it, the first config stands."""
        with self._on(bench):
            self._settle(bench)

    def give_up(self, reason: str) -> None:
        """Ends the candidates that a budget did not reach."""
        if self._entries:
            for config in self.unbuilt():
                self._report(Candidate(config, Outcome.OVER_BUDGET, reason, compile_s=0.0))
        if self._setting.target.timed:
            for entry in self._standing()[1:]:
                if entry.candidate.timing is None:
                    self._fail(entry.candidate, Outcome.OVER_BUDGET, reason)

    def remember(self) -> None:
        """Tells the tuning cache. At once, so that a compile which is cancelled keeps what it has found."""
        if standing := self._standing():
            best = (self._winner or standing[0]).candidate
            outcomes = {candidate.outcome for candidate in self._candidates.values()}
            cut_short = Outcome.OVER_BUDGET in outcomes or self._winner is None
            winner = Winner(best.config, best.time_us)
            self._setting.caches.remember(self.problem.id, self.plan, self._setting.target, winner, cut_short)

    @property
    def has_untimed(self) -> bool:
        return len(self._timed()) < len(self._entries)

    @property
    def best_us(self) -> float | None:
        return min((entry.time for entry in self._timed()), default=None)

    @property
    def gain_us(self) -> float:
        """What an inference would save if the fastest so far replaced the first config."""
        timed = self._timed()
        return (timed[0].time - min(entry.time for entry in timed)) * len(self.problem.nodes) if timed else 0.0

    @property
    def build_seconds(self) -> float:
        """What one more build is likely to take."""
        seconds = [candidate.compile_s for candidate in list(self._candidates.values()) if candidate.compile_s]
        return max(statistics.fmean(seconds or [0.0]), _LEAST_BUILD_S)

    def settling_seconds(self) -> float:
        """What `settle` is likely to take. The first candidate's coarse round included setting the problem up."""
        leaders = self._leaders()
        samples = sum(max(entry.time, SAMPLE_US) for entry in leaders) * _ROUNDS * (_ROUND_SAMPLES + 1)
        return samples / 1e6 + 2 * (leaders[0].candidate.benchmark_s or 0.0)

    def finish(self, builders: Builders, holdings: Holdings | None) -> Executable:
        winner = self._choose(builders)
        while holdings and not self._loads(winner, holdings):
            winner = self._choose(builders)
        winner.candidate.selected = True
        for entry in self._standing():
            # MLIR and assembly are long, so they are kept for the two candidates that people compare.
            if entry is winner or entry.candidate.heuristic:
                entry.candidate.artifacts |= {kind: self._recorder.artifact(text) for kind, text in entry.texts.items()}
                self._report(entry.candidate)
        return winner.executable

    def _build_options(self, config: str, read_only: bool = False) -> BuildOptions:
        target, caches = self._setting.target, self._setting.caches
        small = all(buffer.size < _SMALL_ELEMENTS for buffer in self.problem.kernel.buffers)
        cache = caches.binaries(target, read_only)
        return BuildOptions(target.arch, config, self._setting.options.opt_level, small, cache)

    def _enter(self, config: str, result: Executable | BuildFailure, log: BuildLog, seconds: float) -> None:
        candidate = Candidate(config, Outcome.UNMEASURED, compile_s=round(seconds, 6), stages=log.stages)
        candidate.heuristic = config == self.plan.heuristic
        if source := log.texts.pop("source", None):
            candidate.artifacts["source"] = self._recorder.artifact(source)
        if isinstance(result, BuildFailure):
            candidate.message = result.message
            self._fail(candidate, result.outcome, result.reason)
            return
        candidate.reason = self._why_unmeasured()
        if self._recalled and config == self._recalled.config:
            then = f", at {units.microseconds(self._recalled.time_us)}" if self._recalled.time_us else ""
            candidate.outcome, candidate.reason = Outcome.CACHED, f"an earlier run on this device chose it{then}"
        elif self._setting.caches.lasting and log.all_cached:
            candidate.outcome, candidate.reason = Outcome.CACHED, f"its binary was cached, and {candidate.reason}"
            self.used_cache = True
        binary = result.steps[result.main].binary
        candidate.grid, candidate.block, candidate.cluster = binary.grid, binary.block, binary.cluster
        candidate.registers, candidate.spill_bytes = binary.registers, binary.spill_bytes
        candidate.shared_bytes = binary.shared_bytes
        self._entries[config] = _Entry(candidate, result, log.texts)
        self._report(candidate)

    def _choose(self, builders: Builders) -> _Entry:
        self.build_fallback(builders)
        if not (standing := self._standing()):
            assert self._first_failure
            pinned = {self.problem.id, self.problem.kernel.family} & set(self._setting.options.pins)
            raise CompileError(
                f"No config of {self.problem.name} (at {', '.join(joined_origin(self.problem.nodes)[:3])}) "
                f"could be used. {self._first_failure.config}: {(self._first_failure.reason or '').rstrip('.')}. "
                f"Try another {'config' if pinned else 'precision'} or target."
            )
        return self._winner or standing[0]

    def _loads(self, entry: _Entry, holdings: Holdings) -> bool:
        try:
            for step in entry.executable.steps:
                holdings.load(step.binary)
        except DeviceError as error:
            self._winner = None
            self._fail(entry.candidate, Outcome.LAUNCH_ERROR, str(error).rstrip("."))
            return False
        return True

    def _in_order(self) -> tuple[str, ...]:
        return (*self.plan.configs, *self.plan.fallbacks)

    def _standing(self) -> list[_Entry]:
        """The candidates still in the contest, in the plan's order."""
        return [entry for config in self._in_order() if (entry := self._entries.get(config))]

    def _timed(self) -> list[_Entry]:
        return [entry for entry in self._standing() if entry.candidate.timing]

    def _leaders(self) -> list[_Entry]:
        """The first config, and those near the fastest."""
        timed = self._timed()
        fastest = sorted(timed, key=lambda entry: entry.time)[:_LEADERS]
        close = [entry for entry in fastest if entry.time <= fastest[0].time * _LEADER_MARGIN]
        return [*timed[:1], *(entry for entry in close if entry is not timed[0])]

    @contextlib.contextmanager
    def _on(self, bench: Bench) -> Iterator[None]:
        problem = self.problem
        operands = [operand.type for operand in problem.nodes[0].inputs]
        with (
            self._recorder.span(problem.name, Stage.BENCHMARK, BENCHMARK_LANE, problem=problem.id),
            bench.working_on(problem.kernel, problem.fused, operands, self._setting.weight_bytes),
        ):
            yield

    def _settle(self, bench: Bench) -> None:
        while self._winner is None and (leaders := self._leaders()):
            if self._time(bench, leaders, _ROUNDS, _ROUND_SAMPLES):
                self._winner = self._checked(bench, _best(leaders))

    def _time(self, bench: Bench, entries: Sequence[_Entry], rounds: int, samples: int) -> bool:
        start = self._recorder.now()
        try:
            times = bench.call("time", {entry.candidate.config: entry.executable for entry in entries}, rounds, samples)
        except RunFailure as failure:
            self._charge(entries, start)
            if len(entries) == 1:
                self._fail(entries[0].candidate, failure.outcome, failure.reason)
                return False
            # Any of them may have done it. Alone, the culprit shows.
            return all([self._time(bench, [entry], rounds, samples) for entry in entries])  # noqa: C419
        self._charge(entries, start)
        for candidate in (entry.candidate for entry in entries):
            candidate.outcome, candidate.reason, candidate.timing = (
                Outcome.MEASURED,
                None,
                Timing(times[candidate.config]),
            )
            self._report(candidate)
        return True

    def _checked(self, bench: Bench, best: _Entry) -> _Entry | None:
        """Holds the best against another schedule of the same kernel. Where they differ, NumPy says which is wrong."""
        other = next((entry for entry in self._timed() if entry is not best), None)
        start = self._recorder.now()
        try:
            if other is None or bench.call("agree", best.executable, other.executable):
                return best
            wrong = [entry for entry in (best, other) if not bench.call("agree", entry.executable, None)]
        except RunFailure as failure:
            self._fail(best.candidate, failure.outcome, failure.reason)
            return None
        finally:
            self._charge([best], start)
        if len(wrong) == 2:
            # Random data can be too ill-conditioned to judge by. The plan's first stands, and verification decides.
            return self._standing()[0]
        for entry in wrong:
            self._fail(entry.candidate, Outcome.WRONG_RESULT, "its results differ from NumPy's by more than 3%")
        return None if best in wrong else best

    def _charge(self, entries: Sequence[_Entry], start: float) -> None:
        share = (self._recorder.now() - start) / len(entries)
        for entry in entries:
            entry.candidate.benchmark_s = round((entry.candidate.benchmark_s or 0.0) + share, 6)

    def _fail(self, candidate: Candidate, outcome: Outcome, reason: str) -> None:
        candidate.outcome, candidate.reason, candidate.timing = outcome, reason, None
        self._entries.pop(candidate.config, None)
        self._first_failure = self._first_failure or candidate
        self._report(candidate)

    def _report(self, candidate: Candidate) -> None:
        if not candidate.selected or candidate.finished_at is None:
            candidate.finished_at = self._recorder.now()
        self._candidates[candidate.config] = candidate
        self._recorder.emit(CandidateUpdated(self.problem.id, dataclasses.replace(candidate)))

    def _why_unmeasured(self) -> str:
        target = self._setting.target
        if target.compile_only:
            return f"this machine has no {target.arch.name} device"
        if not target.timed:
            return "the interpreter is never timed"
        eager = self._setting.options.mode == "eager"
        return "eager mode benchmarks nothing" if eager else "its turn on the device did not come"


def _best(leaders: Sequence[_Entry]) -> _Entry:
    """The fastest, if it beats the first beyond the noise of either."""
    incumbent, fastest = leaders[0], min(leaders, key=lambda entry: entry.time)
    noise = max((entry.candidate.timing and entry.candidate.timing.noise) or 0.0 for entry in (incumbent, fastest))
    return fastest if incumbent.time - fastest.time > noise else incumbent
