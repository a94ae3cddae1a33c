"""Estimates the size of a GPU kernel's code, which decides how long it takes to build.

Triton has no loop over a tile: each value is written out once for each element that a thread holds, and again for each
unrolled step. Code therefore grows with the tile times the kernel's operands and arithmetic.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from passlens.ir.index import Bound, Digit, Index, Lookup, Var
from passlens.ir.instructions import ACCESS, BOUND, DIVISION, of_function
from passlens.kernels.dataflow import arguments_of, values_under
from passlens.kernels.description import (
    AnchorResult,
    Apply,
    Attention,
    Inside,
    Kernel,
    Literal,
    Load,
    Matmul,
    Reduced,
    Reduction,
    Store,
    Value,
)

_STATEMENT = 4  # Triton's passes spend as long on one statement as LLVM does on this many of its elements

Variables = frozenset[Var]


class Tiling(Struct, frozen=True):
    """The way a schedule spreads a kernel's variables over a block. An unlisted variable has one value at a time."""

    threads: int
    tile: Mapping[Var, int]
    unrolled: Mapping[Var, int] = {}  # how many times the code that depends on a variable is written out


class CodeSize:
    """The instructions needed for one element, grouped by the variables that they depend on."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._known: dict[int, Variables] = {}
        for number in range(len(kernel.values)):  # operands mostly come first, which keeps the recursion shallow
            self._variables(number)
        self._instructions: Counter[Variables] = Counter()

    def add(self, values: Iterable[int], stores: Sequence[Store] = ()) -> CodeSize:
        """Counts one block of code. An equal bound or division counts once, since the emitter writes it once."""
        indices = [store.index for store in stores]
        bounds: set[Bound] = set()
        for number in values:
            value = self._kernel.values[number]
            self._instructions[self._variables(number)] += _instructions(value)
            if isinstance(value, Load | Inside):
                bounds.update(value.guard)
            if isinstance(value, Load):
                indices.append(value.index)
        for store in stores:
            self._instructions[self._of_index(store.index) | self._variables(store.value)] += ACCESS
        for bound in bounds:
            self._instructions[self._of_index(bound.index)] += BOUND
            indices.append(bound.index)
        for digit in {atom for index in indices for atom in index.atoms() if isinstance(atom, Digit)}:
            self._instructions[self._of_index(digit.base)] += DIVISION
        return self

    @classmethod
    def in_one_block(cls, kernel: Kernel) -> CodeSize:
        """Counts a kernel in which each value is written once."""
        return cls(kernel).add(range(len(kernel.values)), kernel.stores)

    @classmethod
    def in_loops(cls, kernel: Kernel) -> CodeSize:
        """Counts a reduction with a loop for each reduced value and for the stores. Each loop recomputes its inputs."""
        size = cls(kernel)
        reduced_values = {number: value for number, value in enumerate(kernel.values) if isinstance(value, Reduced)}
        for number, reduced in reduced_values.items():
            size.add([*values_under(kernel, [reduced.argument], reduced_values), number])
        return size.add(values_under(kernel, (store.value for store in kernel.stores), reduced_values), kernel.stores)

    def with_tiling(self, tiling: Tiling) -> int:
        """Estimates the instructions of one thread."""
        total = 0
        for variables, instructions in self._instructions.items():
            elements = math.prod(tiling.tile.get(each, 1) for each in variables) // tiling.threads
            copies = math.prod(tiling.unrolled.get(each, 1) for each in variables)
            total += instructions * copies * (max(elements, 1) + _STATEMENT)
        return total

    def _variables(self, number: int) -> Variables:
        if number not in self._known:
            self._known[number] = self._of_value(number)
        return self._known[number]

    def _of_value(self, number: int) -> Variables:
        value, core = self._kernel.values[number], self._kernel.core
        if isinstance(value, Reduced) and isinstance(core, Reduction):
            return frozenset([core.row])
        if isinstance(value, AnchorResult) and isinstance(core, Matmul):
            return frozenset([core.m, core.column])
        if isinstance(value, AnchorResult) and isinstance(core, Attention):
            return frozenset([core.query, core.width if number == core.result else core.key])
        indices = [bound.index for bound in value.guard] if isinstance(value, Load | Inside) else []
        indices += [value.index] if isinstance(value, Load) else []
        arguments = (self._variables(argument) for argument in arguments_of(self._kernel, number))
        return frozenset().union(*arguments, *map(self._of_index, indices))

    def _of_index(self, index: Index) -> Variables:
        atoms = list(index.atoms())
        looked_up = (self._variables(atom.value) for atom in atoms if isinstance(atom, Lookup))
        return frozenset(atom for atom in atoms if isinstance(atom, Var)).union(*looked_up)


def _instructions(value: Value) -> int:
    if isinstance(value, Apply):
        return of_function(value.fn)
    return ACCESS if isinstance(value, Load) else 0 if isinstance(value, Literal | AnchorResult) else 1
