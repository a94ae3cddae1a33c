"""Says whether a compiled program is right, and where it goes wrong if it is not."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array, DType
from passlens.measure.compare import check_output, default_limit, verify
from passlens.measure.divergence import Walk
from passlens.measure.example import Example, make_example
from passlens.measure.reference import NoReference, float64_outputs, reference_outputs
from passlens.measure.runnable import Runnable
from passlens.options import Precision
from passlens.profile.record import Verdict, Verification
from passlens.runtime.program import Program

_QUANTISERS = ("DynamicQuantize", "QGemm", "QLinear", "QuantizeLinear")  # how their names start
# A value that lies between two steps may round either way within one kernel, which moves it by a whole step.
QUANTISED_KERNEL_LIMIT = 3e-3
# Over a whole model those flips multiply. This only shows that its kernels also work when they run together.
QUANTISED_MODEL_LIMIT = 0.25


def verify_program(
    source: ModelSource, program: Program, tolerance: float | None, given: Mapping[str, Array]
) -> tuple[Verification, dict[str, Array]]:
    """The verdict, and the inputs that it was reached on."""
    example = make_example(source, program.inputs, given)
    precision = Precision(program.profile.runs[-1].options["precision"])
    return verify_outputs(example, program, first_outputs(program, example), precision, tolerance), example.inputs


def first_outputs(runnable: Runnable, example: Example) -> Mapping[str, Array]:
    """Passlens's own programs start from memory full of NaN, which shows an element that is never written."""
    if isinstance(runnable, Program):
        runnable.poison()
    return runnable.run(example.inputs)


def verify_outputs(
    example: Example, runnable: Runnable, outputs: Mapping[str, Array], precision: Precision, tolerance: float | None
) -> Verification:
    source, model, inputs = example.source, example.model, example.inputs
    limit = tolerance or default_limit(precision, example.dtypes)
    try:
        reference, expected = reference_outputs(source, inputs)
    except NoReference as error:
        return Verification(message=f"no reference can run this model on these inputs ({error})")
    verification = verify(outputs, expected, limit, reference)
    if verification.status is Verdict.FAILED and (mended := _in_range(source, inputs, outputs, expected)):
        expected |= mended
        verification = verify(outputs, expected, limit, reference)
        verification.message = verification.message or "held to float64 where the reference's float32 is not finite"
    if verification.status is Verdict.PASSED or not isinstance(runnable, Program):
        return verification

    quantised = any(node.op_type.startswith(_QUANTISERS) for node in model.proto.graph.node)
    limit = tolerance or max(limit, QUANTISED_KERNEL_LIMIT) if quantised else limit
    with runnable.held() as loaded:
        walk = Walk(loaded, model, source, example.values, inputs, limit, precision)
        if quantised:
            verification = _by_kernel(walk, outputs, expected, limit, reference)
        if verification.status is Verdict.FAILED:
            failed = [check.name for check in verification.outputs if not check.passed]
            verification.divergence = walk.first_divergence(
                failed, runnable.profile.runs[-1].launches, follow_reference=quantised
            )
    return verification


def _in_range(
    source: ModelSource, inputs: Mapping[str, Array], outputs: Mapping[str, Array], expected: Mapping[str, Array]
) -> dict[str, Array]:
    """The expected outputs that left float32's range on the way where ours did not, with float64's values there."""
    lost = {
        name: places
        for name, ours in outputs.items()
        if ours.dtype == expected[name].dtype == np.float32 and ours.shape == expected[name].shape
        if (places := np.isfinite(ours) & ~np.isfinite(expected[name])).any()
    }
    with contextlib.suppress(NoReference), np.errstate(over="ignore"):
        exact = float64_outputs(source, inputs) if lost else {}
        return {name: np.where(at, exact[name].astype(np.float32), expected[name]) for name, at in lost.items()}
    return {}


def _by_kernel(
    walk: Walk, outputs: Mapping[str, Array], expected: Mapping[str, Array], limit: float, reference: str
) -> Verification:
    stepped, matched = walk.follow_reference()
    verification = verify(stepped, expected, limit, reference, quantised=True)
    floats = [name for name, array in outputs.items() if DType.of(array.dtype).is_float]
    whole = [check_output(name, outputs[name], expected[name], QUANTISED_MODEL_LIMIT) for name in floats]
    if verification.status is Verdict.FAILED:
        return verification
    if not all(check.passed for check in whole):
        return verify({name: outputs[name] for name in floats}, expected, QUANTISED_MODEL_LIMIT, reference)
    verification.message = (
        f"quantised, so checked kernel by kernel, restarting from {matched} of the reference's tensors"
    )
    if whole:
        verification.message += f"; run whole, it differs by {max(check.relative_l2 or 0 for check in whole):.2g}"
    return verification
