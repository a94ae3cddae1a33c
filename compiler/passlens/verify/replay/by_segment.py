"""Replays a program of several segments, each on the reference's inputs to it.

Rounding may flip a choice, such as which boxes pass a threshold, and all that follows then differs. The replay shows
whether that is why the outputs differ.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from passlens.driver.segmenting import Recompiler
from passlens.profile.record import Verdict, Verification
from passlens.runtime.program import Program
from passlens.runtime.segments import HostSegment, SegmentedProgram, Values
from passlens.segments.part import shapes_of
from passlens.verify.compare import Outputs, arrays_of, compare, is_float, problems
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.example import make_example
from passlens.verify.reference.answers import References
from passlens.verify.replay.result import Finding, Replay

VerifySegment = Callable[[Program, References], Verification]


def replay_segments(
    program: SegmentedProgram, outputs: Outputs, error_limit: ErrorLimit, verify_segment: VerifySegment
) -> Replay:
    """Returns whether each segment agrees with the reference on the reference's inputs to that segment."""
    references, limit = error_limit.references, error_limit.limit
    theirs, doubt, saw_flips = dict(references.example.inputs), None, False
    for number, segment, answers in segment_references(program, theirs):
        verification = verify_segment(segment, answers)
        message = f"on the reference's inputs to segment {number}, {verification.message}"
        if verification.status is Verdict.FAILED:
            found = verification.divergence
            where = f" (first in the kernel {found.kernel}: {found.message})" if found else ""
            return Replay(Finding.WRONG, message + where, is_certain=True)
        if verification.status is not Verdict.PASSED:
            doubt = doubt or message
        saw_flips |= not all(x.passed and (x.relative_l2 or 0) <= limit for x in verification.outputs)
    if problems(error_limit.check(theirs, references.first)):
        return Replay(message="the reference gives another answer for the chain of segments than for the model")

    ours = run_segments(program, references.example.inputs)
    chained = {name: ours[name] for name in program.output_names}
    # Atomic sums may flip other choices in each run, and a run that cannot be repeated cannot be compared.
    if problems(compare(outputs, chained, limit)) and not problems(
        compare(run_segments(program, references.example.inputs), chained, 0)
    ):
        return Replay(message="the segments, run one by one, give other outputs than the program does")
    if doubt:
        return Replay(message=doubt, saw_flips=saw_flips)
    message = "each segment agrees on the reference's inputs to it"
    return Replay(Finding.RIGHT, message, saw_flips or _choices_differ(ours, theirs))


def segment_references(program: SegmentedProgram, values: Values) -> Iterator[tuple[int, Program, References]]:
    """Yields each compiled segment with its number and references. Adds the reference's results of all to `values`."""
    program.poison()
    for number, segment in enumerate(program.segments, 1):
        inputs = {name: values[name] for name in segment.inputs}
        if isinstance(segment, HostSegment):
            values |= segment.session().run(inputs)
            continue
        assert isinstance(segment.compile, Recompiler)
        specialisation, (model, own) = segment.specialisation(inputs), segment.compile.part.specialisation(inputs)
        types = (segment.binding(inputs) or specialisation).inputs
        references = References(make_example(model, types, own, shapes_of(own)))
        values |= references.first.outputs
        yield number, specialisation, references


def run_segments(program: SegmentedProgram, inputs: Outputs) -> Values:
    """Returns the program's own values between its segments, and its outputs."""
    program.poison()
    values = dict(inputs)
    for segment in program.segments:
        own = {name: values[name] for name in segment.inputs}
        if isinstance(segment, HostSegment):
            values |= segment.session().run(own)
        else:
            values |= segment.specialisation(own).run(segment.unguarded(own))
    return values


def _choices_differ(ours: Values, theirs: Values) -> bool:
    """Returns whether a shape, an integer or a boolean differs."""
    own = arrays_of(ours)
    return any(
        name not in own or own[name].shape != x.shape or not (is_float(x) or np.array_equal(own[name], x))
        for name, x in arrays_of(theirs).items()
    )
