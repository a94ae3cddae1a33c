"""Says whether a compiled program is right, and where it goes wrong if it is not."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array, DType
from passlens.measure import magnifying
from passlens.measure.by_segment import verify_segments, verify_values
from passlens.measure.compare import check_output, default_limit, verify
from passlens.measure.divergence import Walk
from passlens.measure.emptiness import unless_empty
from passlens.measure.example import Example, ended, make_example
from passlens.measure.reference import NoReference
from passlens.measure.references import References
from passlens.measure.runnable import Runnable
from passlens.measure.second_opinions import second_opinion
from passlens.options import Precision
from passlens.profile.record import Verdict, Verification
from passlens.runtime.image_program import ImageProgram
from passlens.runtime.program import Program
from passlens.runtime.segments import SegmentedProgram
from passlens.segments.part import is_numeric

_QUANTISERS = ("DynamicQuantize", "QGemm", "QLinear", "QuantizeLinear")  # how their names start
# A value that lies between two steps may round either way within one kernel, which moves it by a whole step.
QUANTISED_KERNEL_LIMIT = 3e-3
# Over a whole model those flips multiply. This only shows that its kernels also work when they run together.
QUANTISED_MODEL_LIMIT = 0.25


def verify_program(
    source: ModelSource, program: Program, tolerance: float | None, given: Mapping[str, Array]
) -> tuple[Verification, dict[str, Array]]:
    """The verdict, and the inputs that it was reached on."""
    run = program.profile.runs[-1]
    example = make_example(ended(source, run.options.get("until")), program.inputs, given, run.shapes)
    precision = Precision(run.options["precision"])
    return verify_outputs(example, program, first_outputs(program, example), precision, tolerance), example.inputs


def first_outputs(runnable: Runnable, example: Example) -> Mapping[str, Array]:
    """Passlens's own programs start from memory full of NaN, which shows an element that is never written."""
    if isinstance(runnable, Program):
        runnable.poison()
    return runnable.run(example.inputs)


def verify_outputs(
    example: Example,
    runnable: Runnable,
    outputs: Mapping[str, Array],
    precision: Precision,
    tolerance: float | None,
    references: References | None = None,
) -> Verification:
    references = references or References(example)
    try:
        answer = references.first
    except NoReference as error:
        return unverifiable(error)
    limit = tolerance or default_limit(precision, example.dtypes)
    if isinstance(runnable, SegmentedProgram):

        def verify_segment(own: Example, program: Program, answers: References) -> Verification:
            return verify_outputs(own, program, first_outputs(program, own), precision, tolerance, answers)

        try:
            verification = verify_segments(runnable, example.inputs, dict(outputs), answer, limit, verify_segment)
        except NoReference as error:
            return unverifiable(error)
    elif not all(map(is_numeric, outputs.values())):  # another compiler's strings, sequences or maps
        verification = verify_values(dict(outputs), answer, limit)
    else:
        verification = verify(outputs, answer.outputs, limit, answer.reference)
        if verification.status is Verdict.FAILED and answer.outputs.keys() <= outputs.keys():
            verification = _reconsidered(verification, references, runnable, outputs, precision, tolerance)
    return unless_empty(verification, example.inputs, outputs)


def _reconsidered(
    failed: Verification,
    references: References,
    runnable: Runnable,
    outputs: Mapping[str, Array],
    precision: Precision,
    tolerance: float | None,
) -> Verification:
    """The verdict on outputs that miss the first reference's, with the kernel at fault if there is one."""
    example = references.example
    limit = tolerance or default_limit(precision, example.dtypes)
    if not isinstance(runnable, ImageProgram):
        return second_opinion(references, outputs, limit) or failed
    if any(node.op_type.startswith(_QUANTISERS) for node in example.model.proto.graph.node):
        limit, answer = tolerance or max(limit, QUANTISED_KERNEL_LIMIT), references.restated() or references.first
        with _walk(references, runnable, limit, precision) as walk:
            verification = _by_kernel(walk, outputs, answer.outputs, limit, answer.reference)
            if verification.status is Verdict.FAILED:
                _locate(verification, walk, runnable, follow_reference=True)
        return verification
    verification = second_opinion(references, outputs, limit) or failed
    if verification.status is Verdict.FAILED and magnifying.moves_as_far(references, verification, limit):
        with _walk(references, runnable, limit, precision) as walk:
            verification = magnifying.by_kernel(walk, references, verification, limit)
    # The walk also finds where a model leaves the range of its own float16.
    misses = not all(check.passed for check in verification.outputs)
    if verification.status is Verdict.FAILED or (misses and DType.F16 in example.dtypes):
        with _walk(references, runnable, limit, precision) as walk:
            _locate(verification, walk, runnable, follow_reference=False)
    return verification


def unverifiable(error: NoReference) -> Verification:
    return Verification(message=f"no reference can run this model on these inputs ({error})", empty=True)


@contextlib.contextmanager
def _walk(references: References, program: ImageProgram, limit: float, precision: Precision) -> Iterator[Walk]:
    with program.held() as loaded:
        yield Walk(loaded, references, limit, precision)


def _locate(verification: Verification, walk: Walk, program: Program, follow_reference: bool) -> None:
    failed = [check.name for check in verification.outputs if not check.passed]
    verification.divergence = walk.first_divergence(failed, program.profile.runs[-1].launches, follow_reference)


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
        return verify(
            {name: outputs[name] for name in floats},
            {name: expected[name] for name in floats},
            QUANTISED_MODEL_LIMIT,
            reference,
        )
    verification.message = (
        f"quantised, so checked kernel by kernel, restarting from {matched} of the reference's tensors"
    )
    if whole:
        verification.message += f"; run whole, it differs by {max(check.relative_l2 or 0 for check in whole):.2g}"
    return verification
