"""Estimates a run's compile time and latency if it had tried only some of its candidates, from their measured costs."""

from __future__ import annotations

import bisect
import heapq
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from passlens.profile.analysis.kernels import candidate_count, kernel_summaries
from passlens.profile.analysis.passes import GRAPH_STAGES, pass_tree, stage_seconds
from passlens.profile.analysis.prompt import prompt_of
from passlens.profile.record import Candidate, Outcome, Problem, Run, RunState, Stage
from passlens.profile.text import units

Choice = Mapping[str, Sequence[Candidate]]  # the candidates to try, by problem id

_LEAST_SAVED, _LEAST_SAVED_S = 0.25, 0.5
_CROWDED = 1.25  # each build takes this much longer when builders fill the cores, which are often hyperthreads
_SHARED_BINARY = 0.1  # a build that took less than this share of the usual time found its binary ready


def can_replay(run: Run) -> bool:
    """Returns whether the run's costs are those of the next compile. With a cache, that one would be warm."""
    is_cold = run.cache == "cold" and not run.options.get("cache")
    return is_cold and run.capabilities.search_space and run.state is RunState.FINISHED and bool(run.compile_s)


def is_worth_it(run: Run, compile_s: float) -> bool:
    """Returns whether a compile of this length would save enough to mention."""
    now = run.compile_s or 0.0
    return now - compile_s >= max(_LEAST_SAVED * now, _LEAST_SAVED_S)


def builder_count(run: Run) -> int:
    return run.options.get("jobs") or (run.hardware and run.hardware.host_cores) or 1


def first_pick(problem: Problem) -> Candidate | None:
    """Returns the candidate that a compile without tuning would use: the heuristic's pick, a pin or a fallback."""
    pick = problem.eager_pick
    return pick if pick and not pick.outcome.skipped else problem.winner


