"""The `Program` of a model that is compiled at several sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from passlens.errors import InputError
from passlens.profile.record import Profile
from passlens.runtime.input_checks import describe_shapes, named_tensors
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import RangedProgram
from passlens.runtime.ranges import Ranges
from passlens.runtime.saved.contents import SizeContents
from passlens.runtime.segments import SegmentedProgram
from passlens.system.forks import ProcessLock

Shapes = dict[str, tuple[int, ...]]


class MultiSizeProgram(Program):
    """Runs whichever of its programs fits the inputs' shapes. `inputs` and `outputs` are the first one's."""

    def __init__(self, programs: Sequence[Program], other_inputs: Collection[str] = ()) -> None:
        """`other_inputs` names the inputs that are not numeric tensors. They are passed on unchanged."""
        runs = [run for program in programs for run in program.profile.runs]
        super().__init__(programs[0].inputs, programs[0].outputs, Profile(runs))
        self._programs, self._latest = programs, programs[0]
        self._other_inputs = other_inputs
        self._sizes = [shapes for program in programs for shapes in program.sizes]
        self._lock = ProcessLock()  # the programs share their weights, so none may close while another runs

    @property
    def sizes(self) -> list[Shapes]:
        return list(map(dict, self._sizes))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        others = {}
        if self._other_inputs and isinstance(inputs, Mapping):
            others = {name: value for name, value in inputs.items() if name in self._other_inputs}
            inputs = {name: value for name, value in inputs.items() if name not in others}
        tensors = named_tensors(inputs, self.inputs)
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        if (program := next((each for each in self._programs if _takes(each, shapes)), None)) is None:
            raise InputError(
                f"The program has no size for {describe_shapes(shapes)}. "
                f"It has: {'; '.join(map(_described, self._programs))}. "
                "Pad the inputs to one of those, or build it with this size too."
            )
        with self._lock:
            self._latest = program
            return self._latest.run(tensors | others)

    def time(self, count: int) -> list[float]:
        with self._lock:
            return self._latest.time(count)

    def time_launches(self, count: int) -> list[list[float]]:
        with self._lock:
            return self._latest.time_launches(count)

    def poison(self) -> None:
        with self._lock:
            for program in self._programs:
                program.poison()

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            for program in self._programs:
                closing.callback(program.close)

    def contents(self) -> list[SizeContents]:
        return [size for program in self._programs for size in program.contents()]


def _ranges_of(program: Program) -> Ranges | None:
    return program.ranges if isinstance(program, RangedProgram | SegmentedProgram) else None


def _takes(program: Program, shapes: Shapes) -> bool:
    if (ranges := _ranges_of(program)) is None:
        return shapes in program.sizes
    try:
        replace(ranges, inputs={name: ranges.inputs[name] for name in shapes}).check(shapes)
    except InputError:
        return False
    return True


def _described(program: Program) -> str:
    if ranges := _ranges_of(program):
        return ", ".join(f"{name} {ranges.signature(name)}" for name in program.inputs)
    return describe_shapes(program.sizes[0])
