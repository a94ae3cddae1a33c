"""Chooses the sizes at which a program for ranges is verified, makes inputs for them, and joins their verdicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.frontend.model_file import ModelSource
from passlens.inputs.given import Typed
from passlens.ir.types import Array, TensorType
from passlens.profile.record import SizeResult, Verdict, Verification
from passlens.profile.text.ranges import first_sizes_text
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram
from passlens.runtime.ranges import Shapes
from passlens.runtime.segments import SegmentedProgram
from passlens.verify.example import Example, make_example

Region = Mapping[str, Array]  # the sizes that each dimension has in one capacity, in ascending order


def regions_of(program: object) -> Sequence[Region]:
    """Returns the sizes of each of a program's capacities. A program that is not padded for ranges has none."""
    if isinstance(program, SegmentedProgram):
        return program.coverage.regions if program.coverage else []
    return [capacity.dimensions for capacity, _ in program.padded] if isinstance(program, RangedProgram) else []


def capacity_for(regions: Sequence[Region], sizes: Mapping[str, int]) -> dict[str, int] | None:
    """Returns the largest sizes of the capacity that holds these, if there is one."""
    holding = (region for region in regions if all(sizes[name] in own for name, own in region.items()))
    return next((_at(region, -1) for region in holding), None)


def _at(region: Region, position: int) -> dict[str, int]:
    return {name: int(sizes[position]) for name, sizes in region.items()}


def sizes_to_check(regions: Sequence[Region]) -> list[dict[str, int]]:
    """Returns sizes that reach every capacity.

    The dimension with the most capacities takes its least size, and the middle and the end of each capacity. It does
    so once with the other dimensions at their least, and once with them at their largest.
    """
    if not regions:
        return []
    names = list(regions[0])
    lists = {name: [region[name] for region in regions] for name in names}
    varied = max(names, key=lambda name: (len({sizes[-1] for sizes in lists[name]}), max(map(len, lists[name]))))
    least = {name: min(int(sizes[0]) for sizes in lists[name]) for name in names}
    largest = {name: max(int(sizes[-1]) for sizes in lists[name]) for name in names}
    along = {least[varied], *(int(sizes[at]) for sizes in lists[varied] for at in (len(sizes) // 2, -1))}
    grid = [ends | {varied: size} for ends in (least, largest) for size in sorted(along)]
    chosen = [sizes for sizes in grid if capacity_for(regions, sizes)]
    chosen += [_at(each, -1) for each in regions if not any(capacity_for([each], sizes) for sizes in chosen)]
    return list({frozenset(sizes.items()): sizes for sizes in chosen}.values())


def example_at(
    source: ModelSource, program: Program, sizes: Mapping[str, int], given: Mapping[str, Any] | None = None
) -> Example:
    """Builds an example at these sizes. It keeps each given input that fits, and generates the rest."""
    shapes = _shapes_at(program, sizes)
    types = {name: TensorType(tensor.dtype, shapes[name]) for name, tensor in program.inputs.items()}

    def fits(name: str, value: Any) -> bool:
        if name not in types:  # a string, or a sequence
            return name not in shapes or np.shape(value) == shapes[name]
        is_one_number = isinstance(value, Typed) and np.size(value.numbers) == 1
        return is_one_number or types[name] == program.inputs[name]

    return make_example(source, types, {name: x for name, x in (given or {}).items() if fits(name, x)}, shapes)


def _shapes_at(program: Program, sizes: Mapping[str, int]) -> Shapes:
    if isinstance(program, SegmentedProgram) and program.coverage:
        return program.coverage.shapes_for(sizes)
    assert isinstance(program, RangedProgram)
    binding = program.binding_at(sizes)
    assert binding, sizes
    return {name: tensor.shape for name, tensor in binding.inputs.items()}


def joined(verification: Verification, others: Sequence[SizeResult]) -> Verification:
    """Returns the verdict on a program for ranges. A failure at any size fails it, and a doubt is mentioned."""
    if verification.status is Verdict.FAILED:
        return verification
    if failed := next((each for each in others if each.verification.status is Verdict.FAILED), None):
        message = f"at {first_sizes_text(failed.sizes)}, {failed.verification.message}"
        return dataclasses.replace(failed.verification, message=message)
    doubtful = [each.sizes for each in others if each.verification.status is not Verdict.PASSED]
    if verification.status is Verdict.PASSED and doubtful:
        doubt = f"{len(doubtful)} of {len(others)} sizes were not confirmed, such as {first_sizes_text(doubtful[0])}"
        return dataclasses.replace(verification, message="; ".join(filter(None, [verification.message, doubt])))
    return verification
