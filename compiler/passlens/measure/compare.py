"""Holds a program's outputs against the reference's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from passlens.ir import codes
from passlens.ir.types import Array, DType
from passlens.measure.distance import distance, root_mean_square
from passlens.options import Precision
from passlens.profile.record import OutputCheck, Verdict, Verification

# On the relative L2 error of an output.
_BY_PRECISION = {Precision.NATIVE: 1e-4, Precision.TF32: 1e-2, Precision.FP16: 1e-2, Precision.BF16: 5e-2}
_BY_TYPE = {DType.F16: 1e-2, DType.BF16: 5e-2}
# An element's error, relative to its own size plus the output's root mean square, may be this many times the limit.
WORST_ELEMENT_FACTOR = 10


def default_limit(precision: Precision, model_types: Iterable[DType] = ()) -> float:
    """A model that itself computes in a half type is held to that type's limit."""
    return max([_BY_PRECISION[precision], *(_BY_TYPE.get(dtype, 0.0) for dtype in model_types)])


def verify(
    actual: Mapping[str, Array], expected: Mapping[str, Array], limit: float, reference: str, quantised: bool = False
) -> Verification:

    def check(name: str) -> OutputCheck:
        if name not in actual:
            return OutputCheck(name, False, None, None, limit, "is missing")
        return check_output(name, actual[name], expected[name], limit, quantised)

    checks = [check(name) for name in expected]
    message = "; ".join(f"'{check.name}' {check.problem}" for check in checks if not check.passed)
    return Verification(Verdict.FAILED if message else Verdict.PASSED, reference, message or None, checks)


def far_elements(actual: Array, expected: Array, limit: float) -> Array:
    """Which elements differ by more than rounding explains: integers at all, floats by half of what one may."""
    if not DType.of(expected.dtype).is_float:
        return np.asarray(actual != expected)
    ours, theirs, share = actual.astype(np.float64), expected.astype(np.float64), WORST_ELEMENT_FACTOR * limit / 2
    typical = root_mean_square(theirs[np.isfinite(theirs)])
    return np.asarray(~np.isclose(ours, theirs, rtol=share, atol=share * typical, equal_nan=True))


def check_output(
    name: str, actual: Array, expected: Array, limit: float, quantised: bool = False, steps: int = 1
) -> OutputCheck:
    """In a `quantised` model, a share of `limit` of the 8-bit and 16-bit integers may be up to `steps` off."""

    def failed(problem: str, error: float | None = None, worst: float | None = None) -> OutputCheck:
        return OutputCheck(name, False, error, worst, limit, problem)

    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return failed(
            f"is {actual.dtype}{list(actual.shape)}, and the reference's {expected.dtype}{list(expected.shape)}"
        )
    if not DType.of(actual.dtype).is_float:
        differs = actual != expected
        wrong = int(np.count_nonzero(differs))
        flips = (
            quantised and actual.dtype.kind in "iu" and actual.itemsize <= 2 and wrong <= math.ceil(limit * actual.size)
        )
        if flips and np.abs(actual[differs].astype(np.int32) - expected[differs]).max(initial=0) <= steps:
            return OutputCheck(name, True, None, None, limit)
        return (
            failed(f"differs in {wrong} of {actual.size} elements")
            if wrong
            else OutputCheck(name, True, 0.0, 0.0, limit)
        )

    apart = distance(actual, expected)
    if apart.misplaced:
        own, other = (np.count_nonzero(~np.isfinite(array)) for array in (actual, expected))
        counts = f"{own} here, {other} in the reference"
        return failed(f"has NaN or infinity in {apart.misplaced} other places than the reference ({counts})")
    error, worst = apart.error, apart.worst
    if error > limit:
        return failed(f"has a relative L2 error of {error:.2g}; the limit is {limit:g}", error, worst)
    # One flip moves an element by a whole step of the 255, which can be a tenth of a typical value and more.
    worst_limit = max(WORST_ELEMENT_FACTOR * limit, (apart.largest or 1.0) / apart.typical / 64 if quantised else 0)
    if quantised and DType.of(actual.dtype).is_coded:  # a float8's step is a share of its value
        worst_limit += 2.0 ** -codes.fraction_bits(DType.of(actual.dtype))
    if worst > worst_limit:
        return failed(f"has an element that is off by {worst:.2g}; the limit is {worst_limit:g}", error, worst)
    return OutputCheck(name, True, error, worst, limit)
