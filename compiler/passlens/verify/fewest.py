"""Finds a small set of layers that must stay in higher precision, with few costly trials."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def fewest(ranked: Sequence[T], holds: Callable[[Sequence[T]], bool], prune: int = 8) -> list[T] | None:
    """Returns a few of `ranked` for which `holds` was true, or None if it is false even for all of them.

    `ranked` starts with the likeliest, and `holds` is known to be false for none. The search finds a short prefix by
    doubling and bisection. It then tries to do without each of up to `prune` members, the least likely first.
    """
    too_few, enough = 0, 1
    while enough <= len(ranked) and not holds(ranked[:enough]):
        too_few, enough = enough, max(min(2 * enough, len(ranked)), enough + 1)
    if enough > len(ranked):
        return None
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(ranked[:middle]) else (middle, enough)
    kept = list(ranked[:enough])
    for at in range(enough - 2, -1, -1)[:prune]:  # the last one is needed
        if holds(fewer := kept[:at] + kept[at + 1 :]):
            kept = fewer
    return kept
