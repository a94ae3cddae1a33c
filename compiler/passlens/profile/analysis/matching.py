"""Pairs the problems and candidates of two runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from passlens.profile.record import Candidate, Problem, Run

T = TypeVar("T")


def matched(before: Iterable[T], after: Iterable[T], key: Callable[[T], str]) -> Iterator[tuple[T | None, T | None]]:
    """Pairs the items that have the same key. An item without a partner is paired with None."""
    old, new = ({key(item): item for item in items} for items in (before, after))
    return ((old.get(name), new.get(name)) for name in old | new)


def tuned(run: Run) -> list[Problem]:
    """Returns the problems that have candidates. The rows of a log's kernel summary have none."""
    return [problem for problem in run.problems if problem.candidates]


def problem_pairs(base: Run, new: Run) -> Iterator[tuple[Problem | None, Problem | None]]:
    return matched(tuned(base), tuned(new), lambda problem: problem.id)


def candidate_pairs(old: Problem | None, new: Problem | None) -> Iterator[tuple[Candidate | None, Candidate | None]]:
    return matched(old.candidates if old else (), new.candidates if new else (), lambda candidate: candidate.config)
