"""The `Program` of a model that is compiled for ranges of sizes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from passlens.errors import Error, InputError
from passlens.ir.types import Array, Shape, TensorType
from passlens.profile.record import Profile
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.input_checks import checked_tensors, describe_shapes, named_tensors
from passlens.runtime.program import Program
from passlens.runtime.ranges import Capacity, Point, Ranges, Shapes, shapes_at
from passlens.runtime.saved.contents import RangedContents, SizeContents
from passlens.system.forks import ProcessLock
from passlens.system.resource_errors import explaining_resource_errors

MAX_SPECIALISATIONS = 8  # of one model or segment; each has its own copy of the weights on the device
_REMEMBERED_SIZES = 4096

PaddedPrograms = Sequence[tuple[Capacity, CompiledProgram]]
CompileExactly = Callable[[Shapes, Mapping[str, Any]], Program]  # takes the shapes, and inputs that have them


class Binding(Struct, frozen=True, eq=False):
    """A padded program, with the types and lengths that it has at one size."""

    capacity: Capacity
    program: CompiledProgram
    point: Point
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    lengths: dict[str, Array]  # the input of lengths, if the program has one

    @classmethod
    def at(cls, capacity: Capacity, program: CompiledProgram, point: Point) -> Binding:
        inputs, outputs = (
            {name: TensorType(ports[name].dtype, shape) for name, shape in shapes_at(formulas, point).items()}
            for formulas, ports in ((capacity.inputs, program.inputs), (capacity.outputs, program.outputs))
        )
        lengths = np.array([formula.at(point) for formula in capacity.lengths], np.int64)
        return cls(capacity, program, point, inputs, outputs, {capacity.lengths_input: lengths} if lengths.size else {})


def bind(padded: PaddedPrograms, shapes: Shapes) -> Binding | None:
    """Finds the padded program that takes inputs of these shapes, if there is one."""
    points = ((capacity, program, capacity.point_of(shapes)) for capacity, program in padded)
    return next((Binding.at(capacity, program, at) for capacity, program, at in points if at is not None), None)


class RangedProgram(Program):
    """A `Program` that takes every size in some ranges. Its padded programs share their weights and one arena.

    `inputs` and `outputs` have the largest size, or that of the example inputs. A size with no padded program is
    compiled when it is first run, unless the program was loaded from a file.
    """

    def __init__(
        self,
        ranges: Ranges,
        padded: PaddedPrograms,
        first: Binding | Program,
        profile: Profile,
        compile_exactly: CompileExactly | None = None,
    ) -> None:
        """`first` is the size that gives `inputs` and `outputs`. It is a program for that size if nothing is padded."""
        super().__init__(first.inputs, first.outputs, profile)
        self.ranges, self.padded, self._compile_exactly = ranges, padded, compile_exactly
        self._latest: Program = first.program if isinstance(first, Binding) else first
        self._uploaded: Binding | None = None  # the size whose lengths are in the arena
        self._exact: dict[tuple[Shape, ...], Program] = {}  # most recently used last
        self.unpadded = None if isinstance(first, Binding) else first
        if self.unpadded:
            self._exact[tuple(x.shape for x in first.inputs.values())] = self.unpadded
        self._binding_for = functools.lru_cache(_REMEMBERED_SIZES)(functools.partial(_checked_binding, ranges, padded))
        self._lock, self._is_closed = ProcessLock(), False

    @property
    def sizes(self) -> list[dict[str, Shape]]:
        """The input shapes at each capacity. `run` also accepts every smaller size in the ranges."""
        return [shapes_at(capacity.inputs, capacity.last_point) for capacity, _ in self.padded] or super().sizes

    def binding(self, shapes: Shapes) -> Binding | None:
        """Returns the padded program for these shapes, if any. Raises InputError if they are outside the ranges."""
        return self._binding_for(tuple(shapes[name] for name in self.ranges.inputs))

    def binding_at(self, sizes: Mapping[str, int]) -> Binding | None:
        """Returns the padded program for these sizes of the dimensions, if any."""
        points = ((capacity, program, capacity.point_at(sizes)) for capacity, program in self.padded)
        return next((Binding.at(capacity, program, at) for capacity, program, at in points if at is not None), None)

    @explaining_resource_errors()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        tensors = named_tensors(inputs, self.inputs)
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        binding = self.binding(shapes)
        with self._held():
            if binding is None:
                return self._switch_to(self._exact_program(shapes, tensors)).run(tensors)
            tensors = checked_tensors(tensors, binding.inputs)
            self._switch_to(binding.program)
            # Uploading the lengths waits for the GPU, so it is left out while the size stays the same.
            lengths, self._uploaded = {} if binding is self._uploaded else binding.lengths, None
            results = binding.program.run_checked(tensors | lengths, binding.outputs)
            self._uploaded = binding
        return results

    def time(self, count: int) -> list[float]:
        with self._held():
            return self._last_run().time(count)

    def time_launches(self, count: int) -> list[list[float]]:
        with self._held():
            return self._last_run().time_launches(count)

    def poison(self) -> None:
        with self._held():
            self._uploaded = None
            for program in self._programs():
                program.poison()

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            self._is_closed = True
            for program in self._programs():
                closing.callback(program.close)

    def contents(self) -> list[SizeContents]:
        if self.unpadded:
            raise self.ranges.cannot_be_saved()
        parts = [(capacity, program.linked_contents()) for capacity, program in self.padded]
        return [SizeContents(self.profile.runs[0], RangedContents(self.ranges, self.inputs, self.outputs, parts))]

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise Error("This program is closed. Compile or load it again.")
            yield

    def _programs(self) -> list[Program]:
        """Returns all the programs, starting with the one whose inference may still be running."""
        return list(dict.fromkeys([self._latest, *(program for _, program in self.padded), *self._exact.values()]))

    def _last_run(self) -> Program:
        if self._uploaded is None and self._latest not in self._exact.values():
            raise Error("A program with ranges has no size to time yet. Run it first.")
        return self._latest

    def _switch_to(self, program: Program) -> Program:
        """Makes a program the latest, once the one before it has finished with the arena that they share."""
        if program is not self._latest and isinstance(self._latest, CompiledProgram):
            self._latest.wait()
        self._latest = program
        return program

    def _exact_program(self, shapes: Shapes, inputs: Mapping[str, Any]) -> Program:
        """Returns the program for exactly these shapes, compiling it if needed. It evicts the least recently used."""
        if self._compile_exactly is None:
            raise InputError(
                f"The program cannot run {describe_shapes(shapes)}. "
                f"{self.ranges.unpadded or 'The sizes of its inputs do not fit each other.'}"
            )
        key = tuple(shapes[name] for name in self.inputs)
        self._exact[key] = program = self._exact.pop(key, None) or self._compile_exactly(shapes, inputs)
        if len(self._exact) > MAX_SPECIALISATIONS:
            self._exact.pop(next(iter(self._exact))).close()
        return program


def _checked_binding(ranges: Ranges, padded: PaddedPrograms, listed: tuple[Shape, ...]) -> Binding | None:
    shapes = dict(zip(ranges.inputs, listed, strict=True))
    ranges.check(shapes)
    return bind(padded, shapes)
