"""Writes a kernel's values as statements. A schedule opens the loops, and a subclass supplies the language.

Each value is written once, in the outermost open block that has all its variables, and only if something needs it.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, field

from passlens.ir.index import Atom, Bound, Digit, Guard, Index, Lookup, Var
from passlens.ir.ops import Fn
from passlens.ir.types import DType
from passlens.kernels.description import (
    Apply,
    Convert,
    Inside,
    Kernel,
    LastByte,
    Literal,
    Load,
    Recoded,
    Store,
    VariableLimit,
)

INDENT = "    "


class Code(Struct, frozen=True):
    """An expression, and the loop variables that it depends on."""

    text: str
    variables: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return self.text


def joined(text: str, parts: Iterable[Code | None]) -> Code:
    """Returns an expression that depends on all the loop variables of its parts."""
    return Code(text, frozenset().union(*(part.variables for part in parts if part)))


class _Block(Struct):
    lines: list[str] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    names: dict[str, str] = field(default_factory=dict)  # the name that each expression has been given


class Emitter(ABC):
    """The part of source generation that Triton and C share: scopes, indices and common subexpressions."""

    divide: str  # the operator of integer division
    conjunction: str

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._blocks = [_Block()]
        self._binding: dict[Var, Index] = {}
        self._known: dict[int, Code] = {}
        self._given: dict[int, Code] = {}
        self._counts: Counter[str] = Counter()

    # What a schedule uses.

    @property
    def lines(self) -> list[str]:
        return self._blocks[0].lines

    @property
    def innermost_variables(self) -> set[str]:
        return self._blocks[-1].variables

    def line(self, *lines: str) -> None:
        self._blocks[-1].lines += lines

    def declare(self, *names: str) -> None:
        """Records that the current block defines these loop variables."""
        self._blocks[-1].variables.update(names)

    @contextlib.contextmanager
    def block(self, header: Sequence[str], *variables: str, footer: Sequence[str] = ()) -> Iterator[None]:
        """Opens an indented block that defines these loop variables. Bindings made inside it end with it."""
        self._blocks.append(_Block(variables=set(variables)))
        binding = dict(self._binding)
        yield
        body = self._blocks.pop().lines
        self.line(*header, *(INDENT + line for line in body), *footer)
        self._binding = binding
        self._known.clear()

    def bind(self, variable: Var, index: Index | Var) -> None:
        """Sets one of the description's variables to an expression of loop variables, until the current block ends."""
        self._binding[variable] = Index.of(index)
        self._known.clear()

    def give(self, number: int, text: str, *variables: str) -> None:
        """Supplies the expression of a value that the schedule computes itself, such as an accumulator."""
        self._given[number] = Code(text, frozenset(variables))
        self._known.clear()

    def fresh(self, hint: str) -> str:
        """Returns an unused name that starts with `hint`."""
        self._counts[hint] += 1
        return f"{hint}_{self._counts[hint]}"

    def value(self, number: int) -> Code:
        """Returns the expression of a value, after writing any statements that it needs."""
        if number in self._given:
            return self._given[number]
        if number not in self._known:
            self._known[number] = self._render(number)
        return self._known[number]

    def bound(self, index: Index) -> Index:
        """Rewrites an index over the description's variables as one over the loop variables."""
        return index.substitute(self._binding)

    def index(self, index: Index) -> Code:
        """Returns an index over loop variables as an expression, with the terms of the outermost loops first."""
        terms = sorted(
            ((self._atom(atom), scale) for atom, scale in index.terms), key=lambda term: self._depth(term[0])
        )
        parts = [(scale, f"{code}" if abs(scale) == 1 else f"{code} * {abs(scale)}") for code, scale in terms]
        if index.constant or not parts:
            parts.append((index.constant, str(abs(index.constant))))
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return joined(text[2:] if text[0] == "+" else f"-{text[2:]}", (code for code, _ in terms))

    def condition(self, bounds: Iterable[Bound]) -> Code | None:
        """Returns the test that these bounds on loop variables hold, or None if they always do."""
        tests: list[Code] = []
        for bound in dict.fromkeys(bounds):
            if not bound.always:
                index = self._named_index(bound.index)
                if bound.index.low < 0:
                    tests.append(Code(f"({index} >= 0)", index.variables))
                if bound.index.high >= bound.limit:
                    tests.append(Code(f"({index} < {bound.limit})", index.variables))
        if not tests:
            return None
        tests.sort(key=self._depth)
        text = f" {self.conjunction} ".join(map(str, tests))
        return self.define("inside", DType.BOOL, joined(text if len(tests) > 1 else text[1:-1], tests))

    def define(self, hint: str, dtype: DType | None, code: Code) -> Code:
        """Assigns an expression to a new name, unless an open block already has. A `dtype` of None means an index."""
        for block in self._blocks:
            if code.text in block.names:
                return Code(block.names[code.text], code.variables)
        block = self._blocks[self._depth(code)]
        name = block.names[code.text] = self.fresh(hint)
        block.lines.append(self.assignment(name, dtype, code.text))
        return Code(name, code.variables)

    def needed_of_period(self, limit: VariableLimit) -> Code:
        """Returns how many of a variable's values are needed in each of the limit's periods."""
        return self._named_index(Index.of(Lookup(limit.length, limit.extent + 1)) * limit.stride)

    def store_all(self, stores: Iterable[Store]) -> None:
        for store in stores:
            self.store(store, self.index(self.bound(store.index)), self.value(store.value))

    # What a language supplies.

    @abstractmethod
    def assignment(self, name: str, dtype: DType | None, text: str) -> str: ...

    @abstractmethod
    def literal(self, value: float, dtype: DType) -> str: ...

    @abstractmethod
    def load(self, load: Load, index: Code, guard: Guard) -> Code: ...

    @abstractmethod
    def store(self, store: Store, index: Code, value: Code) -> None: ...

    @abstractmethod
    def apply(self, fn: Fn, dtype: DType, arguments: Sequence[Code]) -> str:
        """Returns the text of a pointwise function. `dtype` is the type of the last argument."""

    @abstractmethod
    def convert(self, argument: Code, source: DType, to: DType) -> str:
        """Returns the text of a conversion to `to`, and on to float32 if `to` is a half type."""

    @abstractmethod
    def last_byte(self, argument: Code, dtype: DType) -> str: ...

    def recode(self, argument: Code, float8: DType, to: DType) -> str:
        raise TypeError(f"this language has no {float8}")

    @abstractmethod
    def as_index(self, value: Code, dtype: DType) -> str: ...

    def _render(self, number: int) -> Code:
        values = self.kernel.values
        match value := values[number]:
            case Literal(dtype, constant):
                return Code(self.literal(constant, dtype))
            case Load(dtype, buffer, index, guard):
                code = self.load(value, self.index(self.bound(index)), self.bound_guard(guard))
                return self.define(self.kernel.buffers[buffer].name, dtype, code)
            case Inside(dtype, guard):
                return self.condition(self.bound_guard(guard)) or Code(self.literal(True, dtype))
            case Apply(dtype, fn, arguments):
                codes = [self.value(argument) for argument in arguments]
                return self.define(fn.value, dtype, joined(self.apply(fn, values[arguments[-1]].dtype, codes), codes))
            case Convert(dtype, to, argument):
                code = self.value(argument)
                return self.define(str(to), dtype, joined(self.convert(code, values[argument].dtype, to), [code]))
            case LastByte(dtype, argument):
                code = self.value(argument)
                return self.define("level", dtype, joined(self.last_byte(code, dtype), [code]))
            case Recoded(dtype, float8, argument):
                code = self.value(argument)
                return self.define(str(dtype), dtype, joined(self.recode(code, float8, dtype), [code]))
        raise TypeError(f"the schedule has not computed {value}")

    def bound_guard(self, guard: Guard) -> Guard:
        return tuple(Bound(self.bound(bound.index), bound.limit) for bound in guard)

    def _atom(self, atom: Atom) -> Code:
        match atom:
            case Var(name):
                return Code(name, frozenset([name]))
            case Lookup(number):
                value = self.value(number)
                return self.define("row", None, joined(self.as_index(value, self.kernel.values[number].dtype), [value]))
            case Digit(base, divisor, modulus):
                whole = self._named_index(base)
                text = f"{whole} {self.divide} {divisor}" if divisor > 1 else whole.text
                if modulus:
                    text += f" % {modulus}"
                return self.define("index", None, Code(text, whole.variables))

    def _named_index(self, index: Index) -> Code:
        code = self.index(index)
        return code if code.text.isidentifier() else self.define("index", None, code)

    def _depth(self, code: Code) -> int:
        return max((depth for depth, block in enumerate(self._blocks) if block.variables & code.variables), default=0)
