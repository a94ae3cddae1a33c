"""When outputs differ from the reference's: finds out whether the reference, or the model, is why."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping

import numpy as np

from passlens.ir.types import Array, DType
from passlens.measure.compare import far_elements, verify
from passlens.measure.near_ties import NearTies
from passlens.measure.reference import ONNX_RUNTIME, Answer, NoReference
from passlens.measure.references import References
from passlens.measure.widening import widen
from passlens.profile.record import OutputCheck, Verdict, Verification

# Where float32 itself misses the limit, two right results can differ in their errors by this factor.
_AS_INEXACT = 4
_MOST_LEFT_OUT = 0.25  # of an output's elements, for a pass

Outputs = Mapping[str, Array]


def second_opinion(references: References, outputs: Outputs, limit: float) -> Verification | None:
    """A verdict that does not blame the outputs, with its reason; or None if they are to blame."""
    best = references.first
    if restated := references.restated():
        if passed := _passes(outputs, restated, limit, f"{'; '.join(references.remarks)}, so that was spelled out"):
            return passed
        best = restated
    return (
        _in_float64(references, outputs, best, limit)
        or _by_the_other_reference(references, outputs, best, limit)
        or _apart_from_near_ties(references, outputs, best, limit)
    )


def _passes(outputs: Outputs, answer: Answer, limit: float, message: str) -> Verification | None:
    verification = verify(outputs, answer.outputs, limit, answer.reference)
    return dataclasses.replace(verification, message=message) if verification.status is Verdict.PASSED else None


def _in_float64(references: References, outputs: Outputs, usual: Answer, limit: float) -> Verification | None:
    if (wide := references.in_float64()) is None:
        return None
    # Where both have left the range of the model's type in the same way, that is the model's answer.
    exact = {name: _with_shared_overflows(x, outputs[name], usual.outputs[name]) for name, x in wide.outputs.items()}
    ours, theirs = (verify(each, exact, limit, wide.reference) for each in (outputs, usual.outputs))
    if ours.status is Verdict.PASSED:
        return dataclasses.replace(ours, message=f"{_own_error(theirs)}, so it was run in float64")
    if all(own.passed or _misses_alike(own, other) for own, other in zip(ours.outputs, theirs.outputs, strict=True)):
        message = f"the model magnifies rounding errors. Beside float64, {ours.message}, and {_own_error(theirs)}"
        return dataclasses.replace(ours, status=Verdict.INCONCLUSIVE, message=message)
    return None


def _own_error(beside_float64: Verification) -> str:
    errors = [check.relative_l2 for check in beside_float64.outputs]
    if None in errors or not any(errors):
        return "the reference gives another answer in the model's own types"
    return f"the reference is itself off by {max(filter(None, errors)):.2g}"


def _misses_alike(ours: OutputCheck, theirs: OutputCheck) -> bool:
    if theirs.passed or ours.relative_l2 is None or theirs.relative_l2 is None:
        return False
    return ours.relative_l2 <= _AS_INEXACT * theirs.relative_l2


def _with_shared_overflows(exact: Array, ours: Array, theirs: Array) -> Array:
    if not (exact.shape == ours.shape == theirs.shape and DType.of(exact.dtype).is_float):
        return exact
    return np.where(np.isfinite(ours) | np.isfinite(theirs), exact, theirs)


def _by_the_other_reference(
    references: References, outputs: Outputs, usual: Answer, limit: float
) -> Verification | None:
    other = references.by_onnx_reference() if usual.reference == ONNX_RUNTIME else None
    if other is None:
        return None
    difference = verify(other.outputs, usual.outputs, limit, usual.reference).message or "it is close to the limit"
    passed = _passes(outputs, other, limit, f"the references disagree: beside ONNX Runtime's, {difference}")
    beside_usual = verify(outputs, usual.outputs, limit, usual.reference)
    floats_differ = any(check.relative_l2 for check in beside_usual.outputs if not check.passed)
    if passed and floats_differ and _float16_is_why(references, usual, limit):
        # Right by the letter, but not what anyone wants of the model.
        message = f"{beside_usual.message}. onnx.reference, which rounds to float16 at every step, differs alike"
        return dataclasses.replace(beside_usual, status=Verdict.INCONCLUSIVE, message=message)
    return passed


def _float16_is_why(references: References, usual: Answer, limit: float) -> bool:
    """Whether the references agree once onnx.reference computes in float32, as ONNX Runtime does."""
    widened = references.by_onnx_reference(widened=True) if DType.F16 in references.example.dtypes else None
    if widened is None:
        return False
    return verify(widened.outputs, usual.outputs, limit, usual.reference).status is Verdict.PASSED


def _apart_from_near_ties(references: References, outputs: Outputs, usual: Answer, limit: float) -> Verification | None:
    model = references.restated_copy()
    ties = NearTies(model)
    if not ties.choices:
        return None
    widen(model, to_double=False)
    more = f" or {len(ties.choices) - 1} more" if len(ties.choices) > 1 else ""
    cause = f"on near ties at '{ties.choices[0]}'{more}, which rounding may decide either way"
    expected = dict(usual.outputs)  # takes over from the outputs what a trial has moved
    with contextlib.suppress(NoReference), np.errstate(all="ignore"):
        for trial in ties.trials(references.example.inputs, limit):
            for name, original in usual.outputs.items():
                expected[name] = _excused(outputs[name], expected[name], original, trial[name], limit)
            verification = verify(outputs, expected, limit, usual.reference)
            if verification.status is Verdict.PASSED:
                return _with_left_out(verification, outputs, usual.outputs, limit, cause)
    return None


def _excused(ours: Array, expected: Array, original: Array, trial: Array, limit: float) -> Array:
    """The expected output, with our elements where the trial has moved the original's about as far."""
    if ours.dtype != original.dtype:
        return expected
    if ours.shape == original.shape == trial.shape:
        own, reached = (x.astype(np.float64) - original.astype(np.float64) for x in (ours, trial))
        if DType.of(original.dtype).is_float:
            within_reach = np.abs(own) <= _AS_INEXACT * np.abs(reached)
        else:
            within_reach = (own * reached >= 0) & (np.abs(own) <= np.abs(reached))
        return np.where(far_elements(trial, original, limit) & within_reach, ours, expected)
    moves_as_many = abs(trial.size - original.size) >= abs(ours.size - original.size)
    return ours if trial.shape != original.shape and moves_as_many else expected


def _with_left_out(passed: Verification, outputs: Outputs, usual: Outputs, limit: float, cause: str) -> Verification:
    counts = {
        name: np.count_nonzero(far_elements(outputs[name], x, limit)) if outputs[name].shape == x.shape else x.size
        for name, x in usual.items()
    }
    enough = all(count <= _MOST_LEFT_OUT * usual[name].size for name, count in counts.items())
    total = sum(x.size for x in usual.values())
    message = f"{sum(counts.values()):,} of {total:,} elements differ and were left out, since they hinge {cause}"
    return dataclasses.replace(passed, status=Verdict.PASSED if enough else Verdict.INCONCLUSIVE, message=message)
