"""Says in a few words what changed in a pass, problem, candidate, kernel or layer between two runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from passlens.profile.diff.changes import CandidatePair, Change, KernelPair, LayerLaunches, PassCalls, ProblemPair
from passlens.profile.record import Candidate, Problem
from passlens.profile.text import units

T = TypeVar("T")


def change_note(change: Change) -> str:
    """Returns the note that stands beside a change's times."""
    match change.detail:
        case PassCalls(before, after):
            return _times_run(before, after)
        case ProblemPair(old_problem, new_problem):
            return _candidate_counts(old_problem, new_problem)
        case CandidatePair(old_candidate, new_candidate):
            return _arrow(old_candidate, new_candidate, _result)
        case KernelPair(old, new):
            if old and new and (a := old.problem.winner) and (b := new.problem.winner):
                return "the same config" if a.config == b.config else f"{a.config} → {b.config}"
            return _arrow(old, new, lambda each: units.counted(each.launches, "launch", "launches"))
        case LayerLaunches() as launches:
            return _layer_launches(launches)


def _candidate_counts(old: Problem | None, new: Problem | None) -> str:
    note = f"{_arrow(old, new, lambda p: f'{len(p.candidates):,}')} candidates"
    if any(candidate.outcome.skipped for each in (old, new) if each for candidate in each.candidates):
        note += f", {_arrow(old, new, lambda p: f'{sum(c.outcome.skipped for c in p.candidates):,}')} skipped"
    return note


def _layer_launches(launches: LayerLaunches) -> str:
    before, after, on_host = launches
    if after is None:
        return "gone"
    note = units.counted(after, "launch", "launches")
    if before != after:
        note = f"{before:,} → {note}"
    if on_host:
        return f"{note}, and on the host" if before or after else "on the host"
    return note


def _times_run(before: int, after: int) -> str:
    if before == after:
        return ""
    if before and after:
        return f"{before} → {after} runs"
    return "gone" if before else "new"


def _result(candidate: Candidate) -> str:
    result = candidate.outcome.value if candidate.time_us is None else units.microseconds(candidate.time_us)
    return f"{result} (won)" if candidate.selected else result


def _arrow(old: T | None, new: T | None, describe: Callable[[T], str]) -> str:
    before, after = ("none" if item is None else describe(item) for item in (old, new))
    return before if before == after else f"{before} → {after}"
