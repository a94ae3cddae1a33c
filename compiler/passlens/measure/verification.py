"""Says whether a compiled program is right, and where it goes wrong if it is not."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from passlens.frontend.importer import import_values
from passlens.frontend.model_file import ModelSource, open_model
from passlens.ir.types import Array, DType
from passlens.measure.compare import check_output, default_limit, verify
from passlens.measure.divergence import Walk
from passlens.measure.inputs import generate_inputs
from passlens.measure.reference import NoReference, float64_outputs, reference_outputs
from passlens.options import Precision
from passlens.profile.record import Verdict, Verification
from passlens.runtime.program import Program, checked_inputs

_QUANTISERS = {"DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "QuantizeLinear"}
# A value that lies between two steps may round either way within one kernel, which moves it by a whole step.
QUANTISED_KERNEL_LIMIT = 3e-3
# Over a whole model those flips multiply. This only shows that its kernels also work when they run together.
QUANTISED_MODEL_LIMIT = 0.25


def verify_program(
    source: ModelSource, program: Program, tolerance: float | None, given: Mapping[str, Array]
) -> tuple[Verification, dict[str, Array]]:
    """The verdict, and the inputs that it was reached on."""
    model, run = open_model(source), program.profile.runs[-1]
    precision = Precision(run.options["precision"])
    graph, values = import_values(model, {name: tensor.shape for name, tensor in program.inputs.items()})
    inputs = checked_inputs({**generate_inputs(graph), **given}, program.inputs)
    limit = tolerance or default_limit(precision, {node.dtype for node in graph.nodes})
    program.poison()
    outputs = program.run(inputs)
    try:
        reference, expected = reference_outputs(source, inputs)
    except NoReference as error:
        return Verification(message=f"no reference can run this model on these inputs ({error})"), inputs
    verification = verify(outputs, expected, limit, reference)
    if verification.status is Verdict.FAILED and (mended := _in_range(source, inputs, outputs, expected)):
        expected |= mended
        verification = verify(outputs, expected, limit, reference)
        verification.message = verification.message or "held to float64 where the reference's float32 is not finite"
    if verification.status is Verdict.PASSED:
        return verification, inputs

    quantised = any(node.op_type in _QUANTISERS for node in model.proto.graph.node)
    limit = tolerance or max(limit, QUANTISED_KERNEL_LIMIT) if quantised else limit
    with program.held() as loaded:
        walk = Walk(loaded, model, source, values, inputs, limit, precision)
        if quantised:
            verification = _by_kernel(walk, outputs, expected, limit, reference)
        if verification.status is Verdict.FAILED:
            failed = [check.name for check in verification.outputs if not check.passed]
            verification.divergence = walk.first_divergence(failed, run.launches, follow_reference=quantised)
    program.run(inputs)  # what is timed next starts from a whole inference
    return verification, inputs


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
