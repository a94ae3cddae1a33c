"""Divides a change in compile time among its causes, so that the parts add up to it.

A pass's part is measured. Tuning is parallel, so its wall time is shared out in proportion to each candidate's
worker time; another compiler does not give that, and its candidates take equal shares.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from passlens.descriptions.stages import stage_name
from passlens.profile.analysis.passes import pass_tree, stage_seconds
from passlens.profile.diff.changes import Change, candidate_pairs, pass_changes, problem_pairs, tuned
from passlens.profile.record import Candidate, Outcome, Problem, Run, Stage

_PHASES: dict[Stage, Callable[[Candidate], float | None]] = {
    Stage.BUILD: lambda candidate: candidate.compile_s,
    Stage.BENCHMARK: lambda candidate: candidate.benchmark_s,
}


class Kind(StrEnum):
    CANDIDATES = "candidates"
    CANDIDATE_TIME = "candidate time"
    SKIPS = "skips"
    PROBLEMS = "problems"
    CACHE = "cache"
    PARALLELISM = "parallelism"
    PASS = "pass"
    STAGE = "stage"
    OTHER = "other"


# These follow from what a run did, and not from how fast the machine happened to be.
STRUCTURAL = (Kind.CANDIDATES, Kind.SKIPS, Kind.PROBLEMS, Kind.CACHE)
_TITLES = {
    Kind.CANDIDATES: ("more candidates", "fewer candidates"),
    Kind.CANDIDATE_TIME: ("slower candidates", "faster candidates"),
    Kind.SKIPS: ("more time in skipped configs", "less time in skipped configs"),
    Kind.PROBLEMS: ("more or costlier problems", "fewer or cheaper problems"),
    Kind.CACHE: ("cache state", "cache state"),
    Kind.PARALLELISM: ("less parallelism in tuning", "more parallelism in tuning"),
    Kind.OTHER: ("outside any pass", "outside any pass"),
}


@dataclass(frozen=True)
class Cause:
    kind: Kind
    title: str
    seconds: float
    detail: str = ""
    estimated: bool = False


def built(candidate: Candidate) -> bool:
    return candidate.outcome is not Outcome.PRUNED and (
        candidate.outcome is not Outcome.OVER_BUDGET or _paid(candidate)
    )


def failed(candidate: Candidate) -> bool:
    return candidate.outcome.skipped and candidate.outcome not in (Outcome.PRUNED, Outcome.OVER_BUDGET)


def count(run: Run, which: Callable[[Candidate], bool]) -> int:
    return sum(which(candidate) for _, candidate in run.candidates())


def counts_candidates(run: Run) -> bool:
    """A log without a tuning trace tells only of the candidates that failed."""
    return bool(tuned(run)) and "tuning problems" not in run.unknown


def attribute(base: Run, new: Run) -> list[Cause]:
    """The largest first. There are none unless both compile times are known."""
    if base.compile_s is None or new.compile_s is None:
        return []
    if not (base.spans and new.spans):
        return [Cause(Kind.OTHER, "not attributed", new.compile_s - base.compile_s, "a run has no pass times")]
    if base.compiler.name != new.compiler.name:
        return _by_stage(base, new, new.compile_s - base.compile_s)
    by_count = not new.capabilities.candidate_costs
    divisible = all(map(counts_candidates if by_count else tuned, (base, new)))
    tuning = {node.span.name for run in (base, new) for node in pass_tree(run) if node.span.stage in _PHASES}
    parts: dict[Kind, float] = defaultdict(float)
    if divisible:
        (_share_by_count if by_count else _share_by_worker_time)(base, new, parts)
    causes = []
    for change in pass_changes(base, new):
        if _is_cache_work(change, base, new):
            parts[Kind.CACHE] += change.delta
        elif not divisible or change.name not in tuning:
            causes.append(_pass_cause(change))
    rest = new.compile_s - base.compile_s - sum(cause.seconds for cause in causes) - sum(parts.values())
    for kind, seconds in (parts | {Kind.OTHER: rest}).items():
        if_longer, if_shorter = _TITLES[kind]
        title = if_shorter if seconds < 0 else if_longer
        causes.append(Cause(kind, title, seconds, _detail(kind, base, new), by_count and kind is not Kind.OTHER))
    return sorted((cause for cause in causes if abs(cause.seconds) > 1e-9), key=lambda cause: -abs(cause.seconds))


def _by_stage(base: Run, new: Run, change_s: float) -> list[Cause]:
    """Two compilers share no pass and no candidate, but both load, optimise and build."""
    before, after = (stage_seconds(pass_tree(run)) for run in (base, new))
    causes = [
        Cause(Kind.STAGE, f"the {stage_name(stage)} stage", after.get(stage, 0.0) - before.get(stage, 0.0))
        for stage in before | after
    ]
    causes.append(Cause(Kind.OTHER, "outside any pass", change_s - sum(cause.seconds for cause in causes)))
    return sorted((cause for cause in causes if abs(cause.seconds) > 1e-9), key=lambda cause: -abs(cause.seconds))


def _paid(candidate: Candidate) -> bool:
    return candidate.cost_s > 0


def _is_cache_work(change: Change, base: Run, new: Run) -> bool:
    return change.name == "read_caches" or (change.name == "start_up" and base.builders_reused != new.builders_reused)


def _pass_cause(change: Change) -> Cause:
    inner = change
    while inner.children and inner.children[0].delta * change.delta > change.delta**2 / 2:
        inner = inner.children[0]
    word = {"new": "new", "gone": "dropped"}.get(change.note, "slower" if change.delta > 0 else "faster")
    detail = "" if inner is change else f"mostly in {inner.name}"
    return Cause(Kind.PASS, f"{word} pass {change.name}", change.delta, detail)


def _wall(run: Run, *stages: Stage) -> float:
    return sum(node.span.seconds for node in pass_tree(run) if node.span.stage in stages)


def _share(
    work: dict[Kind, float], totals: list[float], walls: list[float], rest: Kind, parts: dict[Kind, float]
) -> None:
    """Prices changes in work at the wall time that a unit took in the run with more of it."""
    total, wall = max(zip(totals, walls, strict=True))
    price = wall / total if total else 0.0
    for kind, amount in work.items():
        parts[kind] += amount * price
    parts[rest] += walls[1] - walls[0] - sum(work.values()) * price


def _share_by_worker_time(base: Run, new: Run, parts: dict[Kind, float]) -> None:
    for stage, cost in _PHASES.items():
        work: dict[Kind, float] = defaultdict(float)
        for old, now in problem_pairs(base, new):
            cached_in_one = [_cached(old), _cached(now)].count(True) == 1
            for a, b in candidate_pairs(old, now):
                before, after = ((cost(each) or 0.0) if each else 0.0 for each in (a, b))
                if not (old and now):
                    kind = Kind.PROBLEMS
                elif cached_in_one or (a and b and base.cache != new.cache and stage is Stage.BUILD):
                    kind = Kind.CACHE
                elif any(each and failed(each) for each in (a, b)):
                    kind = Kind.SKIPS
                else:
                    kind = Kind.CANDIDATE_TIME if before and after else Kind.CANDIDATES
                work[kind] += after - before
        totals = [sum(cost(candidate) or 0.0 for _, candidate in run.candidates()) for run in (base, new)]
        # A compile that its cache answers spends its few moments on the cache, whatever its candidates recorded.
        rest = Kind.PARALLELISM if base.cache == new.cache else Kind.CACHE
        _share(work, totals, [_wall(base, stage), _wall(new, stage)], rest, parts)


def _cached(problem: Problem | None) -> bool:
    return any(candidate.outcome is Outcome.CACHED for candidate in (problem.candidates if problem else ()))


def _share_by_count(base: Run, new: Run, parts: dict[Kind, float]) -> None:
    # By op: problems, good candidates and failed ones. Counts need no names, which trace level 1 lacks.
    tallies: dict[str, list[list[int]]] = defaultdict(lambda: [[0, 0, 0], [0, 0, 0]])
    for side, run in enumerate((base, new)):
        for problem in tuned(run):
            tally, bad = tallies[problem.family][side], sum(map(failed, problem.candidates))
            compiles = problem.uses if run.capabilities.builds_each_use else 1
            tally[0] += compiles
            tally[1] += compiles * (sum(map(built, problem.candidates)) - bad)
            tally[2] += compiles * bad
    work: dict[Kind, float] = defaultdict(float)
    for old, now in tallies.values():
        usual = min(old, now) if old[0] and now[0] else max(old, now)
        for kind, column in ((Kind.CANDIDATES, 1), (Kind.SKIPS, 2)):
            with_new_problems = (now[0] - old[0]) * usual[column] / usual[0]
            work[Kind.PROBLEMS] += with_new_problems
            work[kind] += now[column] - old[column] - with_new_problems
    totals = [float(sum(sum(tally[side][1:]) for tally in tallies.values())) for side in (0, 1)]
    _share(work, totals, [_wall(run, *_PHASES) for run in (base, new)], Kind.CANDIDATE_TIME, parts)


def _detail(kind: Kind, base: Run, new: Run) -> str:
    def both(figure: Callable[[Run], object], unit: str = "") -> str:
        return f"{figure(base)} → {figure(new)} {unit}".strip()

    def busy(run: Run) -> str:
        return f"{sum(c.compile_s or 0.0 for _, c in run.candidates()) / (_wall(run, Stage.BUILD) or 1):.1f}"

    match kind:
        case Kind.CANDIDATES:
            return both(lambda run: f"{count(run, built) - count(run, failed):,}", "built")
        case Kind.SKIPS:
            return both(lambda run: f"{count(run, failed):,}", "failed")
        case Kind.PROBLEMS:
            pairs = list(problem_pairs(base, new))
            added, gone = (sum(pair[side] is None for pair in pairs) for side in (0, 1))
            return f"{both(lambda run: len(tuned(run)), 'problems')}: {added} new, {gone} gone"
        case Kind.CACHE:
            return both(lambda run: f"{run.cache}, builders reused" if run.builders_reused else run.cache)
        case Kind.PARALLELISM:
            return both(busy, "builders busy on average")
        case Kind.CANDIDATE_TIME:
            return "the time that a candidate takes to build and benchmark"
    return ""
