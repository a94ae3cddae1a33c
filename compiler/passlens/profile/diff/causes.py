"""Divides a change in compile time among its causes, so that the parts add up to it.

A pass's part is measured. Tuning is parallel, so its wall time is divided in proportion to each candidate's worker
time. Other compilers do not report that, so their candidates get equal shares.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from passlens.profile.analysis.matching import candidate_pairs, problem_pairs, tuned
from passlens.profile.analysis.passes import pass_tree, stage_seconds
from passlens.profile.diff.changes import Change, pass_changes
from passlens.profile.record import Candidate, Outcome, Problem, Run, Stage

_PHASES: dict[Stage, Callable[[Candidate], float | None]] = {
    Stage.BUILD: lambda candidate: candidate.compile_s,
    Stage.BENCHMARK: lambda candidate: candidate.benchmark_s,
}


class Kind(StrEnum):
    """The kind of a cause."""

    CANDIDATES = "candidates"
    CANDIDATE_TIME = "candidate time"
    SKIPS = "skips"
    PROBLEMS = "problems"
    CACHE = "cache"
    PRECISION = "precision search"
    PARALLELISM = "parallelism"
    PASS = "pass"
    STAGE = "stage"
    OTHER = "other"


# These causes follow from the work that a run did, and not from how fast the machine happened to be.
STRUCTURAL = (Kind.CANDIDATES, Kind.SKIPS, Kind.PROBLEMS, Kind.CACHE, Kind.PRECISION)


class Unexplained(Enum):
    """A reason why part of a change cannot be attributed."""

    NO_PASS_TIMES = auto()
    DISTURBED = auto()


@dataclass(frozen=True)
class Cause:
    """One part of a change in compile time."""

    kind: Kind
    seconds: float
    estimated: bool = False
    pass_change: Change | None = None  # set for Kind.PASS
    inner_pass: str | None = None  # the nested pass that accounts for most of `pass_change`
    stage: Stage | None = None  # set for Kind.STAGE
    unexplained: Unexplained | None = None


def built(candidate: Candidate) -> bool:
    """Returns whether the candidate's build was attempted."""
    return candidate.outcome is not Outcome.PRUNED and (not candidate.outcome.left_out or _paid(candidate))


def failed(candidate: Candidate) -> bool:
    """Returns whether the candidate was tried and failed, rather than pruned or left out of a search."""
    return candidate.outcome.skipped and not (candidate.outcome is Outcome.PRUNED or candidate.outcome.left_out)


def count(run: Run, which: Callable[[Candidate], bool]) -> int:
    """Counts the run's candidates that satisfy `which`."""
    return sum(which(candidate) for _, candidate in run.candidates())


def counts_candidates(run: Run) -> bool:
    """Returns whether the run lists all its candidates. A log without a tuning trace has only the failed ones."""
    return bool(tuned(run)) and "tuning problems" not in run.unknown


def attribute(base: Run, new: Run) -> list[Cause]:
    """Returns the causes of the change in compile time, the largest first. Both compile times must be known."""
    if base.compile_s is None or new.compile_s is None:
        return []
    if not (base.spans and new.spans):
        return [Cause(Kind.OTHER, new.compile_s - base.compile_s, unexplained=Unexplained.NO_PASS_TIMES)]
    if base.compiler.name != new.compiler.name:
        return _by_stage(base, new, new.compile_s - base.compile_s)
    by_count = not new.capabilities.candidate_costs
    # torch.compile's cache holds whole graphs. It spares all tuning, and each pass that only the other run has.
    is_served = bool(base.frames and new.frames) and _caches_differ(base, new) and "warm" in (base.cache, new.cache)
    divisible = not is_served and all(map(counts_candidates if by_count else tuned, (base, new)))
    tuning = {node.span.name for run in (base, new) for node in pass_tree(run) if node.span.stage in _PHASES}
    parts: dict[Kind, float] = defaultdict(float)
    if divisible:
        (_share_by_count if by_count else _share_by_worker_time)(base, new, parts)
    searches = [{span.name for span in run.spans if span.stage is Stage.PRECISION} for run in (base, new)]
    causes = []
    for change in pass_changes(base, new):
        in_warm_run = change.before if base.cache == "warm" else change.after
        if _is_cache_work(change, base, new) or (is_served and (change.name in tuning or in_warm_run is None)):
            parts[Kind.CACHE] += change.delta
        elif change.name in searches[0] ^ searches[1]:
            parts[Kind.PRECISION] += change.delta
        elif not divisible or change.name not in tuning:
            causes.append(_pass_cause(change))
    rest = new.compile_s - base.compile_s - sum(cause.seconds for cause in causes) - sum(parts.values())
    for kind, seconds in (parts | {Kind.OTHER: rest}).items():
        causes.append(Cause(kind, seconds, estimated=by_count and divisible and kind is not Kind.OTHER))
    return sorted((cause for cause in causes if abs(cause.seconds) > 1e-9), key=lambda cause: -abs(cause.seconds))


