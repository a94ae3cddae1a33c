"""Converts the capacities of a program with ranges to and from the form in which a `.plx` file's header has them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

import numpy as np

from passlens.ir.types import Array
from passlens.runtime.ranges import Capacity, Factor, Formula
from passlens.runtime.saved.header import StoredCapacity, StoredFactor, StoredFormula, StoredLinkedProgram

_ENTRY = np.dtype("<i8")


def stored_capacity(capacity: Capacity, program: StoredLinkedProgram) -> StoredCapacity:
    factors: dict[Factor, int] = {}

    def formulas(listed: tuple[Formula, ...]) -> list[StoredFormula]:
        return [(x.coefficient, [factors.setdefault(factor, len(factors)) for factor in x.factors]) for x in listed]

    inputs, outputs = ({name: formulas(x) for name, x in end.items()} for end in (capacity.inputs, capacity.outputs))
    lengths = formulas(capacity.lengths)
    return StoredCapacity(
        {name: _packed(sizes) for name, sizes in capacity.dimensions.items()},
        [StoredFactor(factor.dimensions, _packed(factor.values)) for factor in factors],
        inputs,
        outputs,
        capacity.lengths_input,
        lengths,
        program,
    )


def read_capacity(stored: StoredCapacity) -> Capacity:
    dimensions = {name: _unpacked(sizes) for name, sizes in stored.dimensions.items()}
    counts = [len(sizes) for sizes in dimensions.values()]
    factors = [
        Factor(x.dimensions, _unpacked(x.values).reshape([counts[number] for number in x.dimensions]))
        for x in stored.factors
    ]

    def formulas(listed: list[StoredFormula]) -> tuple[Formula, ...]:
        return tuple(Formula(scale, tuple(factors[number] for number in numbers)) for scale, numbers in listed)

    def shapes(end: Mapping[str, list[StoredFormula]]) -> dict[str, tuple[Formula, ...]]:
        return {name: formulas(shape) for name, shape in end.items()}

    lengths = formulas(stored.lengths)
    return Capacity(dimensions, shapes(stored.inputs), shapes(stored.outputs), stored.lengths_input, lengths)


def _packed(table: Array) -> bytes:
    """Compresses the steps between a table's entries, which mostly repeat."""
    return zlib.compress(np.diff(table.reshape(-1), prepend=0).astype(_ENTRY).tobytes())


def _unpacked(data: bytes) -> Array:
    return np.cumsum(np.frombuffer(zlib.decompress(data), _ENTRY))
