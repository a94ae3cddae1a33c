"""The inputs that the user gives: the arrays of a file, and values that were typed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.errors import InputError
from passlens.inputs.npz import read_inputs
from passlens.ir.types import Array, DType
from passlens.profile.record import TensorInfo

_DTYPES = {dtype.value: dtype for dtype in DType}


@dataclass(frozen=True)
class Typed:
    """Numbers that were typed for an input. They become an array once the input's type and shape are known."""

    numbers: Sequence[float]


def given_inputs(file: str | None, typed: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """Returns an array or a `Typed` for each input that the user gave. Typed values replace the file's."""
    return (read_inputs(file) if file else {}) | {name: Typed(numbers) for name, numbers in typed.items()}


def as_arrays(
    given: Mapping[str, Any], inputs: Sequence[TensorInfo], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    """Replaces each `Typed` by its array. Raises InputError if the numbers do not fit the input."""
    arrays, declared = dict(given), {each.name: each for each in inputs}
    for name, value in given.items():
        if not isinstance(value, Typed):
            continue
        if name not in declared:
            raise InputError(f"The model has no input named '{name}'. Give values to one of: {', '.join(declared)}.")
        if (dtype := _DTYPES.get(declared[name].dtype)) is None:
            raise InputError(f"The input '{name}' is not a tensor of numbers, so its values cannot be typed.")
        arrays[name] = _filled(name, _converted(name, value.numbers, dtype), tuple(shapes[name]))
    return arrays


def _converted(name: str, numbers: Sequence[float], dtype: DType) -> Array:
    """Converts numbers to the input's type. A float may be rounded, but must not overflow."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            array = np.array(numbers, np.float64).astype(dtype.numpy)
        if overflowed := [number for number, finite in zip(numbers, np.isfinite(array), strict=True) if not finite]:
            raise InputError(f"The input '{name}' holds {dtype.value}, which cannot represent {overflowed[0]:g}.")
        return array
    least, most = dtype.limits
    for number in numbers:
        if number != int(number) or not least <= number <= most:
            raise InputError(
                f"The input '{name}' holds {dtype.value}, so it cannot be {number}. "
                f"Give whole numbers from {least:,} to {most:,}."
            )
    return np.array([int(number) for number in numbers], dtype.numpy)


def _filled(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    """Returns an array from all its elements, from one row that is repeated, or from one value for all."""
    size, row = math.prod(shape), shape[-1] if shape else 1
    if len(values) not in (1, row, size):
        choices = {row: f"{row:,} for every row", size: f"all {size:,}", 1: "one for every element"}
        remedy = "one" if size == 1 else ", or ".join(choices[count] for count in sorted(choices, reverse=True))
        raise InputError(
            f"The input '{name}' has the shape {list(shape)}, but got {len(values)} values. Give {remedy}."
        )
    return np.resize(values, shape)
