"""Verifies a program of several segments.

Rounding may flip a choice that the host makes, such as which boxes pass a threshold, and all that follows then differs.
So where the whole differs, each compiled segment is held against the reference on the reference's own inputs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from passlens.driver.segmenting import Recompiler
from passlens.measure.compare import verify
from passlens.measure.example import Example, make_example
from passlens.measure.reference import Answer
from passlens.measure.references import References
from passlens.profile.record import OutputCheck, Verdict, Verification
from passlens.runtime.program import Program
from passlens.runtime.segments import HostSegment, SegmentedProgram, Values
from passlens.segments.part import is_numeric, shapes_of

VerifyOne = Callable[[Example, Program, References], Verification]


def verify_segments(
    program: SegmentedProgram, inputs: Values, outputs: Values, answer: Answer, limit: float, verify_one: VerifyOne
) -> Verification:
    whole = verify_values(outputs, answer, limit)
    # A detector that finds nothing agrees with any other that does.
    has_elements = any(not is_numeric(value) or (value.size and np.isfinite(value).any()) for value in outputs.values())
    if whole.status is Verdict.PASSED and has_elements:
        return whole
    values, verdicts = dict(inputs), []
    for number, verdict in _segment_verdicts(program, values, verify_one):
        if verdict.status is Verdict.FAILED:
            return dataclasses.replace(verdict, message=f"in segment {number}, {verdict.message}")
        verdicts.append(verdict)
    joined = verify_values({name: values[name] for name in outputs}, answer, limit)
    if joined.status is Verdict.FAILED or not verdicts:
        return whole
    why = f"run whole, {whole.message}" if whole.message else "on these inputs the outputs hold no number"
    remarks = dict.fromkeys(verdict.message for verdict in verdicts if verdict.message)
    passed = all(verdict.status is Verdict.PASSED for verdict in verdicts)
    return Verification(
        Verdict.PASSED if passed else Verdict.INCONCLUSIVE,
        answer.reference,
        "; ".join(["checked segment by segment on the reference's inputs", why, *remarks]),
        [check for verdict in verdicts for check in verdict.outputs],
    )


def _segment_verdicts(
    program: SegmentedProgram, values: Values, verify_one: VerifyOne
) -> Iterator[tuple[int, Verification]]:
    """Adds the reference's results of each segment to `values`."""
    program.poison()
    for number, segment in enumerate(program.segments, 1):
        inputs = {name: values[name] for name in segment.inputs}
        if isinstance(segment, HostSegment):
            values |= segment.session().run(inputs)
            continue
        assert isinstance(segment.compile, Recompiler)
        variant, (model, own) = segment.variant(inputs), segment.compile.part.variant(inputs)
        references = References(example := make_example(model, variant.inputs, own, shapes_of(own)))
        values |= references.first.outputs
        yield number, verify_one(example, variant, references)


def verify_values(outputs: Values, answer: Answer, limit: float) -> Verification:
    """Strings, sequences and maps are held against the reference's piece by piece."""
    ours, theirs = dict(_pieces(outputs)), dict(_pieces(answer.outputs))
    numbers = {name: x for name, x in ours.items() if is_numeric(x) and is_numeric(theirs.get(name))}
    verification = verify(numbers, {name: theirs[name] for name in numbers}, limit, answer.reference)
    for name in (name for name in ours | theirs if name not in numbers):
        is_equal = name in ours and name in theirs and np.array_equal(ours[name], theirs[name])
        verification.outputs.append(OutputCheck(name, is_equal, None, None, limit, None if is_equal else "differs"))
        if not is_equal:
            verification.status = Verdict.FAILED
            verification.message = "; ".join(filter(None, [verification.message, f"'{name}' differs"]))
    return verification


def _pieces(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, list):
            yield from _pieces({f"{name}[{number}]": item for number, item in enumerate(value)})
        elif isinstance(value, dict):
            yield f"{name} keys", np.array(list(value))
            yield name, np.array(list(value.values()))
        else:
            yield name, np.asarray(value)
