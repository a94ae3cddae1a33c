"""Chooses the sizes at which a program for ranges is verified, makes inputs for them, and joins their verdicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.frontend.model_file import ModelSource
from passlens.inputs.given import Typed
from passlens.profile.record import SizeResult, Verdict, Verification
from passlens.profile.text.ranges import sizes_text
from passlens.runtime.ranged_program import RangedProgram
from passlens.verify.example import Example, make_example


def sizes_to_check(program: RangedProgram) -> list[dict[str, int]]:
    """Returns sizes that reach every padded program.

    The dimension with the most capacities takes its least size, and the middle and the end of each capacity. It does
    so once with the other dimensions at their least, and once with them at their largest.
    """
    capacities = [capacity for capacity, _ in program.padded]
    if not capacities:
        return []
    names = list(capacities[0].dimensions)
    lists = {name: [capacity.dimensions[name] for capacity in capacities] for name in names}
    varied = max(names, key=lambda name: (len({sizes[-1] for sizes in lists[name]}), max(map(len, lists[name]))))
    least = {name: min(int(sizes[0]) for sizes in lists[name]) for name in names}
    largest = {name: max(int(sizes[-1]) for sizes in lists[name]) for name in names}
    along = {least[varied], *(int(sizes[at]) for sizes in lists[varied] for at in (len(sizes) // 2, -1))}
    grid = [ends | {varied: size} for ends in (least, largest) for size in sorted(along)]
    chosen = [sizes for sizes in grid if program.binding_at(sizes)]
    chosen += [each.largest for each in capacities if not any(each.point_at(sizes) is not None for sizes in chosen)]
    return list({tuple(sizes.values()): sizes for sizes in chosen}.values())


def example_at(
    source: ModelSource, program: RangedProgram, sizes: Mapping[str, int], given: Mapping[str, Any] | None = None
) -> Example:
    """Builds an example at these sizes. It keeps each given input that fits, and generates the rest."""
    binding = program.binding_at(sizes)
    assert binding, sizes

    def fits(name: str, value: Any) -> bool:
        is_one_number = isinstance(value, Typed) and np.size(value.numbers) == 1
        return is_one_number or binding.inputs[name] == program.inputs[name]

    return make_example(source, binding.inputs, {name: x for name, x in (given or {}).items() if fits(name, x)})


def joined(verification: Verification, others: Sequence[SizeResult]) -> Verification:
    """Returns the verdict on a program for ranges. A failure at any size fails it, and a doubt is mentioned."""
    if verification.status is Verdict.FAILED:
        return verification
    if failed := next((each for each in others if each.verification.status is Verdict.FAILED), None):
        message = f"at {sizes_text(failed.sizes)}, {failed.verification.message}"
        return dataclasses.replace(failed.verification, message=message)
    doubtful = [each.sizes for each in others if each.verification.status is not Verdict.PASSED]
    if verification.status is Verdict.PASSED and doubtful:
        doubt = f"{len(doubtful)} of {len(others)} sizes were not confirmed, such as {sizes_text(doubtful[0])}"
        return dataclasses.replace(verification, message="; ".join(filter(None, [verification.message, doubt])))
    return verification
