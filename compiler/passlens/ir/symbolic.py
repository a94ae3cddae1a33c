"""Sizes that follow the symbolic dimensions of a model, and what can be decided about them over whole ranges.

A range is finite, so a size is kept as a table of its value at every size in the range. Nothing is inferred from a
few samples, and a minimum, a remainder or a floor division is as exact as a sum.

A `Length` stands in for an `int` in a shape while a model is imported. It answers only what holds at every size:

- `a == b` says whether they are equal at every size. So `!=` must lead to the general case, never to a shortcut.
- `<`, `bool` and `equals` raise `Undecided` if the answer changes within the range, which is then split.
- `int`, `range` and NumPy raise `NeedsExactSize`.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
from msgspec import Struct, field

from passlens.ir.types import Array

MAX_TABLE_ENTRIES = 1 << 22
_REMEMBERED_COMPARISONS = 16


class SizeError(Exception):
    """The base of the errors that stop an import for a range of sizes. `where` describes the node at fault."""

    where = ""

    def at(self, where: str) -> SizeError:
        """Names the node, unless one within it has been named. Returns the error."""
        self.where = self.where or where
        return self


class NeedsExactSize(SizeError):
    """The error for a computation that needs a size as one number. The message completes "it ..."."""


class Undecided(SizeError):
    """The error for a condition that holds at some sizes in the range and not at others."""

    def __init__(self, condition: Table) -> None:
        super().__init__(f"behaves differently at different sizes of {_names(condition.symbols)}")
        self.condition = condition


class Symbol(Struct, frozen=True, eq=False):
    """A symbolic dimension, with the sizes that it may take in ascending order."""

    name: str
    values: Array
    # For a forecast, which no result depends on: a condition that varies is taken as it is at the largest size.
    is_assumed_large: bool = False
    # The latest sizes that were found unequal. If the import then fails, they may be equal in a part of the range.
    unequal: collections.deque[tuple[Length, Any]] = field(
        default_factory=lambda: collections.deque(maxlen=_REMEMBERED_COMPARISONS)
    )

    # The results of arithmetic on its tables. Each layer of a model repeats the same, and a table may be large.
    results: dict[Hashable, Any] = {}

    def size(self) -> Any:
        """Returns the dimension's size: a `Length`, or an `int` if it has one value."""
        return Table((self,), self.values).as_size()


