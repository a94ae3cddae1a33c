"""Counts the distinct elements that a kernel loads from a buffer, without visiting them one by one.

Each loop variable is split into the digits that an index uses. Terms that share no variable and no guard are then
independent, so they are counted apart and the counts are multiplied. Where the count cannot be exact, it is the upper
bound: a gather is taken to read no row twice, and differently indexed loads of one buffer not to overlap.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from passlens.ir.index import Atom, Bound, Digit, Guard, Index, Lookup, Var, flatten
from passlens.ir.types import Array
from passlens.kernels.dataflow import indices_under
from passlens.kernels.description import Kernel, Load

_MOST_ENUMERATED = 1 << 18  # combinations of the variables of one group of terms
_Leaf = Var | Lookup


class _Offsets(NamedTuple):
    """A summary of a set of offsets: their number, the distance from first to last, and the gaps' common divisor."""

    number: int
    span: int
    step: int

    @staticmethod
    def of(values: Array) -> _Offsets:
        gaps = np.diff(np.sort(values))
        return _Offsets(int(np.count_nonzero(gaps)) + bool(values.size), int(gaps.sum()), int(np.gcd.reduce(gaps)))

    def plus(self, other: _Offsets) -> _Offsets:
        """Returns an upper bound on the set of all sums of one offset from each set."""
        span, step = self.span + other.span, math.gcd(self.step, other.step)
        return _Offsets(min(self.number * other.number, span // step + 1), span, step)


def elements_read(kernel: Kernel, loads: Sequence[Load]) -> int:
    """Returns the number of distinct elements that these loads of one buffer read."""
    shifts = collections.defaultdict(list)  # loads that differ only by a constant are counted together
    for load in loads:
        shifts[Index(load.index.terms), load.guard].append(load.index.constant)
    total = sum(_elements_at(kernel, index, guard, constants) for (index, guard), constants in shifts.items())
    return min(total, kernel.buffers[loads[0].buffer].size)


def _elements_at(kernel: Kernel, index: Index, guard: Guard, shifts: Sequence[int]) -> int:
    own = [index, *(bound.index for bound in guard)]
    sources = {leaf: indices_under(kernel, [leaf.value]) for leaf in _leaves(own) if isinstance(leaf, Lookup)}
    while digits := _split_into_digits([*own, *(each for indices in sources.values() for each in indices)]):
        own = [each.substitute(digits) for each in own]
        sources = {lookup: [each.substitute(digits) for each in indices] for lookup, indices in sources.items()}
    index, guard = own[0], tuple(Bound(each, bound.limit) for each, bound in zip(own[1:], guard, strict=True))
    rows: dict[_Leaf, int] = {}
    for lookup, indices in sources.items():
        choosing = [leaf for leaf in _leaves(indices) if isinstance(leaf, Var) and leaf not in _leaves([index])]
        choice = flatten([Index.of(leaf) for leaf in choosing], [leaf.extent for leaf in choosing])
        rows[lookup] = min(lookup.extent, _distinct(choice, guard, [0], {}))
    return _distinct(index, guard, shifts, rows)


def _leaves(indices: Iterable[Index]) -> list[_Leaf]:
    return list(dict.fromkeys(atom for index in indices for atom in index.atoms() if not isinstance(atom, Digit)))


def _split_into_digits(indices: Sequence[Index]) -> dict[Var, Index]:
    """Returns a replacement by a high and a low digit for each variable that a division or a modulo cuts evenly."""
    digits: dict[Var, Index] = {}
    for digit in (atom for index in indices for atom in index.atoms() if isinstance(atom, Digit)):
        for variable, scale in digit.base.terms:
            for period in (digit.divisor, digit.divisor * (digit.modulus or 1)):
                size = period // math.gcd(period, scale)
                if isinstance(variable, Var) and 1 < size < variable.extent and variable.extent % size == 0:
                    high, low = Var(f"{variable}/", variable.extent // size), Var(f"{variable}%", size)
                    digits.setdefault(variable, Index.of(high) * size + Index.of(low))
    return digits


def _distinct(index: Index, guard: Guard, shifts: Sequence[int], extents: Mapping[_Leaf, int]) -> int:
    """Counts the values that the shifted index takes where the guard holds. `extents` overrides some leaves' own."""
    sets = [_offsets(part, bounds, extents) for part, bounds in _independent_parts(index, guard)]
    if len(shifts) > 1:
        sets.append(_Offsets.of(np.array(shifts)))
    if not all(each.number for each in sets):
        return 0
    apart: list[_Offsets] = []
    for each in sorted((each for each in sets if each.span), key=lambda each: each.step):
        # Sets that interleave, such as a window's taps and its positions, reach some offsets in several ways.
        apart.append(apart.pop().plus(each) if apart and each.step <= apart[-1].span else each)
    return math.prod(each.number for each in apart)


def _independent_parts(index: Index, guard: Guard) -> list[tuple[Index, Guard]]:
    """Groups the terms and bounds so that no two groups have a variable in common."""
    groups: list[tuple[set[_Leaf], Index, Guard]] = []
    pieces: list[tuple[Index, Guard]] = [(Index((term,)), ()) for term in index.terms]
    for part, bounds in [*pieces, *((Index(), (bound,)) for bound in guard)]:
        leaves = set(_leaves([part, *(bound.index for bound in bounds)]))
        for group in [group for group in groups if group[0] & leaves]:
            groups.remove(group)
            leaves, part, bounds = leaves | group[0], part + group[1], bounds + group[2]
        groups.append((leaves, part, bounds))
    return [(part, bounds) for _, part, bounds in groups]


def _offsets(index: Index, guard: Guard, extents: Mapping[_Leaf, int]) -> _Offsets:
    sizes = {leaf: extents.get(leaf, leaf.extent) for leaf in _leaves([index, *(bound.index for bound in guard)])}
    combinations = math.prod(sizes.values())
    if len(index.terms) == 1 and not guard and not isinstance(index.terms[0][0], Digit):
        step = abs(index.terms[0][1])
        return _Offsets(combinations, step * (combinations - 1), step)
    if combinations > _MOST_ENUMERATED:
        return _at_most(index, guard, combinations)
    values = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
    holds = np.ones(tuple(sizes.values()), bool)
    for bound in guard:
        position = _evaluate(bound.index, values)
        holds &= (position >= 0) & (position < bound.limit)
    return _Offsets.of(np.broadcast_to(_evaluate(index, values), holds.shape)[holds])


def _at_most(index: Index, guard: Guard, combinations: int) -> _Offsets:
    """Bounds the offsets by their range, which a bound on the same terms narrows, as a pad's or a concat's does."""
    if not index.terms:
        return _Offsets(1, 0, 0)
    step = math.gcd(*(scale for _, scale in index.terms))
    low, high = index.low // step, index.high // step
    for bound in guard:
        if Index(bound.index.terms) * step == index:
            low, high = max(low, -bound.index.constant), min(high, bound.limit - 1 - bound.index.constant)
    return _Offsets(min(combinations, max(high - low + 1, 0)), (high - low) * step, step)


def _evaluate(index: Index, values: Mapping[_Leaf, Array]) -> Array:
    def value_of(atom: Atom) -> Array:
        if not isinstance(atom, Digit):
            return values[atom]
        quotient = _evaluate(atom.base, values) // atom.divisor
        return quotient % atom.modulus if atom.modulus else quotient

    return np.asarray(sum((value_of(atom) * scale for atom, scale in index.terms), index.constant))
