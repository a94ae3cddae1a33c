"""What runs in an inference, what tuning bought, and what it threw away."""

from __future__ import annotations

import functools
import math
import re
from collections import defaultdict
from dataclasses import dataclass

from passlens.profile.record import Candidate, Outcome, Problem, Run, SkipKind


@dataclass
class KernelSummary:
    """One problem's part in an inference."""

    problem: Problem
    launches: int
    time_us: float | None  # of all its launches
    share: float | None  # of the time of all launches

    @property
    def tuning_s(self) -> float:
        """Worker time spent on candidates that eager mode would not have built, and on benchmarking."""
        return sum((c.benchmark_s or 0.0) if c.heuristic else c.cost_s for c in self.problem.candidates)

    @property
    def gain_us(self) -> float | None:
        """What the winner saves in one inference over the eager pick, by the tuner's own timings."""
        winner, eager = self.problem.winner, self.problem.eager_pick
        if not winner or not eager or winner.time_us is None or eager.time_us is None:
            return None
        return (eager.time_us - winner.time_us) * self.problem.uses


def kernel_summaries(run: Run) -> list[KernelSummary]:
    """The costliest first."""
    times: dict[str | None, list[float | None]] = defaultdict(list)
    for launch in run.launches:
        times[launch.problem].append(launch.time_us)
    total = kernel_sum_us(run)
    summaries = []
    for problem in run.problems:
        own = times[problem.id]
        time = None if total is None or not own else sum(filter(None, own))
        summaries.append(
            KernelSummary(problem, len(own) or problem.uses, time, time / total if time and total else None)
        )
    return sorted(
        summaries, key=lambda summary: (-(summary.time_us or 0), -(summary.problem.flops or 0) * summary.launches)
    )


def kernel_sum_us(run: Run) -> float | None:
    times = [launch.time_us for launch in run.launches if launch.time_us is not None]
    return sum(times) if times else None


def ranked_candidates(problem: Problem) -> list[Candidate]:
    """The fastest first; then those that were only built; then the skipped."""
    return sorted(problem.candidates, key=lambda c: (c.outcome.skipped, c.time_us or math.inf, not c.selected))


def skipped(run: Run) -> list[tuple[Problem, Candidate]]:
    return [(problem, candidate) for problem, candidate in run.candidates() if candidate.outcome.skipped]


def skips_by_outcome(run: Run) -> dict[Outcome, tuple[int, float]]:
    """How many candidates were skipped for each reason, and the worker seconds that they cost."""
    groups: dict[Outcome, list[float]] = defaultdict(list)
    for _, candidate in skipped(run):
        groups[candidate.outcome].append(candidate.cost_s)
    return {outcome: (len(groups[outcome]), sum(groups[outcome])) for outcome in Outcome if outcome in groups}


def skips_by_kind(run: Run) -> dict[SkipKind, list[tuple[Problem, Candidate]]]:
    """The commonest kind comes first."""
    groups: dict[SkipKind, list[tuple[Problem, Candidate]]] = defaultdict(list)
    for problem, candidate in run.candidates():
        if kind := candidate.skip_kind:
            groups[kind].append((problem, candidate))
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


@dataclass
class SkipGroup:
    outcome: Outcome
    reason: str  # with … for each number in which its members differ
    count: int = 0
    seconds: float = 0.0


_PARTICULARS = re.compile(r"v\d+:\S+|(?<!\w)\d[\dx.,]*(?<![.,])|(?<=along )\w\b")


def skips_by_reason(run: Run) -> list[SkipGroup]:
    """Reasons that differ in their numbers alone are one. The commonest comes first."""
    members: dict[tuple[Outcome, str], list[Candidate]] = defaultdict(list)
    general = functools.cache(lambda reason: _PARTICULARS.sub("…", reason))
    for _, candidate in skipped(run):
        members[candidate.outcome, general(candidate.reason or "")].append(candidate)
    groups = [
        SkipGroup(outcome, _common({c.reason or "" for c in alike}), len(alike), sum(c.cost_s for c in alike))
        for (outcome, _), alike in members.items()
    ]
    return sorted(groups, key=lambda group: -group.count)


def _common(reasons: set[str]) -> str:
    columns = zip(*map(_PARTICULARS.findall, reasons), strict=False)
    shared = (column[0] if len(set(column)) == 1 else "…" for column in columns)
    return _PARTICULARS.sub(lambda _: next(shared, "…"), min(reasons))


def tuned_problem_count(run: Run) -> int:
    """A log also names kernels that it shows no tuning for."""
    return sum(bool(problem.candidates) for problem in run.problems)


def candidate_count(run: Run) -> int:
    return sum(len(problem.candidates) for problem in run.problems)
