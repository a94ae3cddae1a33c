"""Makes the examples on which a padded segment is verified at other sizes from the data.

No input of the model can be chosen to give such a size, so the segment runs alone. Its inputs are those of a real
inference, cut short or repeated. Random ones would not do: a vocoder is ill-conditioned on them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from passlens.driver.segmenting import Recompiler
from passlens.frontend.model_file import ModelFile
from passlens.ir.types import Array, Shape
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import Binding, RangedProgram
from passlens.runtime.segments import CompiledSegment, SegmentedProgram
from passlens.verify.example import Example, make_example
from passlens.verify.sizes import regions_of


class SegmentExample(NamedTuple):
    example: Example
    program: RangedProgram
    sizes: dict[str, int]


def segment_examples(program: SegmentedProgram) -> Iterator[SegmentExample]:
    """Yields examples for the padded segments of the program's last inference."""
    models, given = dict(_padded_models(program)), program.ranges.limits if program.ranges else ()
    for step in program.steps:
        if isinstance(padded := step.runner, RangedProgram) and step.record.shapes_from_data:
            ran = padded.binding({name: np.shape(x) for name, x in step.inputs.items()})
            assert ran
            for sizes in _sizes_to_check(padded, ran, given):
                binding = padded.binding_at(sizes)
                assert binding
                if not any(output.size for output in binding.outputs.values()):
                    continue  # there would be nothing to compare
                real = {name: _resized(x, binding.inputs[name].shape) for name, x in step.inputs.items() if np.size(x)}
                yield SegmentExample(make_example(models[padded], binding.inputs, real), padded, sizes)


def _padded_models(program: Program) -> Iterator[tuple[RangedProgram, ModelFile]]:
    for segment in program.segments if isinstance(program, SegmentedProgram) else ():
        if isinstance(segment, CompiledSegment) and isinstance(segment.compile, Recompiler):
            if segment.padded:
                yield segment.padded, segment.compile.part.model
            for each in segment.specialisations.values():
                yield from _padded_models(each)


def _sizes_to_check(padded: RangedProgram, ran: Binding, given: Collection[str]) -> list[dict[str, int]]:
    """Returns the least sizes, and seeded random ones in each capacity, which differ from expert to expert.

    The dimensions that the user gave keep their sizes, since the inputs may hold indices into them.
    """
    places = zip(ran.capacity.dimensions.items(), ran.point, strict=True)
    kept = {name: int(sizes[at]) for (name, sizes), at in places if name in given}
    regions = [x for x in reversed(regions_of(padded)) if all(size in x[name] for name, size in kept.items())]
    random = np.random.default_rng(0)
    chosen: list[Mapping[str, int]] = [{name: int(sizes[0]) for name, sizes in regions[0].items()}]
    chosen += [{name: int(random.choice(sizes)) for name, sizes in region.items()} for region in regions]
    return [dict(items) for items in dict.fromkeys(tuple({**sizes, **kept}.items()) for sizes in chosen)]


def _resized(array: Array, shape: Shape) -> Array:
    """Cuts or repeats an array along each axis."""
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="wrap")
    return array
