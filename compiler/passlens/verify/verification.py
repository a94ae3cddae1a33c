"""Runs a compiled program, gets the verdict on its outputs, and locates the fault if it fails."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.frontend.model_file import ModelSource
from passlens.ir.types import Array, DType
from passlens.options import Precision
from passlens.profile.record import Verdict, Verification
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.program import Program
from passlens.runtime.segments import SegmentedProgram
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.example import Example, compiled_part, make_example
from passlens.verify.reference.answers import References
from passlens.verify.reference.session import NoReference
from passlens.verify.replay.by_kernel import replay_kernels
from passlens.verify.replay.by_segment import replay_segments
from passlens.verify.replay.divergence import first_divergence
from passlens.verify.replay.result import Replay
from passlens.verify.runnable import Runnable
from passlens.verify.verdict import decide


def verify_program(
    source: ModelSource, program: Program, tolerance: float | None, given: Mapping[str, Array]
) -> tuple[Verification, dict[str, Array]]:
    """Verifies a program on the given inputs and generates the rest. Returns the verdict and all the inputs."""
    run = program.profile.runs[-1]
    example = make_example(compiled_part(source, run.options.get("until")), program.inputs, given, run.shapes)
    precision = Precision(run.options["precision"])
    return verify_outputs(example, program, first_outputs(program, example), precision, tolerance), example.inputs


def first_outputs(runnable: Runnable, example: Example) -> Mapping[str, Array]:
    """Runs one inference. A Passlens program starts from memory full of NaN, which exposes unwritten elements."""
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
    """Returns the verdict on `outputs`, which `runnable.run` has returned for the example's inputs."""
    error_limit = ErrorLimit(references or References(example), precision, tolerance)

    def verify_segment(program: Program, answers: References) -> Verification:
        own = answers.example
        return verify_outputs(own, program, first_outputs(program, own), precision, tolerance, answers)

    def replay() -> Replay:
        if isinstance(runnable, SegmentedProgram):
            return replay_segments(runnable, outputs, error_limit, verify_segment)
        return replay_kernels(runnable, outputs, error_limit) if isinstance(runnable, CompiledProgram) else Replay()

    try:
        verification = decide(outputs, error_limit, replay)
    except NoReference as error:
        return unverifiable(error)
    # A float16 model is searched even if it has not failed, to show where it overflows or underflows.
    is_suspect = verification.status is Verdict.FAILED or DType.F16 in example.dtypes
    differing = [check.name for check in verification.outputs if not check.passed]
    if isinstance(runnable, CompiledProgram) and is_suspect and differing:
        verification.divergence = first_divergence(runnable, differing, error_limit)
    return verification


def unverifiable(error: NoReference) -> Verification:
    """Returns the result for a model that no reference can run."""
    return Verification(message=f"no reference can run this model on these inputs ({error})", empty=True)
