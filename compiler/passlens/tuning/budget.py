"""Spends a tuning budget where it expects most gain."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from passlens.profile.recorder import Recorder
from passlens.tuning.bench import Bench
from passlens.tuning.builders import Builders
from passlens.tuning.contest import Contest


class Budget:
    """Every contest comes with its first config built, since a program needs that much at any budget."""

    def __init__(self, seconds: float, contests: Sequence[Contest], bench: Bench | None, recorder: Recorder) -> None:
        self._seconds, self._contests, self._bench, self._recorder = seconds, contests, bench, recorder
        self._waiting = {contest: contest.unbuilt() for contest in contests}
        self._end = time.monotonic() + seconds

    def spend(self, builders: Builders, overlap: bool) -> None:
        """With `overlap`, candidates are timed while others are built. Without, the two take turns."""
        building: set[Future[None]] = set()
        with ThreadPoolExecutor(builders.count) as threads:
            while (deadline := self._search_deadline()) > time.monotonic():
                while len(building) < 2 * builders.count and (contest := self._most_promising()):
                    building.add(threads.submit(contest.build, self._waiting[contest].pop(0), builders, deadline))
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
        for contest in self._contests:
            contest.give_up(f"the budget of {self._seconds:g} s was spent before its turn")

    def _search_deadline(self) -> float:
        """Leaves the time that it will take to confirm the challengers found so far."""
        return self._end - sum(contest.settling_seconds() for contest in self._contests if contest.gain_us > 0)

    def _most_promising(self) -> Contest | None:
        """Gain for each second: a problem's part of an inference, less with each config tried, over a build's cost."""
        all_timed = all(contest.best_us is not None for contest in self._contests if self._waiting[contest])

        def promise(contest: Contest) -> float:
            size = (contest.best_us or 0.0) if all_timed else contest.problem.kernel.work
            tried = len(contest.plan.configs) - len(self._waiting[contest])
            return size * len(contest.problem.nodes) / math.pow(tried, 1.5) / contest.build_seconds

        return max((contest for contest in self._contests if self._waiting[contest]), key=promise, default=None)

    def _time_new(self) -> None:
        if self._bench:
            for contest in sorted(self._contests, key=lambda c: -c.problem.kernel.work * len(c.problem.nodes)):
                if contest.has_untimed:
                    contest.time_coarsely(self._bench, self._search_deadline())

    def _settle(self) -> None:
        if self._bench:
            for contest in sorted(self._contests, key=lambda contest: -contest.gain_us):
                if contest.gain_us > 0 and time.monotonic() < self._end:
                    contest.settle(self._bench)
