"""Other answers than ONNX Runtime's, for where the specification is open or the reference is itself inexact."""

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
    """Yields the reference's answer, and then each other one that is as good. Each is computed when it is asked for."""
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
    """Says so if the model's own types lose as many digits in a reference as in the program."""
    if not _has_fallbacks(references, outputs):
        return None
    usual = references.canonical() or references.first
    if exact := _in_float64(references, outputs, usual):
        ours, theirs = (compare(each, exact.outputs, limit, small=False) for each in (outputs, usual.outputs))
        if problems(ours) and all(x.passed or _misses_alike(x, y) for x, y in zip(ours, theirs, strict=True)):
            return f"the model is ill-conditioned: beside float64, {_own_error(theirs)}"
    other = references.by_onnx_reference() if DType.F16 in references.example.dtypes else None
    if other and not problems(compare(outputs, other.outputs, limit)):
        return "onnx.reference, which rounds to float16 at every step, differs alike"
    return None


def _has_fallbacks(references: References, outputs: Outputs) -> bool:
    """In a quantised model, another reference would only flip other roundings."""
    expected = references.first.outputs
    if references.is_quantised:
        return False
    return all(isinstance(x, np.ndarray) and isinstance(outputs.get(name), np.ndarray) for name, x in expected.items())


def _in_float64(references: References, outputs: Outputs, usual: Answer) -> Answer | None:
    if (wide := references.in_float64()) is None:
        return None
    exact = {name: _with_shared_overflows(x, outputs[name], usual.outputs[name]) for name, x in wide.outputs.items()}
    return Answer(wide.reference, exact)


def _with_shared_overflows(exact: Array, ours: Array, theirs: Array) -> Array:
    """Where both have left the range of the model's type in the same way, that is the model's answer."""
    if not (exact.shape == ours.shape == theirs.shape and is_float(exact) and is_float(ours)):
        return exact
    return np.where(np.isfinite(ours) | np.isfinite(theirs), exact, theirs)


def _own_error(beside_float64: Sequence[OutputCheck]) -> str:
    errors = [check.relative_l2 for check in beside_float64]
    if None in errors or not any(errors):
        return "the reference gives another answer in the model's own types"
    return f"the reference is itself off by {max(filter(None, errors)):.2g}"


def _misses_alike(ours: OutputCheck, theirs: OutputCheck) -> bool:
    if theirs.passed or ours.relative_l2 is None or theirs.relative_l2 is None:
        return False
    return ours.relative_l2 <= AS_FAR * theirs.relative_l2


def _float16_is_why(references: References, other: Answer, usual: Answer, limit: float) -> bool:
    """Whether onnx.reference's floats differ only until it computes in float32, as ONNX Runtime does.

    Its answer is then right by the letter, but not what anyone wants of the model.
    """
    if DType.F16 not in references.example.dtypes:
        return False
    differing = [check for check in compare(other.outputs, usual.outputs, limit) if not check.passed]
    if not any(check.relative_l2 and is_float(usual.outputs[check.name]) for check in differing):
        return False
    upcasted = references.by_onnx_reference(upcasted=True)
    return upcasted is not None and not problems(compare(upcasted.outputs, usual.outputs, limit))
