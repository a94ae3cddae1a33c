"""Runs a compiled program, gets the verdict on its outputs, and locates the fault if it fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from passlens.errors import InputError, ModelError
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.inputs.text import Text, counts_for, make_text
from passlens.ir.types import Array, DType
from passlens.linking.linker import LinkedProgramWithGraph
from passlens.options import Precision
from passlens.profile.record import SizeResult, Timing, Verdict, Verification
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram
from passlens.runtime.segments import SegmentedProgram
from passlens.verify import sizes
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.example import Example, compiled_part, make_example
from passlens.verify.generation import verify_generation
from passlens.verify.reference.answers import References
from passlens.verify.reference.session import NoReference
from passlens.verify.replay.by_kernel import replay_kernels
from passlens.verify.replay.by_segment import replay_segments
from passlens.verify.replay.divergence import first_divergence
from passlens.verify.replay.padding import Padding
from passlens.verify.replay.result import Replay
from passlens.verify.runnable import Runnable
from passlens.verify.sizes_from_data import segment_examples
from passlens.verify.verdict import decide


def verify_program(
    source: ModelSource,
    program: Program,
    tolerance: float | None,
    given: Mapping[str, Array],
    locate: bool = True,
    tokens: tuple[int | None, int | None] = (None, None),
) -> tuple[Verification, dict[str, Array]]:
    """Verifies a program on the given inputs and generates the rest. Returns the verdict and all the inputs.

    Without `locate`, a failure on these inputs ends the check, and its first wrong kernel is not searched for.
    For a decoder with a KV cache, `tokens` are the length of the prompt and the steps to follow, if the user gave them.
    """
    run = program.profile.runs[-1]
    if isinstance(program, DecoderProgram):
        model = open_model(compiled_part(source, run.options.get("until")))
        counts = counts_for(program.decoder, program.inputs, given, *tokens)
        text = make_text(model, program.decoder, program.inputs, given, *counts)
        return verify_text(model, program, text, tolerance, steps=tokens[1]), text.call(0, text.prompt_tokens)
    example = make_example(compiled_part(source, run.options.get("until")), program.inputs, given, run.shapes)
    precision = Precision(run.options["precision"])
    verification = verify_outputs(example, program, first_outputs(program, example), precision, tolerance, None, locate)
    if verification.status is Verdict.FAILED and not locate:
        return verification, example.inputs
    others = list(verify_sizes(example, program, given, precision, tolerance))
    others += verify_sizes_from_data(program, example, precision, tolerance)
    return sizes.joined(verification, others), example.inputs


def verify_text(
    model: ModelFile, program: DecoderProgram, text: Text, tolerance: float | None, steps: int | None = None
) -> Verification:
    """Returns the verdict on a decoder with a KV cache, after the text's prompt and some steps."""
    try:
        return verify_generation(model, program, text, tolerance, steps)
    except NoReference as error:
        return unverifiable(error)


def verify_sizes(
    first: Example,
    runnable: Runnable,
    given: Mapping[str, Array],
    precision: Precision,
    tolerance: float | None,
    time: Callable[[], Timing | None] = lambda: None,
) -> Iterator[SizeResult]:
    """Verifies a program for ranges at several sizes, and calls `time` after it has run each. Others have no sizes.

    A generated float input whose shape stays the same keeps its values, since it may be a setting such as a speed.
    """
    if isinstance(runnable, Program):
        kept = {name: first.inputs[name] for name, x in runnable.inputs.items() if x.dtype.is_float} | dict(given)
        for point in sizes.sizes_to_check(sizes.regions_of(runnable)):
            example = sizes.example_at(first.source, runnable, point, kept)
            yield _verify_at(example, runnable, point, precision, tolerance, time)


def verify_sizes_from_data(
    runnable: Runnable, example: Example, precision: Precision, tolerance: float | None
) -> Iterator[SizeResult]:
    """Verifies each segment that is padded for sizes from the data, alone and at several of them."""
    if isinstance(runnable, SegmentedProgram):
        first_outputs(runnable, example)
        for each in segment_examples(runnable):
            yield _verify_at(each.example, each.program, each.sizes, precision, tolerance, lambda: None)


def _verify_at(
    example: Example,
    program: Program,
    point: dict[str, int],
    precision: Precision,
    tolerance: float | None,
    time: Callable[[], Timing | None],
) -> SizeResult:
    capacity = sizes.capacity_for(sizes.regions_of(program), point)
    assert capacity
    try:
        outputs, latency = first_outputs(program, example), time()
    except (InputError, ModelError) as error:  # a segment may not be valid at a size, or on generated values
        return SizeResult(point, capacity, None, Verification(message=str(error), empty=True))
    return SizeResult(point, capacity, latency, verify_outputs(example, program, outputs, precision, tolerance))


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
    locate: bool = True,
) -> Verification:
    """Returns the verdict on `outputs`, which `runnable.run` has returned for the example's inputs."""
    error_limit = ErrorLimit(references or References(example), precision, tolerance)
    runnable, padding = part_that_ran(runnable, example)

    def verify_segment(program: Program, answers: References) -> Verification:
        own = answers.example
        return verify_outputs(own, program, first_outputs(program, own), precision, tolerance, answers, locate)

    def replay() -> Replay:
        if isinstance(runnable, SegmentedProgram):
            return replay_segments(runnable, outputs, error_limit, verify_segment)
        if isinstance(runnable, CompiledProgram):
            return replay_kernels(runnable, outputs, error_limit, padding)
        return Replay()

    try:
        verification = decide(outputs, error_limit, replay)
    except NoReference as error:
        return unverifiable(error)
    # A float16 model is searched even if it has not failed, to show where it overflows or underflows.
    is_suspect = verification.status is Verdict.FAILED or DType.F16 in example.dtypes
    differing = [check.name for check in verification.outputs if not check.passed]
    if locate and isinstance(runnable, CompiledProgram) and is_suspect and differing:
        verification.divergence = first_divergence(runnable, differing, error_limit, padding)
    return verification


def part_that_ran(runnable: Runnable, example: Example) -> tuple[Runnable, Padding]:
    """Returns the part of a program for ranges that runs the example, with its padding. Others are whole."""
    if not isinstance(runnable, RangedProgram):
        return runnable, Padding()
    if (binding := runnable.binding({name: np.shape(x) for name, x in example.inputs.items()})) is None:
        return runnable.unpadded or runnable, Padding()
    has_graph = isinstance(binding.program.linked, LinkedProgramWithGraph)  # a loaded program cannot be replayed
    return binding.program if has_graph else runnable, Padding.of(binding)


def unverifiable(error: NoReference) -> Verification:
    """Returns the result for a model that no reference can run."""
    return Verification(message=f"no reference can run this model on these inputs ({error})", empty=True)
