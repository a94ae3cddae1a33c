"""Gives each cause of a change in compile time a title and a detail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from passlens.descriptions.stages import stage_name
from passlens.profile.analysis.matching import problem_pairs, tuned
from passlens.profile.diff.causes import Cause, Kind, Unexplained, built, busy_builders, count, failed
from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import Run
from passlens.profile.text import facts

_SMALL_SHARE = 0.01
# The title of a cause that lengthens the compile, and of one that shortens it.
_TITLES = {
    Kind.CANDIDATES: ("more candidates", "fewer candidates"),
    Kind.CANDIDATE_TIME: ("slower candidates", "faster candidates"),
    Kind.SKIPS: ("more time in skipped configs", "less time in skipped configs"),
    Kind.PROBLEMS: ("more or costlier kernels", "fewer or cheaper kernels"),
    Kind.CACHE: ("cache state", "cache state"),
    Kind.PRECISION: ("a search for float32 layers", "no search for float32 layers"),
    Kind.PARALLELISM: ("less parallelism in tuning", "more parallelism in tuning"),
    Kind.OTHER: ("outside any pass", "outside any pass"),
}
_UNEXPLAINED = {
    Unexplained.NO_PASS_TIMES: ("not attributed", "a run has no pass times"),
    Unexplained.DISTURBED: ("may be due to a busy machine", "record that run again"),
}


@dataclass(frozen=True)
class CauseRow:
    """A cause as tables and `--json` show it."""

    kind: Kind
    title: str
    seconds: float
    detail: str = ""
    estimated: bool = False


def cause_rows(comparison: Comparison) -> list[CauseRow]:
    """Returns a row for each cause of the change in compile time."""
    return [cause_row(cause, comparison) for cause in comparison.causes]


def cause_row(cause: Cause, comparison: Comparison) -> CauseRow:
    if cause.unexplained:
        title, detail = _UNEXPLAINED[cause.unexplained]
    elif change := cause.pass_change:
        word = "slower" if cause.seconds > 0 else "faster"
        word = "new" if change.before is None else "dropped" if change.after is None else word
        title, detail = f"{word} pass {change.name}", f"mostly in {cause.inner_pass}" if cause.inner_pass else ""
    elif cause.stage:
        title, detail = f"the {stage_name(cause.stage)} stage", ""
    else:
        if_longer, if_shorter = _TITLES[cause.kind]
        title = if_shorter if cause.seconds < 0 else if_longer
        detail = _detail(cause.kind, comparison.base, comparison.new)
    return CauseRow(cause.kind, title, cause.seconds, detail, cause.estimated)


def main_causes(causes: Sequence[CauseRow]) -> list[CauseRow]:
    """Returns the causes with the small ones merged into one row, so that they still add up."""
    least = sum(abs(cause.seconds) for cause in causes) * _SMALL_SHARE
    small = [cause.seconds for cause in causes if abs(cause.seconds) < least]
    if len(small) < 2:
        return list(causes)
    large = [cause for cause in causes if abs(cause.seconds) >= least]
    return [*large, CauseRow(Kind.OTHER, f"{len(small)} smaller changes", sum(small))]


def _detail(kind: Kind, base: Run, new: Run) -> str:
    def both(figure: Callable[[Run], object], unit: str = "") -> str:
        return f"{figure(base)} → {figure(new)} {unit}".strip()

    match kind:
        case Kind.CANDIDATES:
            return both(lambda run: f"{count(run, built) - count(run, failed):,}", "built")
        case Kind.SKIPS:
            return both(lambda run: f"{count(run, failed):,}", "failed")
        case Kind.PROBLEMS:
            pairs = list(problem_pairs(base, new))
            added, gone = (sum(pair[side] is None for pair in pairs) for side in (0, 1))
            counts = both(lambda run: len(tuned(run)), f"{facts.problem_noun(base, new)}s")
            return f"{counts}: {added} new, {gone} gone"
        case Kind.CACHE:
            return both(lambda run: f"{run.cache}, builders reused" if run.builders_reused else run.cache)
        case Kind.PARALLELISM:
            return both(lambda run: f"{busy_builders(run):.1f}", "builders busy on average")
        case Kind.CANDIDATE_TIME:
            return "the time that a candidate takes to build and benchmark"
    return ""