class Table(Struct, frozen=True, eq=False, dict=True):
    """A value at every combination of some symbols' sizes. It has one axis for each symbol, in order of name."""

    symbols: tuple[Symbol, ...]
    values: Array

    @functools.cached_property
    def limits(self) -> tuple[int, int]:
        return int(self.values.min()), int(self.values.max())

    def matches(self, other: Table) -> bool:
        return self is other or (self.symbols == other.symbols and np.array_equal(self.values, other.values))

    def simplified(self) -> Table:
        """Returns the table without the symbols that its value does not depend on."""
        values, symbols = self.values, list(self.symbols)
        for axis in reversed(range(values.ndim)):
            if (values == values.take([0], axis)).all():
                values = values.take(0, axis)
                del symbols[axis]
        return Table(tuple(symbols), np.asarray(values))

    def as_size(self) -> Any:
        """Returns a table of integers as a `Length`, or as an `int` if it is constant."""
        table = self.simplified()
        rest, symbols, factors = table.values.astype(np.int64, copy=False), list(table.symbols), []
        for axis in reversed(range(rest.ndim)):
            pivot: tuple[Any, ...] = np.unravel_index(_first_nonzero(rest), rest.shape)
            line = _primitive(rest[(*pivot[:axis], slice(None), *pivot[axis + 1 :])])
            others = rest.take([pivot[axis]], axis) // line[pivot[axis]]
            if (others * line.reshape(-1, *[1] * (rest.ndim - axis - 1)) == rest).all():
                factors.append(Table((symbols.pop(axis),), line))
                rest = others.squeeze(axis)
        if not symbols:
            return _product(int(rest), factors)
        last, first = _primitive(rest), _first_nonzero(rest)
        return _product(int(rest.flat[first] // last.flat[first]), [*factors, Table(tuple(symbols), last)])


def _first_nonzero(values: Array) -> int:
    return int(np.argmax(values != 0))


def _primitive(values: Array) -> Array:
    """Divides integers by their greatest common divisor, with the sign that makes the first nonzero one positive."""
    divisor = np.gcd.reduce(values, axis=None) * np.sign(values.flat[_first_nonzero(values)])
    return np.asarray(values // divisor)


def combine(function: Callable[..., Any], *operands: Any) -> Table:
    """Applies a NumPy function to tables, lengths and numbers, at every combination of their symbols' sizes."""
    tables = [x.table() if isinstance(x, Length) else x for x in operands]
    found = {symbol for x in tables if isinstance(x, Table) for symbol in x.symbols}
    symbols = tuple(sorted(found, key=lambda symbol: symbol.name))
    shape = tuple(len(symbol.values) for symbol in symbols)
    if math.prod(shape) > MAX_TABLE_ENTRIES:
        raise NeedsExactSize(
            f"combines {_names(symbols)}, whose {math.prod(shape):,} combinations are too many to check"
        )

    def spread(x: Any) -> Any:
        if not isinstance(x, Table):
            return x
        return x.values.reshape([len(symbol.values) if symbol in x.symbols else 1 for symbol in symbols])

    with np.errstate(all="ignore"):
        return Table(symbols, np.broadcast_to(function(*map(spread, tables)), shape))


def remembered(what: Hashable, operands: Iterable[Any], compute: Callable[[], Any]) -> Any:
    """Returns `compute()`, which does `what` to these lengths, tables and numbers. It is computed only once."""
    operands = tuple(operands)
    if not (varying := [x for x in operands if isinstance(x, Length | Table) and x.symbols]):
        return compute()
    keys = (
        (x.coefficient, x.factors) if isinstance(x, Length) else x if isinstance(x, Table) else repr(x)
        for x in operands
    )
    key, results = (what, *keys), varying[0].symbols[0].results
    if key not in results:
        results[key] = compute()
    return results[key]


def _combined_size(function: Callable[..., Any], *operands: Any) -> Any:
    return remembered(function, operands, lambda: combine(function, *operands).as_size())


def _multiplied(*values: Any) -> Any:
    return math.prod(values)


def decide(condition: Table) -> bool:
    """Returns a condition's value if that is the same at every size. Raises Undecided otherwise."""
    condition = condition.simplified()
    if not all(symbol.is_assumed_large for symbol in condition.symbols):
        raise Undecided(condition)
    return bool(condition.values.flat[-1])


def refuse_varying(values: Iterable[Any], are_conditions: bool) -> NoReturn:
    """Raises the error for values that are needed at compile time, but vary. A condition splits the range."""
    value = next(x for x in values if isinstance(x, Length | Table))
    if are_conditions and isinstance(value, Table):
        raise Undecided(value)
    raise NeedsExactSize(f"needs the size of {_names(value.symbols)} at compile time")


def _names(symbols: Iterable[Symbol]) -> str:
    return " and ".join(symbol.name for symbol in symbols)


def _product(coefficient: int, factors: Iterable[Table]) -> Any:
    ordered = tuple(sorted(factors, key=lambda factor: factor.symbols[0].name))
    return Length(coefficient, ordered) if ordered and coefficient else coefficient


def _takes_sizes(method: Callable[[Length, Any], Any]) -> Callable[[Length, Any], Any]:
    """Makes an operator of `Length` refuse an operand that is no integer, since its result would be no size."""

    @functools.wraps(method)
    def checked(self: Length, other: Any) -> Any:
        if isinstance(other, int | np.integer):
            return method(self, int(other))
        return method(self, other) if isinstance(other, Length) else self.refuse()

    return checked


class Length:
    """An integer that depends on symbols: a coefficient times tables that share no symbol.

    Keeping the factors apart keeps a product such as batch * height * width small.
    """

    __array_ufunc__ = None  # makes NumPy leave its operators to this class

    def __init__(self, coefficient: int, factors: tuple[Table, ...]) -> None:
        self.coefficient, self.factors = coefficient, factors
        ends = [coefficient]
        for factor in factors:
            ends = [end * limit for end in (min(ends), max(ends)) for limit in factor.limits]
        self.least, self.largest = min(ends), max(ends)

    @property
    def symbols(self) -> list[Symbol]:
        return [symbol for factor in self.factors for symbol in factor.symbols]

    def table(self) -> Table:
        return combine(lambda *values: math.prod(values, start=self.coefficient), *self.factors)

    def refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        refuse_varying([self], are_conditions=False)

    __index__ = __int__ = __float__ = __array__ = __truediv__ = __rtruediv__ = refuse

    def _is_multiple_of_the_same(self, other: Any) -> bool:
        return (
            isinstance(other, Length)
            and len(self.factors) == len(other.factors)
            and all(map(Table.matches, self.factors, other.factors))
        )

    def _quotient(self, divisor: Any) -> Any:
        """Returns the quotient if the divisor's coefficient and factors are all among this length's, or else None."""
        coefficient, factors = (divisor.coefficient, divisor.factors) if isinstance(divisor, Length) else (divisor, ())
        rest = [own for own in self.factors if not any(map(own.matches, factors))]
        is_exact = self.coefficient % coefficient == 0 and len(rest) + len(factors) == len(self.factors)
        return _product(self.coefficient // coefficient, rest) if is_exact else None

    @_takes_sizes
    def __add__(self, other: Any) -> Any:
        if self._is_multiple_of_the_same(other):
            return _product(self.coefficient + other.coefficient, self.factors)
        return self if isinstance(other, int) and not other else _combined_size(np.add, self, other)

    @_takes_sizes
    def __mul__(self, other: Any) -> Any:
        if isinstance(other, int):
            return _product(self.coefficient * other, self.factors)
        factors, shared = (*self.factors, *other.factors), set(self.symbols) & set(other.symbols)
        overlapping = [factor for factor in factors if not shared.isdisjoint(factor.symbols)]
        apart = _product(self.coefficient * other.coefficient, (x for x in factors if x not in overlapping))
        return apart * _combined_size(_multiplied, *overlapping) if shared else apart

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, exponent: int) -> Any:
        return math.prod([self] * exponent)

    @_takes_sizes
    def __floordiv__(self, divisor: Any) -> Any:
        quotient = self._quotient(_nonzero(divisor))
        return _combined_size(np.floor_divide, self, divisor) if quotient is None else quotient

    @_takes_sizes
    def __rfloordiv__(self, dividend: Any) -> Any:
        return combine(np.floor_divide, dividend, _nonzero(self)).as_size()

    @_takes_sizes
    def __mod__(self, divisor: Any) -> Any:
        return _combined_size(np.mod, self, divisor) if self._quotient(_nonzero(divisor)) is None else 0

    @_takes_sizes
    def __rmod__(self, dividend: Any) -> Any:
        return combine(np.mod, dividend, _nonzero(self)).as_size()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Length) and self.coefficient == other.coefficient and self._is_multiple_of_the_same(other):
            return True
        if isinstance(other, Length) or (isinstance(other, int) and self.least <= other <= self.largest):
            for symbol in self.symbols:
                symbol.unequal.append((self, other))
        return False

    def __hash__(self) -> int:
        return 0  # so that a set of shapes compares its lengths, and `unequal` hears of it

    def __bool__(self) -> bool:
        return self.least > 0 or self.largest < 0 or decide(combine(np.not_equal, self, 0))

    @_takes_sizes
    def __lt__(self, other: Any) -> bool:
        return _is_less(self, other)

    @_takes_sizes
    def __gt__(self, other: Any) -> bool:
        return _is_less(other, self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __repr__(self) -> str:
        (symbol, *others) = self.symbols
        if not others and np.array_equal(self.table().values, symbol.values):
            return symbol.name
        return f"{self.least}..{self.largest}"


def _nonzero(divisor: Any) -> Any:
    if not divisor:
        raise ZeroDivisionError("a size is divided by zero")
    return divisor


def _is_less(a: Any, b: Any) -> bool:
    if largest(a) < least(b) or least(a) >= largest(b):
        return largest(a) < least(b)
    if isinstance(a, Length) and isinstance(b, Length):
        return _is_less(a - b, 0)
    return decide(combine(np.less, a, b))


# These take a `Length` wherever they take an `int`, as the shapes of an import for a range do.


def substituted(size: int | Length, sizes: Mapping[str, Any]) -> Any:
    """Returns a size where its symbols have these sizes, by name. Each is one or some of the symbol's own values."""

    def of(factor: Table) -> Any:
        def look_up(*own: Any) -> Any:
            return factor.values[tuple(map(np.searchsorted, (symbol.values for symbol in factor.symbols), own))]

        return combine(look_up, *(sizes[symbol.name] for symbol in factor.symbols)).as_size()

    return math.prod(map(of, size.factors), start=size.coefficient) if isinstance(size, Length) else size


def symbols_of(*sizes: object) -> list[Symbol]:
    return list(dict.fromkeys(symbol for size in sizes if isinstance(size, Length) for symbol in size.symbols))


def varies(*sizes: object) -> bool:
    """Returns whether any of the sizes is a `Length`."""
    return Length in map(type, sizes)


def least(size: int | Length) -> int:
    return size.least if isinstance(size, Length) else size


def largest(size: int | Length) -> int:
    return size.largest if isinstance(size, Length) else size


def equals(a: int, b: int) -> bool:
    """Compares two sizes where the answer changes what an operator means. Raises Undecided if it varies."""
    return not a - b


def minimum(a: int, b: int) -> int:
    """Returns the smaller of two sizes at each size. `min` would split the range where they cross."""
    if largest(a) <= least(b) or largest(b) <= least(a):
        return a if largest(a) <= least(b) else b
    size: int = _combined_size(np.minimum, a, b)
    return size


def maximum(a: int, b: int) -> int:
    return -minimum(-a, -b)


def exact_quotient(size: int | Length, divisor: Length) -> Any:
    """Returns the size that the divisor multiplies to this one, or None. The divisor may be 0 at some sizes."""
    if not isinstance(size, Length):
        return None
    if (quotient := size._quotient(divisor)) is not None or divisor.least <= 0:
        return quotient
    return None if size % divisor != 0 else size // divisor


def from_end(index: int, size: int) -> int:
    """Adds the size to an index wherever the index is negative. An index below -size gives less than 0."""
    if least(index) >= 0 or largest(index) < 0:
        return index if least(index) >= 0 else maximum(index, -largest(size) - 1) + size
    counted: int = combine(lambda at, size: np.where(at < 0, at + size, at), index, size).as_size()
    return counted
