"""Tries configs in the order of their expected gain for each second, until a budget ends or nothing is left to gain."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from passlens.platforms import back_end_of
from passlens.profile.record import Candidate, Outcome
from passlens.profile.recorder import Recorder
from passlens.tuning.bench import Bench
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.candidate_builds import build
from passlens.tuning.candidate_timer import CandidateTimer, settling_seconds
from passlens.tuning.candidates import Candidates
from passlens.tuning.forecast import Forecast

_NEGLIGIBLE = 0.0002  # of all kernel time; the search ends when the best config left of each problem adds up to less
_SHORTEST_US = 0.001  # the resolution of a sample


class _Frontier:
    """The configs of one problem that have not been started, and their prospects."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self._uses = candidates, len(candidates.problem.nodes)
        self.work = candidates.problem.kernel.work * self._uses
        space = back_end_of(candidates.context.target.arch).space(candidates.problem.kernel)
        self._forecast = Forecast([space.config_type.parse(config) for config in candidates.plan.configs])
        self._started = set(candidates.plan.configs) - set(candidates.unbuilt())
        self.update()

    def update(self) -> None:
        """Takes account of the builds and timings so far."""
        candidates = self.candidates
        known = [candidate for config in self._started if (candidate := candidates.reported.get(config))]
        times = {each.config: max(timing.median, _SHORTEST_US) for each in known if (timing := each.timing)}
        builds = {each.config: each.compile_s or 0.0 for each in known}
        self.time_us = min((built.time for built in candidates.timed()), default=math.nan) * self._uses
        self.prospects = self._forecast.prospects(times, builds, self._started)
        self.greatest_gain = max((prospect.gain for prospect in self.prospects.values()), default=0.0)
        self.best = max(self.prospects, key=self.rate, default=None)
        self.best_quick = max((x for x in candidates.plan.quick if x in self.prospects), key=self.rate, default=None)

    def rate(self, config: str) -> float:
        return self.prospects[config].gain / self.prospects[config].build_s

    def start(self, config: str) -> None:
        self._started.add(config)
        self.update()


