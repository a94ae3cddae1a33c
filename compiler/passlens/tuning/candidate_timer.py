"""Times one problem's candidates alone on the device, and chooses one that is fast and right."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

from passlens.profile.record import BENCHMARK_LANE, Outcome, Stage, Timing
from passlens.tuning.bench import SAMPLE_US, Bench, RunFailure
from passlens.tuning.candidates import Built, Candidates

_COARSE_SAMPLES = 3
_LEADERS, _LEADER_MARGIN = 4, 1.15
_ROUNDS, _ROUND_SAMPLES = 5, 3


class CandidateTimer:
    """Chooses a problem's winner in three steps.

    It times all candidates coarsely, then times the leaders precisely, and then checks the best one's results.
    """

    def __init__(self, candidates: Candidates, bench: Bench) -> None:
        self._candidates, self._bench, self._recorder = candidates, bench, candidates.recorder

    def benchmark(self) -> None:
        with self._on_device():
            self._time_coarsely(math.inf)
            self._settle()

    def time_coarsely(self, deadline: float) -> None:
        """Runs only the coarse round, for the candidates that have not been timed."""
        if time.monotonic() < deadline:
            with self._on_device():
                self._time_coarsely(deadline)

    def settle(self) -> None:
        """Runs the steps after the coarse round. If this is never called, the plan's first config is used."""
        with self._on_device():
            self._settle()

    def is_right(self, built: Built) -> bool:
        """Returns whether a candidate passes the check of its results."""
        with self._on_device():
            return self._checked(built) is built

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        problem, context, key = self._candidates.problem, self._candidates.context, self._candidates.serial
        operands = [operand.type for operand in problem.nodes[0].inputs]
        with (
            self._recorder.span(problem.name, Stage.BENCHMARK, BENCHMARK_LANE, problem=problem.id),
            self._bench.working_on(
                problem.kernel, problem.fused, operands, context.weight_bytes, key, context.bench_room
            ),
        ):
            yield

    def _time_coarsely(self, deadline: float) -> None:
        for built in self._candidates.untimed():
            if time.monotonic() < deadline:
                self._time([built], 1, _COARSE_SAMPLES)

    def _settle(self) -> None:
        candidates = self._candidates
        while candidates.winner is None and (leaders := _leaders(candidates)):
            if len(leaders) == 1 or self._time(leaders, _ROUNDS, _ROUND_SAMPLES):
                candidates.winner = self._checked(_best(leaders))

    def _time(self, group: Sequence[Built], rounds: int, samples: int) -> bool:
        """Times a group of candidates together, and returns whether all of them ran."""
        executables = {built.candidate.config: built.executable for built in group}
        try:
            with self._charging(group):
                times = self._bench.call("time", executables, rounds, samples)
        except RunFailure as failure:
            if len(group) == 1:
                self._candidates.fail(group[0].candidate, failure.outcome, failure.reason)
                return False
            # Any of them may have caused the failure, so time each alone.
            ran = [self._time([built], rounds, samples) for built in group]
            return all(ran)
        for candidate in (built.candidate for built in group):
            candidate.outcome, candidate.reason = Outcome.MEASURED, None
            candidate.timing = Timing(times[candidate.config])
            self._candidates.report(candidate)
        return True

    def _checked(self, best: Built) -> Built | None:
        """Compares the best candidate's results with another's. If they differ, NumPy decides which is wrong.

        Returns the candidate to use, or None if the best one failed.
        """
        candidates, bench = self._candidates, self._bench
        other = next((built for built in candidates.timed() if built is not best), None)
        try:
            with self._charging([best]):
                if other is None or bench.call("agree", best.executable, other.executable):
                    return best
                wrong = [built for built in (best, other) if not bench.call("agree", built.executable, None)]
        except RunFailure as failure:
            candidates.fail(best.candidate, failure.outcome, failure.reason)
            return None
        if len(wrong) == 2:
            # Random data can be too ill-conditioned to judge by. The plan's first is used, and verification decides.
            return candidates.usable()[0]
        for built in wrong:
            candidates.fail(built.candidate, Outcome.WRONG_RESULT, "its results differ from NumPy's by more than 3%")
        return None if best in wrong else best

    @contextlib.contextmanager
    def _charging(self, group: Sequence[Built]) -> Iterator[None]:
        """Divides the block's time among these candidates' benchmark times."""
        start = self._recorder.now()
        try:
            yield
        finally:
            share = (self._recorder.now() - start) / len(group)
            for built in group:
                built.candidate.benchmark_s = round((built.candidate.benchmark_s or 0.0) + share, 6)


def settling_seconds(candidates: Candidates) -> float:
    """Estimates the time of `CandidateTimer.settle`. The first candidate's coarse round included the set-up.

    Checking the results takes about as long as that round. So does the set-up, unless the buffers have been kept.
    """
    leaders = _leaders(candidates)
    samples = sum(max(built.time, SAMPLE_US) for built in leaders) * _ROUNDS * (_ROUND_SAMPLES + 1)
    rounds = 1 if candidates.context.bench_room else 2
    return samples / 1e6 + rounds * (leaders[0].candidate.benchmark_s or 0.0)


def _leaders(candidates: Candidates) -> list[Built]:
    """Returns the first config, and those that are close to the fastest."""
    timed = candidates.timed()
    fastest = sorted(timed, key=lambda built: built.time)[:_LEADERS]
    close = [built for built in fastest if built.time <= fastest[0].time * _LEADER_MARGIN]
    return [*timed[:1], *(built for built in close if built is not timed[0])]


def _best(leaders: Sequence[Built]) -> Built:
    """Returns the fastest leader if it beats the first by more than the noise of either, or else the first."""
    first, fastest = leaders[0], min(leaders, key=lambda built: built.time)
    noise = max((built.candidate.timing and built.candidate.timing.noise) or 0.0 for built in (first, fastest))
    return fastest if first.time - fastest.time > noise else first
