"""Spends a tuning budget on the problems that are expected to gain most."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from passlens.profile.record import Candidate, Outcome
from passlens.profile.recorder import Recorder
from passlens.tuning.bench import Bench
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.candidate_builds import build
from passlens.tuning.candidate_timer import CandidateTimer, settling_seconds
from passlens.tuning.candidates import Candidates

_LEAST_BUILD_S = 0.05


class Budget:
    """One tuning budget. Each problem's first config must already be built, since any program needs that much."""

    def __init__(self, seconds: float, problems: Sequence[Candidates], bench: Bench | None, recorder: Recorder) -> None:
        self._seconds, self._problems, self._bench, self._recorder = seconds, problems, bench, recorder
        self._waiting = {candidates: candidates.unbuilt() for candidates in problems}
        self._end = time.monotonic() + seconds

    def spend(self, builders: BuilderPool, overlap: bool) -> None:
        """Builds and times candidates until the budget or the candidates run out.

        With `overlap`, candidates are timed while others are built. Without it, building and timing alternate.
        """
        building: set[Future[None]] = set()
        with ThreadPoolExecutor(builders.count) as threads:
            while (deadline := self._search_deadline()) > time.monotonic():
                while len(building) < 2 * builders.count and (candidates := self._most_promising()):
                    config = self._waiting[candidates].pop(0)
                    building.add(threads.submit(build, candidates, config, builders, deadline))
                if not building:
                    break
                self._recorder.progress(f"tuning, {self._end - time.monotonic():.0f} s of the budget left")
                if overlap:
                    self._time_new()
                done, building = wait(building, return_when=FIRST_COMPLETED if overlap else ALL_COMPLETED)
                for future in done:
                    future.result()
                if not overlap:
                    self._time_new()
            if not building:
                self._time_new()
            self._settle()
            for future in building:
                future.result()
        for candidates in self._problems:
            self._give_up(candidates)

    def _search_deadline(self) -> float:
        """Returns when to stop searching, leaving time to confirm the faster configs found so far."""
        return self._end - sum(settling_seconds(each) for each in self._problems if _gain_us(each) > 0)

    def _most_promising(self) -> Candidates | None:
        """Returns the problem with the highest expected gain for each second of building.

        That is its share of an inference, reduced for each config already tried, and divided by the time of a build.
        """
        unfinished = [candidates for candidates in self._problems if self._waiting[candidates]]
        all_timed = all(candidates.timed() for candidates in unfinished)

        def promise(candidates: Candidates) -> float:
            size = min(built.time for built in candidates.timed()) if all_timed else candidates.problem.kernel.work
            tried = len(candidates.plan.configs) - len(self._waiting[candidates])
            return size * len(candidates.problem.nodes) / math.pow(tried, 1.5) / _build_seconds(candidates)

        return max(unfinished, key=promise, default=None)

    def _time_new(self) -> None:
        if self._bench:
            for candidates in sorted(self._problems, key=lambda c: -c.problem.kernel.work * len(c.problem.nodes)):
                if candidates.untimed():
                    CandidateTimer(candidates, self._bench).time_coarsely(self._search_deadline())

    def _settle(self) -> None:
        if self._bench:
            for candidates in sorted(self._problems, key=_gain_us, reverse=True):
                if _gain_us(candidates) > 0 and time.monotonic() < self._end:
                    CandidateTimer(candidates, self._bench).settle()

    def _give_up(self, candidates: Candidates) -> None:
        """Marks the candidates that the budget did not reach as over budget."""
        reason = f"the budget of {self._seconds:g} s was spent before its turn"
        if candidates.usable():
            for config in candidates.unbuilt():
                candidates.report(Candidate(config, Outcome.OVER_BUDGET, reason, compile_s=0.0))
        if candidates.context.target.timed:
            for built in candidates.usable()[1:]:
                if built.candidate.timing is None:
                    candidates.fail(built.candidate, Outcome.OVER_BUDGET, reason)


def _gain_us(candidates: Candidates) -> float:
    """Returns what an inference would save if the fastest config so far replaced the first."""
    times = [built.time for built in candidates.timed()]
    return (times[0] - min(times)) * len(candidates.problem.nodes) if times else 0.0


def _build_seconds(candidates: Candidates) -> float:
    """Estimates how long one more build of this problem will take."""
    seconds = [candidate.compile_s for candidate in list(candidates.reported.values()) if candidate.compile_s]
    return max(statistics.fmean(seconds or [0.0]), _LEAST_BUILD_S)