class Search:
    """One search over several problems. Each problem's first config must already be built, since any program needs it.

    `seconds` is its part of a budget. With `stops_early`, the search ends when nothing is left to gain.
    """

    def __init__(
        self, problems: Sequence[Candidates], bench: Bench | None, recorder: Recorder, seconds: float, stops_early: bool
    ) -> None:
        self._end = time.monotonic() + seconds
        self._seconds, self._problems, self._bench, self._recorder = seconds, problems, bench, recorder
        self._stops_early = stops_early
        self._frontiers = sorted(map(_Frontier, problems), key=lambda frontier: -frontier.work)

    def run(self, builders: BuilderPool, overlap: bool) -> None:
        """Builds candidates and times them coarsely. Under a budget, it also confirms the winners.

        With `overlap`, candidates are timed while others are built. Without it, building and timing alternate.
        """
        threads, device = ThreadPoolExecutor(builders.count), ThreadPoolExecutor(1)
        building: dict[Future[None], _Frontier] = {}
        timing: dict[Future[None], _Frontier] = {}
        # A short queue lets each choice use the latest timings.
        depth = builders.count + 1 if overlap else 2 * builders.count
        try:
            while (deadline := self._deadline()) > time.monotonic():
                for frontier in self._frontiers if self._bench else ():
                    if frontier not in timing.values() and frontier.candidates.untimed():
                        timing[device.submit(self._time, frontier.candidates, deadline)] = frontier
                while (overlap or not timing) and len(building) < depth and (choice := self._next()):
                    frontier, config = choice
                    frontier.start(config)
                    building[threads.submit(build, frontier.candidates, config, builders, deadline)] = frontier
                if not (building or timing):
                    break
                self._report_progress()
                for future in wait([*building, *timing], None, FIRST_COMPLETED if overlap else ALL_COMPLETED).done:
                    future.result()
                    (building if future in building else timing).pop(future).update()
            is_cut_short = deadline <= time.monotonic()
            for future in timing:
                future.result()
            if math.isfinite(self._seconds):
                self._settle()
            for future in building:
                future.result()
        finally:
            for executor in (threads, device):
                executor.shutdown(wait=False, cancel_futures=True)
        for frontier in self._frontiers:
            if not is_cut_short:
                _leave_out(frontier.candidates, frontier.prospects)
            self._give_up(frontier.candidates)

    def _deadline(self) -> float:
        """Returns when to stop searching, leaving time to confirm the faster configs found so far."""
        if math.isinf(self._seconds):
            return math.inf
        return self._end - sum(settling_seconds(each) for each in self._problems if _gain_us(each) > 0)

    def _next(self) -> tuple[_Frontier, str] | None:
        """Returns the config with the highest expected gain in an inference for each second of building.

        The configs of balanced mode go first, so that the search does no worse once it has had that mode's time.
        Arithmetic stands in for the problems' times until all have one.
        """
        choices = [(each, each.best_quick) for each in self._frontiers if each.best_quick]
        if not (choices or (self._stops_early and self._is_exhausted())):
            choices = [(each, each.best) for each in self._frontiers if each.best]
        are_timed = all(not math.isnan(each.time_us) for each in self._frontiers if each.best)

        def promise(choice: tuple[_Frontier, str]) -> float:
            frontier, config = choice
            return (frontier.time_us if are_timed else frontier.work) * frontier.rate(config)

        return max(choices, key=promise, default=None)

    def _is_exhausted(self) -> bool:
        """Returns whether too little is left to gain. That is unknown while a problem with configs left has no time."""
        gain_us = sum(each.time_us * each.greatest_gain for each in self._frontiers if each.best)
        return gain_us <= _NEGLIGIBLE * sum(each.time_us for each in self._frontiers if not math.isnan(each.time_us))

    def _time(self, candidates: Candidates, deadline: float) -> None:
        assert self._bench
        CandidateTimer(candidates, self._bench).time_coarsely(deadline)

    def _report_progress(self) -> None:
        if math.isfinite(self._seconds):
            self._recorder.progress(f"tuning, {self._end - time.monotonic():.0f} s of the budget left")
        else:
            tried = sum(len(each.candidates.plan.configs) - len(each.prospects) for each in self._frontiers)
            self._recorder.progress(f"tuning, {tried:,} configs tried")

    def _settle(self) -> None:
        if self._bench:
            for candidates in sorted(self._problems, key=_gain_us, reverse=True):
                if _gain_us(candidates) > 0 and time.monotonic() < self._end:
                    CandidateTimer(candidates, self._bench).settle()

    def _give_up(self, candidates: Candidates) -> None:
        """Marks the candidates that the budget did not reach as over budget."""
        reason = f"the budget of {candidates.context.options.tuning_budget or 0:g} s was spent before its turn"
        if candidates.usable():
            for config in candidates.unbuilt():
                candidates.report(Candidate(config, Outcome.OVER_BUDGET, reason, compile_s=0.0))
        if candidates.context.target.timed:
            for built in candidates.usable()[1:]:
                if built.candidate.timing is None:
                    candidates.fail(built.candidate, Outcome.OVER_BUDGET, reason)


def _leave_out(candidates: Candidates, configs: Iterable[str]) -> None:
    """Marks the configs that the search did not try as unpromising."""
    reason = (
        f"after timing {len(candidates.timed())} of this kernel's {len(candidates.plan.configs)} unpruned configs, the "
        f"search expected another to save under {_NEGLIGIBLE:.2%} of all kernel time; --exhaustive tries it"
    )
    for config in configs:
        candidates.report(Candidate(config, Outcome.UNPROMISING, reason, compile_s=0.0))


def _gain_us(candidates: Candidates) -> float:
    """Returns what an inference would save if the fastest config so far replaced the first."""
    times = [built.time for built in candidates.timed()]
    return (times[0] - min(times)) * len(candidates.problem.nodes) if times else 0.0
