"""Finds errors in the parts of an output that are too small to move its relative L2 error.

A part is a line along one axis, a slice across one, or all values below some magnitude. Any output has a few values
that are near zero by chance, through cancellation. A part is therefore checked on its own scale only if chance is
unlikely to have made so many values so small.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from passlens.ir.types import Array, Shape
from passlens.system.processes import usable_cores

PART_FACTOR = 2  # a part has fewer elements to average over, so its limit is this many times the output's
_MOST_CHANCE = 0.05  # that an output of equally distributed values has a part which counts as small
_CHUNK = 1 << 19  # elements
_LEAST_MASK, _MASK_GAP = 4096, 32
_SMALL = 1 / 8  # of the output's root mean square
_LEAST_GAP = 8  # the ratio between two neighbouring magnitudes that sets the values below them apart
_REPEATING = 1 / 16  # values that vary less than this along an axis are copies of each other

_Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class SmallPart:
    """A small part of an output that misses its limit."""

    size: float  # the root mean square of the reference's values in it
    error: float  # its relative L2 error


def mask_of(expected: Array) -> Array | None:
    """Returns where the array holds a mask's fill value, such as -1e4 or -3.4e38, or None if it has no mask.

    Fill values are far larger in magnitude than all others, and are either all negative or all equal.
    """
    if not expected.size or (expected.min() > -_LEAST_MASK and expected.max() < _LEAST_MASK):
        return None
    sizes, finite = np.abs(expected), np.isfinite(expected)
    mask = finite & (sizes >= _LEAST_MASK)
    fill, rest = expected[mask], sizes[finite & ~mask]
    if not fill.size or not rest.size or _MASK_GAP * float(rest.max()) > float(np.abs(fill).min()):
        return None
    return np.asarray(mask) if fill.max() < 0 or (fill.size > 1 and fill.min() == fill.max()) else None


def worst_small_part(
    actual: Array, expected: Array, typical: float, limit: float, allowed: Array | None = None
) -> SmallPart | None:
    """Returns the small part with the largest error beyond its limit, if there is one.

    `typical` is the output's root mean square. A part also agrees if its differences are no larger, in the L2 norm,
    than its elements of `allowed`.
    """

    def parts_of(index: _Index) -> list[SmallPart]:
        with np.errstate(all="ignore"):
            ours, theirs = (np.divide(x[index], typical, dtype=np.float64) for x in (actual, expected))
            squares = [np.square(theirs), np.square(ours - theirs)]
            if allowed is not None:
                squares.append(np.square(allowed[index] / typical))
            if not (finite := np.isfinite(squares[1])).all():
                theirs, *squares = (np.where(finite, x, 0) for x in (theirs, *squares))
            theirs, *squares = (x.squeeze() for x in (theirs, *squares))
            found = [
                *_along_axes(theirs, squares, limit, expected.size),
                *_by_magnitude(theirs, squares, limit, expected.size),
            ]
        return [SmallPart(part.size * typical, part.error) for part in found]

    if expected.size < 2:
        return None
    if expected.size <= _CHUNK:
        parts = parts_of(())
    else:
        with ThreadPoolExecutor(usable_cores()) as threads:
            parts = [part for found in threads.map(parts_of, _chunks(expected.shape)) for part in found]
    return max(parts, key=lambda part: part.error, default=None)


def _chunks(shape: Shape) -> Iterator[_Index]:
    """Splits an array into pieces of at most `_CHUNK` elements, along its leading axes."""
    if (inner := math.prod(shape[1:])) > _CHUNK:
        yield from ((at, *rest) for at in range(shape[0]) for rest in _chunks(shape[1:]))
    else:
        step = _CHUNK // inner
        yield from ((slice(at, at + step),) for at in range(0, shape[0], step))


def _along_axes(values: Array, squares: list[Array], limit: float, elements: int) -> Iterator[SmallPart]:
    """Yields the worst line along each axis, and the worst slice across it, among those that are small and wrong.

    `squares` holds the squares of the reference's `values`, of the differences, and optionally of those allowed.
    """
    every = range(values.ndim)
    lines, slices = {(axis,) for axis in every}, {tuple(x for x in every if x != axis) for axis in every}
    for axes in sorted((lines | slices) - {()}):
        sums = [np.asarray(x.sum(axes)) for x in squares]
        if (misses := _misses(sums, limit)).any():
            counts = np.count_nonzero(squares[0] + squares[1], axes)
            parts = elements / math.prod(values.shape[axis] for axis in axes)
            # One value is this small by chance, and the others stay as close to it. That is likely where values
            # hardly vary along these axes, as a classifier's logits do over a batch of similar inputs.
            width = 2 * np.sqrt((sums[0] + sums[1]) / counts)
            chance = parts * width * np.minimum(width / _spread(values, axes), 1) ** (counts - 1)
            yield from _worst(sums, np.asarray(counts), misses & _is_unlikely(chance, elements))


def _by_magnitude(values: Array, squares: list[Array], limit: float, elements: int) -> Iterator[SmallPart]:
    """Yields the worst small part that consists of all values below some magnitude.

    Such a part is small if it has far more values than a smooth density gives, or if a wide gap lies above it.
    """
    small = (squares[0] > 0) & (squares[0] < _SMALL**2)
    if not small.any():
        return
    exponents = np.frexp(squares[0][small])[1]
    bins = exponents - exponents.min()
    used = np.flatnonzero(in_bin := np.bincount(bins))
    counts, sums = in_bin.cumsum()[used], [np.bincount(bins, x[small]).cumsum()[used] for x in squares]
    if not (misses := _misses(sums, limit)).any():
        return
    tops = np.exp2((exponents.min() + used) / 2)
    chance = (8 * np.count_nonzero(squares[0]) * tops / counts) ** counts

    least_large = np.sqrt(squares[0].min(initial=np.inf, where=squares[0] >= _SMALL**2))
    gaps = np.append(tops[1:] / math.sqrt(2), min(least_large, 1)) / tops
    copies = math.prod(size for axis, size in enumerate(values.shape) if _spread(values, (axis,)) < _REPEATING)
    chance_of_gap = np.where(gaps >= _LEAST_GAP, gaps ** -(counts / copies), 1)
    yield from _worst(sums, counts, misses & _is_unlikely(np.minimum(chance, chance_of_gap), elements))


def _spread(values: Array, axes: tuple[int, ...]) -> float:
    """Returns the standard deviation along these axes, pooled over the other axes. It is at most 1."""
    return min(math.sqrt(values.var(axes, ddof=1).mean()), 1.0)


def _is_unlikely(chance: Array, elements: int) -> Array:
    """Returns where chance is ruled out. A false alarm costs reference runs, so it is rarer for a large output."""
    return np.asarray(chance < min(_MOST_CHANCE, 4 / elements))


def _misses(sums: list[Array], limit: float) -> Array:
    """Returns which parts exceed both their limit and the differences that are allowed."""
    values, differences, *allowed = sums
    return np.asarray((differences > (PART_FACTOR * limit) ** 2 * values) & (differences > sum(allowed)))


def _worst(sums: list[Array], counts: Array, wrong: Array) -> Iterator[SmallPart]:
    if wrong.any():
        values, differences = sums[0][wrong], sums[1][wrong]
        at = np.argmax(differences / values)
        yield SmallPart(math.sqrt(values[at] / counts[wrong][at]), math.sqrt(differences[at] / values[at]))
