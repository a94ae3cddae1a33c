"""Offers other references, for cases that the specification leaves open or that ONNX Runtime computes inexactly."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from passlens.ir.types import Array, DType
from passlens.profile.record import OutputCheck
from passlens.verify.compare import Outputs, compare, is_float, problems
from passlens.verify.error_limit import AS_FAR
from passlens.verify.reference.answers import References
from passlens.verify.reference.session import ONNX_RUNTIME, Answer

Remark = Callable[[], str | None]  # says why an answer was needed


def answers(references: References, outputs: Outputs, limit: float) -> Iterator[tuple[Answer, Remark]]:
    """Yields the reference's answer and then each fallback's, with a remark on why it was needed. It is lazy."""
    yield references.first, lambda: None
    if canonical := references.canonical():
        yield canonical, lambda: f"{'; '.join(references.remarks)}, so that was spelled out"
    if not _has_fallbacks(references, outputs):
        return
    usual = canonical or references.first
    if exact := _in_float64(references, outputs, usual):
        yield exact, lambda: f"{_own_error(compare(usual.outputs, exact.outputs, limit))}, so it was run in float64"
    other = references.by_onnx_reference() if usual.reference == ONNX_RUNTIME else None
    if other and not _float16_is_why(references, other, usual, limit):
        difference = problems(compare(other.outputs, usual.outputs, limit)) or "it is close to the limit"
        yield other, lambda: f"the references disagree: beside ONNX Runtime's, {difference}"


def ill_conditioning(references: References, outputs: Outputs, limit: float) -> str | None:
    """Returns a message if a reference loses as many digits in the model's own types as the program does."""
    if not _has_fallbacks(references, outputs):
        return None
    usual = references.canonical() or references.first
    if exact := _in_float64(references, outputs, usual):
        ours, theirs = (compare(each, exact.outputs, limit, small=False) for each in (outputs, usual.outputs))
        missed = [(x, y) for x, y in zip(ours, theirs, strict=True) if not x.passed]
        if any(not y.passed for _, y in missed) and all(_misses_alike(x, y) for x, y in missed):
            return f"the model is ill-conditioned: beside float64, {_own_error(theirs)}"
    other = references.by_onnx_reference() if DType.F16 in references.example.dtypes else None
    if other and not problems(compare(outputs, other.outputs, limit)):
        return "onnx.reference, which rounds to float16 at every step, differs alike"
    return None


def _has_fallbacks(references: References, outputs: Outputs) -> bool:
    """Returns whether fallbacks apply. For a quantised model they do not: they would only flip other roundings."""
    expected = references.first.outputs
    if references.is_quantised:
        return False
    return all(isinstance(x, np.ndarray) and isinstance(outputs.get(name), np.ndarray) for name, x in expected.items())


def _in_float64(references: References, outputs: Outputs, usual: Answer) -> Answer | None:
    if (double := references.in_float64()) is None:
        return None
    exact = {name: _with_shared_overflows(x, outputs[name], usual.outputs[name]) for name, x in double.outputs.items()}
    return Answer(double.reference, exact)


def _with_shared_overflows(exact: Array, ours: Array, theirs: Array) -> Array:
    """Returns the float64 result, but keeps an overflow of the model's type that both other results have."""
    if not (exact.shape == ours.shape == theirs.shape and is_float(exact) and is_float(ours)):
        return exact
    return np.where(np.isfinite(ours) | np.isfinite(theirs), exact, theirs)


def _own_error(beside_float64: Sequence[OutputCheck]) -> str:
    """Describes how far the usual reference is from the float64 one."""
    errors = [check.relative_l2 for check in beside_float64]
    if None in errors or not any(errors):
        return "the reference gives another answer in the model's own types"
    return f"the reference is itself off by {max(filter(None, errors)):.2g}"


def _misses_alike(ours: OutputCheck, theirs: OutputCheck) -> bool:
    """Returns whether the reference misses the float64 result about as far as the program does.

    Among many outputs, such as a KV cache's, the limit may fall between the two errors of one. Its worst element must
    then be alike too.
    """
    if ours.relative_l2 is None or theirs.relative_l2 is None:
        return False
    if theirs.passed and (ours.worst_element or 0) > AS_FAR * (theirs.worst_element or 0):
        return False
    return ours.relative_l2 <= AS_FAR * theirs.relative_l2


def _float16_is_why(references: References, other: Answer, usual: Answer, limit: float) -> bool:
    """Returns whether onnx.reference differs from ONNX Runtime only because it rounds each step to float16.

    Its answer then follows the specification, but is less accurate than what users expect of the model.
    """
    if DType.F16 not in references.example.dtypes:
        return False
    differing = [check for check in compare(other.outputs, usual.outputs, limit) if not check.passed]
    if not any(check.relative_l2 and is_float(usual.outputs[check.name]) for check in differing):
        return False
    in_float32 = references.by_onnx_reference(in_float32=True)
    return in_float32 is not None and not problems(compare(in_float32.outputs, usual.outputs, limit))
