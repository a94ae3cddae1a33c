"""Finds errors in the parts of an output that are too small to move its relative L2 error.

A part is a line along one axis, a slice across one, or all values below some magnitude. It is checked on its own
scale if it is too small, for its number of elements, to be so by chance, as single sums are through cancellation.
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

_Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class SmallPart:
    size: float  # the root mean square of the reference's values in it
    error: float  # its relative L2 error


def mask_of(expected: Array) -> Array | None:
    """Returns where the array holds a mask, such as -1e4 or -3.4e38: far from the rest, and negative or equal."""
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
                squares = [np.where(finite, x, 0) for x in squares]
            squares = [x.squeeze() for x in squares]
            found = [*_along_axes(squares, limit, expected.size), *_by_magnitude(squares, limit, expected.size)]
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
    if (inner := math.prod(shape[1:])) > _CHUNK:
        yield from ((at, *rest) for at in range(shape[0]) for rest in _chunks(shape[1:]))
    else:
        step = _CHUNK // inner
        yield from ((slice(at, at + step),) for at in range(0, shape[0], step))


def _along_axes(squares: list[Array], limit: float, elements: int) -> Iterator[SmallPart]:
    every = range(squares[0].ndim)
    lines, slices = {(axis,) for axis in every}, {tuple(x for x in every if x != axis) for axis in every}
    for axes in sorted((lines | slices) - {()}):
        sums = [np.asarray(x.sum(axes)) for x in squares]
        if (misses := _misses(sums, limit)).any():
            counts = np.count_nonzero(squares[0] + squares[1], axes)
            parts = elements / math.prod(squares[0].shape[axis] for axis in axes)
            chance = parts * (2 * np.sqrt((sums[0] + sums[1]) / counts)) ** counts
            yield from _worst(sums, np.asarray(counts), misses & _is_unlikely(chance, elements))


def _by_magnitude(squares: list[Array], limit: float, elements: int) -> Iterator[SmallPart]:
    """Each part is the values below a power of two, if there are far more of them than a smooth density gives."""
    small = (squares[0] > 0) & (squares[0] < 1 / 64)
    if not small.any():
        return
    exponents = np.frexp(squares[0][small])[1]
    bins = exponents - exponents.min()
    counts, sums = np.bincount(bins).cumsum(), [np.bincount(bins, x[small]).cumsum() for x in squares]
    tops = np.exp2((exponents.min() + np.arange(counts.size)) / 2)
    chance = (8 * np.count_nonzero(squares[0]) * tops / counts) ** counts
    yield from _worst(sums, counts, _misses(sums, limit) & _is_unlikely(chance, elements))


def _is_unlikely(chance: Array, elements: int) -> Array:
    """A false alarm costs more runs of the reference, so it must be rarer for a large output."""
    return np.asarray(chance < min(_MOST_CHANCE, 4 / elements))


def _misses(sums: list[Array], limit: float) -> Array:
    values, differences, *allowed = sums
    return np.asarray((differences > (PART_FACTOR * limit) ** 2 * values) & (differences > sum(allowed)))


def _worst(sums: list[Array], counts: Array, wrong: Array) -> Iterator[SmallPart]:
    if wrong.any():
        values, differences = sums[0][wrong], sums[1][wrong]
        at = np.argmax(differences / values)
        yield SmallPart(math.sqrt(values[at] / counts[wrong][at]), math.sqrt(differences[at] / values[at]))
