"""Integer index expressions, kept simplified: a constant plus multiples of variables and of their digits.

Views compose into these expressions. A reshape that a later one undoes leaves no division behind, so back ends can see
that a load is contiguous.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct


class Var(Struct, frozen=True):
    """A loop variable in [0, extent)."""

    name: str
    extent: int

    def __str__(self) -> str:
        return self.name


class Lookup(Struct, frozen=True):
    """A position read from data: the kernel's value number `value`, which is known to lie in [0, extent)."""

    value: int
    extent: int

    def __str__(self) -> str:
        return f"%{self.value}"


class Digit(Struct, frozen=True):
    """The term `base // divisor % modulus`. The base is never negative, so truncating division computes it."""

    base: Index
    divisor: int
    modulus: int | None

    @property
    def extent(self) -> int:
        return self.modulus or self.base.high // self.divisor + 1

    def __str__(self) -> str:
        divided = "" if self.divisor == 1 else f"/{self.divisor}"
        return f"({self.base}){divided}" + (f"%{self.modulus}" if self.modulus else "")


Atom = Var | Lookup | Digit


class Index(Struct, frozen=True, dict=True, cache_hash=True):
    """The expression `constant + sum(coefficient * atom)`. Build one with `Index.of` and the operators."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: Atom | Index | int) -> Index:
        if isinstance(value, Index):
            return value
        return Index((), value) if isinstance(value, int) else _sum([(value, 1)], 0)

    @cached_property
    def low(self) -> int:
        return self.constant + sum(scale * (atom.extent - 1) for atom, scale in self.terms if scale < 0)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(scale * (atom.extent - 1) for atom, scale in self.terms if scale > 0)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return _sum(self.terms + other.terms, self.constant + other.constant)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return _sum([(atom, scale * factor) for atom, scale in self.terms], self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole
        if factored := rest._factor(divisor):
            step, steps, _ = factored
            return whole + steps // (divisor // step)
        if (digit := rest._lone_digit()) and (digit.modulus or 0) % divisor == 0:
            return whole + _digit(digit.base, digit.divisor * divisor, digit.modulus and digit.modulus // divisor)
        if skewed := rest._skewed(divisor):
            return whole + skewed[0]
        return whole + Index.of(Digit(rest, divisor, None))

    def __mod__(self, modulus: int) -> Index:
        _, rest = self._split(modulus)
        if rest.high < modulus:
            return rest
        if factored := rest._factor(modulus):
            step, steps, remainder = factored
            return steps % (modulus // step) * step + remainder
        if (digit := rest._lone_digit()) and (digit.modulus or 0) % modulus == 0:
            return digit.base % modulus if digit.divisor == 1 else Index.of(Digit(digit.base, digit.divisor, modulus))
        if skewed := rest._skewed(modulus):
            return skewed[1]
        return Index.of(Digit(rest, 1, modulus))

    def substitute(self, replacements: Mapping[Var, Index]) -> Index:
        terms: list[tuple[Atom, int]] = []
        constant = self.constant
        for atom, scale in self.terms:
            if isinstance(atom, Digit):
                part = _digit(atom.base.substitute(replacements), atom.divisor, atom.modulus)
            elif isinstance(atom, Var) and atom in replacements:
                part = replacements[atom]
            else:
                part = Index(((atom, 1),))
            terms += [(inner, factor * scale) for inner, factor in part.terms]
            constant += part.constant * scale
        return _sum(terms, constant)

    def atoms(self) -> Iterator[Atom]:
        """Yields every atom, including those inside digits."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Digit):
                yield from atom.base.atoms()

    def stride(self, variable: Var) -> int:
        """Returns how far this index moves when `variable` goes from 0 to 1, with all other variables at 0."""
        origin = {atom: ZERO for atom in self.atoms() if isinstance(atom, Var)}
        return self.substitute(origin | {variable: Index.of(1)}).constant - self.substitute(origin).constant

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Returns `whole, rest` such that `self == whole * divisor + rest` and `0 <= rest.low < divisor`."""
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.constant)
        carry = rest.low // divisor
        whole = _sum([(atom, scale // divisor) for atom, scale in self.terms if scale % divisor == 0], carry)
        return whole, rest - carry * divisor

    def _skewed(self, divisor: int) -> tuple[Index, Index] | None:
        """Returns the quotient and the remainder, if moving each scale to the nearest multiple shows them.

        A matrix that is reshaped to rows one element longer is skewed like this, as for relative positions.
        """
        whole = _sum([(atom, (scale + divisor // 2) // divisor) for atom, scale in self.terms], 0)
        rest = self - whole * divisor
        carry = rest.low // divisor
        return (whole + carry, rest - carry * divisor) if rest.high // divisor == carry else None

    def _factor(self, divisor: int) -> tuple[int, Index, Index] | None:
        """Returns `step, steps, remainder`, where step divides `divisor` and the remainder is less than step."""
        for step in sorted({math.gcd(scale, divisor) for _, scale in self.terms} - {1}, reverse=True):
            steps, remainder = self._split(step)
            if remainder.high < step:
                return step, steps, remainder
        return None

    def _lone_digit(self) -> Digit | None:
        match self:
            case Index(((Digit() as digit, 1),), 0):
                return digit
        return None

    def __str__(self) -> str:
        parts = [str(atom) if scale == 1 else f"{atom}*{scale}" for atom, scale in self.terms]
        return "+".join([*parts, str(self.constant)] if self.constant or not parts else parts)


ZERO = Index()
Position = tuple[Index, ...]


class Bound(Struct, frozen=True):
    """The predicate `0 <= index < limit`."""

    index: Index
    limit: int

    @property
    def always(self) -> bool:
        return self.index.low >= 0 and self.index.high < self.limit

    @property
    def never(self) -> bool:
        return self.index.high < 0 or self.index.low >= self.limit


Guard = tuple[Bound, ...]


def offset(position: Sequence[Index], strides: Sequence[int]) -> Index:
    pairs = list(zip(position, strides, strict=True))
    terms = [(atom, scale * stride) for index, stride in pairs for atom, scale in index.terms]
    return _sum(terms, sum(index.constant * stride for index, stride in pairs))


def flatten(position: Sequence[Index], shape: Sequence[int]) -> Index:
    """Returns the row-major index of the element at this position."""
    return offset(position, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def unflatten(flat: Index, shape: Sequence[int]) -> Position:
    """Returns the position of a row-major index, which must lie inside the shape."""
    position, step, total = [], 1, math.prod(shape)
    for size in reversed(shape):
        outermost = step * size == total
        position.append(ZERO if size == 1 else _digit(flat, step, None if outermost else size))
        step *= size
    return tuple(reversed(position))


def interleaved(index: Index, number: int, count: int, run: int) -> Index:
    """Returns an element's index after `count` vectors are interleaved in runs of `run`. It is in vector `number`."""
    return index // run * (count * run) + index % run + number * run


