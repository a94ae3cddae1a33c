"""The candidates of one problem, from building them to naming the winner."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from passlens.codegen.artifacts import BuildFailure, BuildOptions, Executable
from passlens.errors import CompileError
from passlens.ir.graph import joined_origin
from passlens.kernels import naming
from passlens.kernels.problems import KernelProblem
from passlens.options import Options
from passlens.profile.events import CandidateUpdated, ProblemFound
from passlens.profile.record import BENCHMARK_LANE, Candidate, Outcome, Problem, Stage, Timing
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import Target
from passlens.tuning.bench import Bench, RunFailure
from passlens.tuning.builders import Builders
from passlens.tuning.plan import plan

_COARSE_SAMPLES = 3
_LEADERS, _LEADER_MARGIN = 4, 1.15
_ROUNDS, _ROUND_SAMPLES = 5, 3


@dataclass
class _Entry:
    candidate: Candidate
    executable: Executable
    texts: dict[str, str]

    @property
    def time(self) -> float:
        return self.candidate.time_us or 0.0


class Contest:
    def __init__(self, problem: KernelProblem, target: Target, options: Options, recorder: Recorder) -> None:
        self.problem, self._target, self._options, self._recorder = problem, target, options, recorder
        self.plan = plan(problem, target.arch, options)
        self._entries: dict[str, _Entry] = {}
        self._first_failure: Candidate | None = None
        self._winner: _Entry | None = None
        kernel = problem.kernel
        record = Problem(problem.id, problem.name, kernel.family.value, kernel.name, len(problem.nodes))
        record.ops, record.onnx_nodes = naming.op_names(problem.fused), list(joined_origin(problem.nodes))
        record.flops, record.bytes, record.size_class = kernel.flops, kernel.bytes, self.plan.size_class
        record.ir = recorder.artifact(problem.text)
        recorder.emit(ProblemFound(record))
        for config, reason in self.plan.pruned.items():
            self._report(Candidate(config, Outcome.PRUNED, reason, compile_s=0.0))

    def build(self, config: str, builders: Builders) -> None:
        """Builds one candidate. Several threads may each build one."""
        with builders.take() as builder:
            builder.start()
            with self._recorder.span(
                self.problem.name, Stage.BUILD, builder.lane, problem=self.problem.id, config=config
            ) as span:
                result, log = builder.build(
                    self.problem.kernel, BuildOptions(self._target.arch, config, self._options.opt_level)
                )
        candidate = Candidate(config, Outcome.UNMEASURED, compile_s=round(span.seconds, 6), stages=log.stages)
        candidate.heuristic = config == self.plan.heuristic
        if source := log.texts.pop("source", None):
            candidate.artifacts["source"] = self._recorder.artifact(source)
        if isinstance(result, BuildFailure):
            candidate.message = result.message
            self._fail(candidate, result.outcome, result.reason)
            return
        binary = max((step.binary for step in result.steps), key=lambda binary: len(binary.code))
        candidate.reason = self._why_unmeasured()
        candidate.grid, candidate.block, candidate.cluster = binary.grid, binary.block, binary.cluster
        candidate.registers, candidate.spill_bytes = binary.registers, binary.spill_bytes
        candidate.shared_bytes = binary.shared_bytes
        self._entries[config] = _Entry(candidate, result, log.texts)
        self._report(candidate)

    def build_fallback(self, builders: Builders) -> None:
        """If nothing could be built, goes down the heuristic's ranking until something can."""
        for config in self.plan.fallbacks:
            if not self._entries:
                self.build(config, builders)

    def benchmark(self, bench: Bench, weight_bytes: int) -> None:
        """A coarse round for all; then the leaders precisely; then a check of the winner's results."""
        problem = self.problem
        operands = [operand.type for operand in problem.nodes[0].inputs]
        with (
            self._recorder.span(problem.name, Stage.BENCHMARK, BENCHMARK_LANE, problem=problem.id),
            bench.working_on(problem.kernel, problem.fused, operands, weight_bytes),
        ):
            for entry in self._standing():
                self._time(bench, [entry], 1, _COARSE_SAMPLES)
            while self._winner is None and (standing := self._standing()):
                fastest = sorted(standing, key=lambda entry: entry.time)[:_LEADERS]
                close = [entry for entry in fastest if entry.time <= fastest[0].time * _LEADER_MARGIN]
                leaders = [standing[0], *(entry for entry in close if entry is not standing[0])]
                if self._time(bench, leaders, _ROUNDS, _ROUND_SAMPLES):
                    self._winner = self._checked(bench, _best(leaders))

    def finish(self) -> Executable:
        standing = self._standing()
        if not standing:
            assert self._first_failure
            raise CompileError(
                f"No config of {self.problem.name} (at {', '.join(joined_origin(self.problem.nodes)[:3])}) "
                "could be used. "
                f"{self._first_failure.config}: {self._first_failure.reason}. Try another precision or target."
            )
        winner = self._winner or standing[0]
        winner.candidate.selected = True
        for entry in standing:
            # MLIR and assembly are long, so they are kept for the two candidates that people compare.
            if entry is winner or entry.candidate.heuristic:
                entry.candidate.artifacts |= {kind: self._recorder.artifact(text) for kind, text in entry.texts.items()}
                self._report(entry.candidate)
        return winner.executable

    def _standing(self) -> list[_Entry]:
        """The candidates still in the contest, in the plan's order."""
        return [
            self._entries[config] for config in (*self.plan.configs, *self.plan.fallbacks) if config in self._entries
        ]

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
        other = next((entry for entry in self._standing() if entry is not best), None)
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
        self._recorder.emit(CandidateUpdated(self.problem.id, dataclasses.replace(candidate)))

    def _why_unmeasured(self) -> str:
        if self._target.compile_only:
            return f"this machine has no {self._target.arch.name} device"
        if not self._target.timed:
            return "the interpreter is never timed"
        return (
            "eager mode benchmarks nothing" if self._options.mode == "eager" else "its turn on the device did not come"
        )


def _best(leaders: Sequence[_Entry]) -> _Entry:
    """The fastest, if it beats the first beyond the noise of either."""
    incumbent, fastest = leaders[0], min(leaders, key=lambda entry: entry.time)
    noise = max((entry.candidate.timing and entry.candidate.timing.noise) or 0.0 for entry in (incumbent, fastest))
    return fastest if incumbent.time - fastest.time > noise else incumbent
