"""The `Program` of a model with several segments: compiled ones, and ones that ONNX Runtime runs on the host."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passlens.errors import Error, InputError
from passlens.ir.types import Array, Shape, TensorType
from passlens.profile.record import Launch, Profile, Segment
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.host_session import HostSession
from passlens.runtime.input_checks import checked_inputs, named_tensors
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import MAX_SPECIALISATIONS, Binding, RangedProgram
from passlens.runtime.ranges import Ranges, Shapes
from passlens.runtime.saved.contents import SegmentContents, SegmentedContents, SizeContents, SpecialisationKey
from passlens.runtime.segment_timing import SegmentRun, time_each, time_whole
from passlens.system.forks import ProcessLock
from passlens.system.resource_errors import explaining_resource_errors

Values = dict[str, Any]


@dataclass
class HostSegment:
    """A segment that ONNX Runtime runs. Its session is opened on first use."""

    record: Segment
    inputs: list[str]
    model: bytes  # ONNX
    threads: int | None = None
    _session: HostSession | None = None

    def session(self) -> HostSession:
        if self._session is None or self._session.is_inherited:
            self._session = HostSession(self.model, self.record, self.threads)
        return self._session

    def contents(self) -> SegmentContents:
        return SegmentContents(self.record, self.inputs, host_model=self.model)

    def close(self) -> None:
        """Drops the session. The next one restarts its random number generators."""
        self._session = None


@dataclass
class CompiledSegment:
    """A segment that Passlens compiles.

    Its padded program, if it has one, takes all the shapes within some bounds. Any other shapes, and each set of guard
    values, get a specialisation. A guard is an input whose value is compiled into the program. A specialisation may
    have segments of its own.
    """

    record: Segment
    inputs: list[str]
    specialisations: dict[SpecialisationKey, Program] = field(default_factory=dict)  # most recently used last
    compile: Callable[[Values], Program] | None = None
    padded: RangedProgram | None = None

    @property
    def programs(self) -> list[Program]:
        return [*filter(None, [self.padded]), *self.specialisations.values()]

    def binding(self, inputs: Values) -> Binding | None:
        """Returns the capacity of the padded program that takes these inputs, if there is one."""
        with contextlib.suppress(InputError):
            return self.padded.binding({name: np.shape(x) for name, x in inputs.items()}) if self.padded else None
        return None

    def key(self, inputs: Values) -> SpecialisationKey:
        shapes = (inputs[name].shape if isinstance(inputs[name], np.ndarray) else () for name in self.inputs)
        guarded = (tuple(map(int, inputs[name].flat)) for name in self.record.guards)
        return SpecialisationKey(tuple(shapes), tuple(guarded))

    def specialisation(self, inputs: Values) -> Program:
        """Returns the program for these inputs, compiling it if needed. It evicts the least recently used."""
        if self.padded and self.binding(inputs):
            return self.padded
        key = self.key(inputs)
        program = self.specialisations.get(key) or self._compiled(inputs)
        others = {other: each for other, each in self.specialisations.items() if other != key}
        # One assignment, so that a child that another thread forks at this moment still has the specialisation.
        self.specialisations = others | {key: program}
        if len(self.specialisations) > MAX_SPECIALISATIONS:
            self.specialisations.pop(next(iter(self.specialisations))).close()
        return program

    def contents(self) -> SegmentContents:
        specialisations = {key: program.contents()[0].contents for key, program in self.specialisations.items()}
        padded = self.padded.contents()[0].contents if self.padded else None
        return SegmentContents(self.record, self.inputs, specialisations=specialisations, padded=padded)

    def unguarded(self, inputs: Values) -> Values:
        """Returns the inputs that a specialisation takes at run time, which are all but the guards."""
        return {name: value for name, value in inputs.items() if name not in self.record.guards}

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for program in self.programs:
                closing.callback(program.close)

    def _compiled(self, inputs: Values) -> Program:
        if self.compile:
            return self.compile(inputs)
        if self.padded and self.record.data_bound and (name := _too_large(inputs, self.padded.ranges.largest)):
            raise InputError(
                f"These inputs give the tensor '{name}' the shape {list(inputs[name].shape)}, which is past the "
                f"program's bound of {self.record.data_bound:,} on sizes from the data. "
                "Give less data, or build the program with a larger --data-bound."
            )
        remedy = f"{self.record.unpadded or ''} Run such inputs before saving it, or use passlens.compile.".lstrip()
        if self.record.needs_bound:
            remedy = f"Build it with --data-bound N, the largest size at {self.record.needs_bound}."
        shapes = (f"{name} {list(np.shape(value))}" for name, value in self.unguarded(inputs).items())
        guarded = (f"{name} = {inputs[name].tolist()}" for name in self.record.guards)
        raise InputError(
            f"The segment of {self.record.title} would have to be compiled for {', '.join([*shapes, *guarded])}, "
            f"which a saved program cannot do. {remedy}"
        )


def _too_large(inputs: Values, largest: Shapes) -> str | None:
    """Returns the name of an input that exceeds its largest shape."""
    return next((name for name, shape in largest.items() if any(map(operator.gt, inputs[name].shape, shape))), None)


@dataclass(frozen=True)
class Coverage:
    """The sizes in its ranges that a segmented program is padded for. It is not saved."""

    regions: Sequence[Mapping[str, Array]]  # the sizes of each dimension, for each capacity; none if it is not padded
    shapes_for: Callable[[Mapping[str, int]], Shapes]


class SegmentedProgram(Program):
    """A `Program` that runs its segments in order, passing values between them on the host.

    `inputs` lists only the numeric tensors. `outputs` has the types that the example inputs gave; other inputs may give
    other shapes. With ranges, `inputs` has the size of the example inputs too.
    """

    def __init__(
        self,
        segments: Sequence[HostSegment | CompiledSegment],
        inputs: Mapping[str, TensorType | None],
        outputs: Mapping[str, TensorType | None],
        profile: Profile,
        ranges: Ranges | None = None,
        coverage: Coverage | None = None,
    ) -> None:
        """A type of None stands for an unknown type, or for a host-only value such as a string or a sequence."""
        tensors_in, tensors_out = ({name: x for name, x in ends.items() if x} for ends in (inputs, outputs))
        super().__init__(tensors_in, tensors_out, profile)
        self.segments, self.input_names, self.output_names = segments, list(inputs), list(outputs)
        self.ranges, self.coverage = ranges, coverage
        self.steps: list[SegmentRun] = []  # what the last inference ran, with nested segments flattened
        self._lock, self._is_closed = ProcessLock(), False

    @property
    def sizes(self) -> list[dict[str, Shape]]:
        return [{name: self.ranges.largest[name] for name in self.inputs}] if self.ranges else super().sizes

    @explaining_resource_errors()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        values, steps = self._checked(inputs), []
        with self._held():
            for segment in self.segments:
                own = {name: values[name] for name in segment.inputs}
                runner: Program | HostSession
                if isinstance(segment, HostSegment):
                    runner = segment.session()
                else:
                    runner, own = segment.specialisation(own), segment.unguarded(own)
                values |= runner.run(own)
                steps += _steps(segment.record, runner, own)
            self.steps = steps
        # An output that is an input must not be the caller's array.
        return {name: _copy(values[name]) if name in self.input_names else values[name] for name in self.output_names}

    @property
    def launches(self) -> list[Launch]:
        """The kernel launches of the last inference."""
        programs = [step.program for step in self.steps if step.program]
        return [launch for program in programs for launch in program.profile.runs[0].launches]

    def time(self, count: int) -> list[float]:
        """Times the last inference on the host's clock, including all transfers.

        Each segment gets the inputs that it had then, so nothing is compiled.
        """
        with self._held():
            return time_whole(self.steps, count)

    def time_segments(self, count: int) -> list[Segment]:
        """Returns the segments of the last inference, each with its median times over `count` samples."""
        with self._held():
            return time_each(self.steps, count)

    def time_launches(self, count: int) -> list[list[float]]:
        with self._held():
            programs = [step.runner for step in self.steps if isinstance(step.runner, Program)]
            return [samples for program in programs for samples in program.time_launches(count)]

    def poison(self) -> None:
        """Fills working memory with NaN, and restarts the host's random numbers to match the reference's."""
        with self._held():
            for segment in self.segments:
                if isinstance(segment, HostSegment):
                    segment.close()
                else:
                    for program in segment.programs:
                        program.poison()

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            self._is_closed, self.steps = True, []
            for segment in self.segments:
                closing.callback(segment.close)

    def contents(self) -> list[SizeContents]:
        if self.ranges and self.coverage and not self.coverage.regions:
            raise self.ranges.cannot_be_saved()
        inputs = {name: self.inputs.get(name) for name in self.input_names}
        outputs = {name: self.outputs.get(name) for name in self.output_names}
        with self._lock:
            segments = [segment.contents() for segment in self.segments]
        return [SizeContents(self.profile.runs[0], SegmentedContents(inputs, outputs, segments, self.ranges))]

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise Error("This program is closed. Compile or load it again.")
            yield

    def _checked(self, given: Mapping[str, Any]) -> Values:
        others = [name for name in self.input_names if name not in self.inputs]
        if not isinstance(given, Mapping):
            return checked_inputs(given, self.inputs)
        if missing := [name for name in others if name not in given]:
            raise InputError(f"The input '{missing[0]}' is missing. It is not a numeric tensor, so it must be given.")
        tensors = named_tensors({name: value for name, value in given.items() if name not in others}, self.inputs)
        types = self.inputs
        if self.ranges:
            types = {name: TensorType(x.dtype, tensors[name].shape) for name, x in self.inputs.items()}
            self.ranges.check({x: types[x].shape if x in types else np.shape(given[x]) for x in self.ranges.inputs})
        return checked_inputs(tensors, types) | {name: given[name] for name in others}


def _steps(record: Segment, runner: Program | HostSession, inputs: Values) -> list[SegmentRun]:
    if isinstance(runner, SegmentedProgram):
        return [dataclasses.replace(step, record=step.record.within(record)) for step in runner.steps]
    assert isinstance(runner, HostSession | CompiledProgram | RangedProgram)
    return [SegmentRun(record, runner, inputs)]


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