def axis_variables(shape: Sequence[int]) -> Position:
    """Returns a symbolic position, with one variable for each axis."""
    return tuple(Index.of(Var(f"axis{axis}", size)) for axis, size in enumerate(shape))


def _digit(base: Index, divisor: int, modulus: int | None) -> Index:
    return base // divisor % modulus if modulus else base // divisor


def _sum(terms: Iterable[tuple[Atom, int]], constant: int) -> Index:
    scales: dict[Atom, int] = {}
    for atom, scale in terms:
        if atom.extent > 1:
            scales[atom] = scales.get(atom, 0) + scale
    digits = [atom for atom, scale in scales.items() if scale and isinstance(atom, Digit)]
    for low in digits:
        for high in digits if low.modulus else ():
            assert low.modulus
            if (
                high.divisor == low.divisor * low.modulus
                and scales[high] == scales[low] * low.modulus
                and high.base == low.base
            ):
                # Neighbouring digits of one number, weighted as in that number, are one wider digit.
                joined = _digit(low.base, low.divisor, high.modulus and high.modulus * low.modulus) * scales.pop(low)
                del scales[high]
                return _sum([*scales.items(), *joined.terms], constant + joined.constant)
    kept = [(atom, scale) for atom, scale in scales.items() if scale]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-abs(term[1]), str(term[0])))
    return Index(tuple(kept), constant)
