"""Compares a program's outputs with the reference's. `verdict.py` draws the verdict from the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from passlens.ir.types import Array, DType
from passlens.options import Precision
from passlens.profile.record import OutputCheck
from passlens.segments.part import is_numeric
from passlens.verify.distance import distance, root_mean_square
from passlens.verify.small_values import PART_FACTOR, mask_of, worst_small_part

# The limits on an output's relative L2 error.
_BY_PRECISION = {Precision.NATIVE: 1e-4, Precision.TF32: 1e-2, Precision.FP16: 1e-2, Precision.BF16: 5e-2}
_BY_TYPE = {DType.F16: 1e-2, DType.BF16: 5e-2}
# An element's error, relative to its own size plus the output's root mean square, may be this many times the limit.
WORST_ELEMENT_FACTOR = 10

Outputs = Mapping[str, Any]


def default_limit(precision: Precision, model_types: Iterable[DType] = ()) -> float:
    """Returns the limit on the relative L2 error. A model that computes in fp16 or bf16 gets that type's limit."""
    return max([_BY_PRECISION[precision], *(_BY_TYPE.get(dtype, 0.0) for dtype in model_types)])


def compare(
    actual: Outputs, expected: Outputs, limit: float, allowed: Mapping[str, Array] | None = None, small: bool = True
) -> list[OutputCheck]:
    """Checks each output with `check_output`. Sequences and maps are compared item by item."""
    ours, theirs = arrays_of(actual), arrays_of(expected)
    checks = [
        check_output(name, ours[name], x, limit, (allowed or {}).get(name), small)
        if name in ours
        else OutputCheck(name, False, None, None, limit, "is missing")
        for name, x in theirs.items()
    ]
    surplus = [name for name in arrays_of({x: actual[x] for x in expected if x in actual}) if name not in theirs]
    return checks + [OutputCheck(name, False, None, None, limit, "is not in the reference") for name in surplus]


def problems(checks: Iterable[OutputCheck]) -> str:
    """Describes what is wrong with the outputs. The text is empty if they all agree."""
    return "; ".join(f"'{check.name}' {check.problem}" for check in checks if not check.passed)


def check_output(
    name: str, actual: Array, expected: Array, limit: float, allowed: Array | None = None, small: bool = True
) -> OutputCheck:
    """Checks one output as a whole and, with `small`, each small part of it on its own scale.

    `allowed` holds, for each element, a difference that is accepted in a small part. A mask is checked separately, and
    is left out of the reported error.
    """
    if not (is_numeric(actual) and is_numeric(expected)):
        error = 0.0 if np.array_equal(actual, expected) else None
        return OutputCheck(name, error is not None, error, error, limit, "differs" if error is None else None)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        problem = f"is {actual.dtype}{list(actual.shape)}, and the reference's {expected.dtype}{list(expected.shape)}"
        return OutputCheck(name, False, None, None, limit, problem)
    if not is_float(actual):
        return _check_integers(name, actual, expected, limit)
    with np.errstate(invalid="ignore"):
        mask = mask_of(expected)
    if mask is None:
        return _check_floats(name, actual, expected, limit, allowed, small)
    fill = _check_floats(name, actual[mask], expected[mask], limit, None, small=False)
    ours, theirs = (np.where(mask, np.nan, x.astype(np.float64)) for x in (actual, expected))
    return _check_floats(name, ours, theirs, limit, allowed, small) if fill.passed else fill


def _check_integers(name: str, actual: Array, expected: Array, limit: float) -> OutputCheck:
    if not (wrong := np.count_nonzero(actual != expected)):
        return OutputCheck(name, True, 0.0, 0.0, limit)
    apart = distance(actual, expected)
    return OutputCheck(name, False, apart.error, apart.worst, limit, f"differs in {wrong} of {actual.size} elements")


def _check_floats(
    name: str, actual: Array, expected: Array, limit: float, allowed: Array | None, small: bool
) -> OutputCheck:
    apart, worst_limit = distance(actual, expected), WORST_ELEMENT_FACTOR * limit
    check = OutputCheck(name, True, apart.error, apart.worst, limit)
    if apart.misplaced:
        own, other = (np.count_nonzero(~np.isfinite(array)) for array in (actual, expected))
        counts = f"{own} here, {other} in the reference"
        problem = f"has NaN or infinity in {apart.misplaced} other places than the reference ({counts})"
        return OutputCheck(name, False, None, None, limit, problem)
    if apart.error > limit:
        problem = f"has a relative L2 error of {apart.error:.2g}; the limit is {limit:g}"
    elif apart.worst > worst_limit:
        problem = f"has an element that is off by {apart.worst:.2g}; the limit is {worst_limit:g}"
    elif small and apart.error and (part := worst_small_part(actual, expected, apart.typical, limit, allowed)):
        problem = (
            f"has values of about {part.size:.2g}, beside others of {apart.typical:.2g}, with a relative L2 error "
            f"of {part.error:.2g}; their limit is {PART_FACTOR * limit:g}"
        )
    else:
        return check
    return dataclasses.replace(check, passed=False, problem=problem)


def far_elements(actual: Array, expected: Array, limit: float) -> Array:
    """Returns where the arrays differ beyond rounding: integers at all, floats by half an element's limit."""
    if not is_float(expected):
        return np.asarray(actual != expected)
    ours, theirs, share = actual.astype(np.float64), expected.astype(np.float64), WORST_ELEMENT_FACTOR * limit / 2
    counted = np.isfinite(theirs) if (mask := mask_of(theirs)) is None else np.isfinite(theirs) & ~mask
    typical = root_mean_square(theirs[counted])
    return np.asarray(~np.isclose(ours, theirs, rtol=share, atol=share * typical, equal_nan=True))


def is_float(array: Array) -> bool:
    return is_numeric(array) and DType.of(array.dtype).is_float


def arrays_of(values: Outputs) -> dict[str, Array]:
    """Returns the outputs as arrays. A sequence gives one for each item, and a map its keys and its values."""
    return dict(_pieces(values))


def _pieces(values: Outputs) -> Iterator[tuple[str, Array]]:
    for name, value in values.items():
        if isinstance(value, list):
            yield from _pieces({f"{name}[{number}]": item for number, item in enumerate(value)})
        elif isinstance(value, dict):
            yield f"{name} keys", np.array(list(value))
            yield name, np.array(list(value.values()))
        else:
            yield name, np.asarray(value)