def _by_stage(base: Run, new: Run, change_s: float) -> list[Cause]:
    """Divides the change by stage. Two compilers share no passes or candidates, but both load, optimise and build."""
    before, after = (stage_seconds(pass_tree(run)) for run in (base, new))
    causes = [
        Cause(Kind.STAGE, after.get(stage, 0.0) - before.get(stage, 0.0), stage=stage) for stage in before | after
    ]
    causes.append(Cause(Kind.OTHER, change_s - sum(cause.seconds for cause in causes)))
    return sorted((cause for cause in causes if abs(cause.seconds) > 1e-9), key=lambda cause: -abs(cause.seconds))


def _paid(candidate: Candidate) -> bool:
    return candidate.cost_s > 0


def _caches_differ(base: Run, new: Run) -> bool:
    return base.cache != new.cache and "unknown" not in (base.cache, new.cache)


def _is_cache_work(change: Change, base: Run, new: Run) -> bool:
    return change.name == "read_caches" or (change.name == "start_up" and base.builders_reused != new.builders_reused)


def _pass_cause(change: Change) -> Cause:
    inner = change
    while inner.children and inner.children[0].delta * change.delta > change.delta**2 / 2:
        inner = inner.children[0]
    return Cause(Kind.PASS, change.delta, pass_change=change, inner_pass=None if inner is change else inner.name)


def _wall(run: Run, *stages: Stage) -> float:
    """Returns the wall seconds that the run spent in these stages."""
    return sum(node.span.seconds for node in pass_tree(run) if node.span.stage in stages)


def _share(
    work: dict[Kind, float], totals: list[float], walls: list[float], rest: Kind, parts: dict[Kind, float]
) -> None:
    """Converts changes in work to wall time and adds them to `parts`. What is left over goes to the kind `rest`.

    A unit of work counts as the wall time that it took in the run with more work.
    """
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
        # A compile that is served from the cache spends its time on the cache, whatever its candidates recorded.
        rest = Kind.PARALLELISM if base.cache == new.cache else Kind.CACHE
        _share(work, totals, [_wall(base, stage), _wall(new, stage)], rest, parts)


def _cached(problem: Problem | None) -> bool:
    return any(candidate.outcome is Outcome.CACHED for candidate in (problem.candidates if problem else ()))


def _share_by_count(base: Run, new: Run, parts: dict[Kind, float]) -> None:
    # Each op's counts of problems, good candidates and failed ones. Trace level 1 has counts, but no names.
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
    rest = Kind.CACHE if _caches_differ(base, new) else Kind.CANDIDATE_TIME
    _share(work, totals, [_wall(run, *_PHASES) for run in (base, new)], rest, parts)


def busy_builders(run: Run) -> float:
    """Returns how many builders were busy on average during the build stage."""
    return sum(candidate.compile_s or 0.0 for _, candidate in run.candidates()) / (_wall(run, Stage.BUILD) or 1)