class Replay:
    """The costs and gains of one run's candidates. `can_replay` must allow the run."""

    def __init__(self, run: Run) -> None:
        self.run, self._top = run, pass_tree(run)
        self.stages = stage_seconds(self._top)
        self.rows = kernel_summaries(run)
        self.tuning_s = self.stages.get(Stage.BUILD, 0.0) + self.stages.get(Stage.BENCHMARK, 0.0)
        # Cleaning up mostly deletes the candidates' binaries, so it goes with them.
        self._clean_up_s = sum(node.span.seconds for node in self._top if node.span.name == "clean_up")
        self.other_s = (run.compile_s or 0.0) - self.tuning_s - self._clean_up_s
        self.graph_s = sum(self.stages.get(stage, 0.0) for stage in GRAPH_STAGES)
        self.gains_us = {row.problem.id: max(row.gain_us or 0.0, 0.0) for row in self.rows}
        # What the gains are shares of: an inference by the tuner's timings, with any time on the host.
        hosted_us = sum(segment.time_us or 0.0 for segment in run.segments if segment.reasons)
        self._tuned_us = sum(row.untuned_us for row in self.rows) - sum(self.gains_us.values()) + hosted_us
        self._usual_build_s = statistics.median([c.compile_s for _, c in run.candidates() if c.compile_s] or [0.0])

    @property
    def cost_text(self) -> str:
        """A clause on how much of the compile went into its kernels."""
        work = "Building and timing" if self.stages.get(Stage.BENCHMARK) else "Building"
        return f"{work} kernels took {units.percent(self.tuning_s / (self.run.compile_s or 1.0))} of this compile"

    def choose(self, wanted: Callable[[Candidate], bool] = lambda _: False) -> Choice:
        """Returns each problem's first pick, with its other candidates that are wanted."""
        picks = ((problem, first_pick(problem)) for problem in self.run.problems)
        return {problem.id: [c for c in problem.candidates if c is pick or wanted(c)] for problem, pick in picks}

    def compile_s(self, choice: Choice, timed: bool, builders: int | None = None) -> float:
        """Returns the wall time of a compile that builds these candidates, and benchmarks them if `timed`.

        `builders` is given only if there are to be more than the run had.
        """
        chosen = [candidate for candidates in choice.values() for candidate in candidates]
        building, slowdown = self._builders_start_s(), _CROWDED if builders else 1.0
        for problems in self._segments():
            seconds = [self._build_s(candidate) for problem in problems for candidate in choice[problem]]
            building += slowdown * _makespan(seconds, builders or builder_count(self.run))
        clean_up = self._clean_up_s * len(chosen) / max(candidate_count(self.run), 1)
        benchmarks = self._benchmark_s(chosen) if timed else 0.0
        return self.other_s + max(building, self.device_wait_s()) + benchmarks + clean_up

    def prompt_loss(self, choice: Choice) -> float:
        """Returns `loss` for the prompt of a run with a KV cache, and 0 for any other run."""
        return Replay(prompt).loss(choice) if (prompt := prompt_of(self.run)) else 0.0

    def loss(self, choice: Choice) -> float:
        """Returns how much slower the model is with the best of these candidates, as a share of its latency."""
        lost = sum(self._lost_us(problem, choice[problem.id]) for problem in self.run.problems)
        return lost / self._tuned_us if self._tuned_us > 0 else 0.0

    def device_wait_s(self) -> float:
        """Returns how long the device still took to open once building began. A shorter compile waits for it."""
        opened = max((span.end or 0.0 for span in self.run.spans if span.name == "open_device"), default=0.0)
        return max(opened - self._tuning_start_s(), 0.0)

    def _segments(self) -> Iterable[list[str]]:
        """Groups the problems that are built together. A model's segments are compiled one after another."""
        starts = [node.span.start for node in self._top if node.span.name == "compile_kernels"]
        built_at = {span.problem: span.start for span in reversed(self.run.spans) if span.stage is Stage.BUILD}
        groups: dict[int, list[str]] = {}
        for problem in self.run.problems:
            place = max(bisect.bisect(starts, built_at.get(problem.id, 0.0)), 1)
            groups.setdefault(place, []).append(problem.id)
        return groups.values()

    def _lost_us(self, problem: Problem, candidates: Sequence[Candidate]) -> float:
        pick, gain = first_pick(problem), self.gains_us[problem.id]
        if not (pick and pick.time_us) or any(candidate.selected for candidate in candidates):
            return 0.0
        best = min(candidate.time_us or pick.time_us for candidate in [pick, *candidates])
        return max(gain - (pick.time_us - best) * problem.uses, 0.0)

    def _build_s(self, candidate: Candidate) -> float:
        seconds = candidate.compile_s or 0.0
        # The search for variants builds the quick-tune list first, and the run does not record those builds.
        was_ready = self.run.variants and 0 < seconds < _SHARED_BINARY * self._usual_build_s
        return self._usual_build_s if was_ready else seconds

    def _benchmark_s(self, chosen: Sequence[Candidate]) -> float:
        """Returns the chosen candidates' share of the wall time of benchmarks and trials."""
        wall = sum(
            node.span.seconds
            for node in self._top
            if node.span.stage is Stage.BENCHMARK and node.span.name != "try_variants"
        )
        seconds = [candidate.benchmark_s for _, candidate in self.run.candidates() if candidate.benchmark_s]
        # Trials take as long after a search that stopped early, so the configs that it left out share their time too.
        left_out = sum(candidate.outcome is Outcome.UNPROMISING for _, candidate in self.run.candidates())
        total = sum(seconds) + left_out * statistics.fmean(seconds or [0.0])
        return wall * sum(candidate.benchmark_s or 0.0 for candidate in chosen) / total if total else 0.0

    def _tuning_start_s(self) -> float:
        starts = (node.span.start for node in self._top if node.span.stage in (Stage.BUILD, Stage.BENCHMARK))
        return min(starts, default=0.0)

    def _builders_start_s(self) -> float:
        """Returns how long the first build waited for its builder."""
        builds = (span.start for span in self.run.spans if span.stage is Stage.BUILD and span.problem)
        stages = (node.span.start for node in self._top if node.span.stage is Stage.BUILD)
        return max(min(builds, default=0.0) - min(stages, default=0.0), 0.0)


def _makespan(seconds: Sequence[float], workers: int) -> float:
    """Returns when the last job ends, if the longest go first and each takes the first free worker."""
    ends = [0.0] * min(workers, len(seconds))
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends, default=0.0)
