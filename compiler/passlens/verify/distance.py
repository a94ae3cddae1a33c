"""Measures the difference between two arrays in float64, in blocks and on all cores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from passlens.ir.types import Array
from passlens.system.processes import usable_cores

T = TypeVar("T")

_BLOCK = 1 << 17  # elements; its temporaries stay in a core's cache
_HUGE = 1e300  # JSON has no infinity


@dataclass(frozen=True)
class Distance:
    """The difference between an array and the reference's, over the elements that are finite in both."""

    misplaced: int  # the number of NaNs and infinities that the other array does not match
    largest: float  # the largest magnitude among the reference's values
    typical: float  # their root mean square
    error: float  # the differences' root mean square, relative to `typical`
    worst: float  # the largest difference, relative to `typical` plus its own value's size


@dataclass(frozen=True)
class _Sizes:
    """The magnitudes of one block's values."""

    count: int
    largest: float
    squares: float  # the sum of squares, in units of `largest` so that it cannot overflow

    @classmethod
    def of(cls, values: Array) -> _Sizes:
        largest = float(np.abs(values).max(initial=0))
        return cls(values.size, largest, float(np.square(values / largest).sum()) if largest else 0.0)


def distance(actual: Array, expected: Array) -> Distance:
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    misplaced, sizes = zip(*_by_blocks(_survey, ours, theirs), strict=True)
    typical, count = _root_mean_square(sizes), sum(block.count for block in sizes)
    squares, worst = zip(*_by_blocks(partial(_errors, typical=typical), ours, theirs), strict=True)
    error, largest = math.sqrt(sum(squares) / max(count, 1)), max(block.largest for block in sizes)
    return Distance(sum(misplaced), largest, typical, min(error, _HUGE), min(max(worst), _HUGE))


def root_mean_square(values: Array) -> float:
    """Returns the root mean square, or 1 if all values are zero, which makes their limit an absolute one."""
    return _root_mean_square([_Sizes.of(values)])


def _root_mean_square(blocks: Sequence[_Sizes]) -> float:
    if not (largest := max(block.largest for block in blocks)):
        return 1.0
    squares = sum(block.squares * (block.largest / largest) ** 2 for block in blocks)
    return largest * math.sqrt(squares / sum(block.count for block in blocks))


def _by_blocks(measure: Callable[[Array, Array], T], ours: Array, theirs: Array) -> list[T]:
    def of_block(start: int) -> T:
        return measure(*(array[start : start + _BLOCK].astype(np.float64) for array in (ours, theirs)))

    if ours.size <= _BLOCK:
        return [of_block(0)]
    with ThreadPoolExecutor(usable_cores()) as threads:
        return list(threads.map(of_block, range(0, ours.size, _BLOCK)))


def _survey(ours: Array, theirs: Array) -> tuple[int, _Sizes]:
    """Counts a block's misplaced NaNs and infinities, and measures the reference's values in it."""
    finite = np.isfinite(ours) & np.isfinite(theirs)
    own, other = ours[~finite], theirs[~finite]
    misplaced = int(np.count_nonzero((own != other) & ~(np.isnan(own) & np.isnan(other))))
    return misplaced, _Sizes.of(theirs[finite] if own.size else theirs)


def _errors(ours: Array, theirs: Array, typical: float) -> tuple[float, float]:
    """Returns a block's sum of squared relative differences, and its worst element's error."""
    if not (finite := np.isfinite(ours) & np.isfinite(theirs)).all():
        ours, theirs = ours[finite], theirs[finite]
    with np.errstate(over="ignore"):
        difference = np.abs(ours - theirs)
        worst = (difference / (np.abs(theirs) + typical)).max(initial=0)
        return float(np.square(difference / typical).sum()), float(worst)
