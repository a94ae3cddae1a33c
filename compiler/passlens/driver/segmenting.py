"""Compiles a model that needs several segments.

A segment whose shapes vary is padded for all of them if it can be. Any other is compiled for the shapes that the
earlier ones produce on the example inputs.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from passlens.driver import steps
from passlens.driver.ranges import build_capacities, counted_at
from passlens.frontend.dims import GivenSizes
from passlens.frontend.model_file import ModelFile
from passlens.inputs.example import example_inputs, input_types
from passlens.ir.types import DType, Shape, ShapeError, TensorType
from passlens.options import Options
from passlens.profile.events import ProblemFound, RunUpdated
from passlens.profile.record import SEGMENT_LANE, Engine, Launch, Problem, Segment, Stage
from passlens.profile.recorder import Recorder
from passlens.runtime.program import Program
from passlens.runtime.ranged_program import Binding, RangedProgram, bind
from passlens.runtime.segments import CompiledSegment, Coverage, HostSegment, SegmentedProgram, Values
from passlens.runtime.targets import Target
from passlens.segments import operators
from passlens.segments.admission import whole_graph
from passlens.segments.model_padding import ModelPadding
from passlens.segments.part import Part, shapes_of
from passlens.segments.part_padding import PartPadding
from passlens.segments.planner import plan_segments
from passlens.tuning.plan import check_pins

CompileModel = Callable[..., Program]  # `compile_model`, which calls this module


@dataclass(frozen=True)
class Recompiler:
    """Compiles a segment for new shapes or guard values at run time, with a separate profile."""

    part: Part
    options: Options
    compile_model: CompileModel

    def __call__(self, inputs: Values) -> Program:
        model, own = self.part.specialisation(inputs)
        options = steps.for_other_shapes(self.options, shapes_of(own))
        return self.compile_model(model, options, Recorder(options), example=own)


class Segmenter:
    """Plans and compiles the segments of a model, and merges their records into one run."""

    def __init__(
        self,
        target: Target,
        options: Options,
        services: steps.Services,
        recorder: Recorder,
        compile_model: CompileModel,
    ) -> None:
        self._target, self._options, self._services = target, options, services
        self._recorder, self._compile_model = recorder, compile_model
        self._launches: list[Launch] = []
        self._problems: dict[str, list[Problem]] = collections.defaultdict(list)
        self._arena_bytes = self._weight_bytes = 0

    def compile(self, model: ModelFile, sizes: GivenSizes, given: Values) -> Program:
        with self._recorder.span("plan_segments", Stage.LOAD):
            padding = ModelPadding(model, sizes, self._options.data_bound)
        self._recorder.emit(RunUpdated(shapes={name: list(shape) for name, shape in padding.shapes.items()}))
        program, records = self._segmented(model, padding, given, 1.0)
        check_pins(self._problems, self._options)
        for alike in self._problems.values():
            self._recorder.emit(ProblemFound(_merged(alike)))
        self._recorder.emit(RunUpdated(arena_bytes=self._arena_bytes, weight_bytes=self._weight_bytes))
        self._recorder.emit(RunUpdated(launches=self._launches, segments=records, ranges=padding.record()))
        return program

    def _segmented(
        self, model: ModelFile, padding: ModelPadding, given: Values, share: float
    ) -> tuple[Program, list[Segment]]:
        """Returns the segmented program and its segments' records. `share` is its part of the tuning budget."""
        recorder, shapes = self._recorder, padding.shapes
        segments: dict[Part, CompiledSegment] = {}
        inner: dict[Part, list[Segment]] = {}
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as planning:

            def compute(part: Part, inputs: Values) -> Values:
                if part.record.engine is Engine.PASSLENS:
                    padded = padding.pad(part)
                    planning.close()
                    segments[part] = segment = self._compiled_segment(part)
                    undo.callback(segment.close)
                    inner[part] = self._build(part, segment, padded, inputs, share * _share(part, model))
                    planning.enter_context(recorder.span("plan_segments", Stage.LOAD))
                    program = segment.specialisation(inputs)
                    if part.is_last:
                        return _placeholders(part, program)
                    if not self._target.compile_only:
                        return program.run(segment.unguarded(inputs))
                return part.on_the_host(self._options.threads).session().run(inputs)

            planning.enter_context(recorder.span("plan_segments", Stage.LOAD))
            is_real = all(value.name in given for value in model.inputs)
            plan = plan_segments(model, example_inputs(model, shapes, given), compute, is_real, padding.varying_inputs)
            if plan.failure:
                recorder.warn(f"A part of the model is compiled only when it first runs. {plan.failure}")
                padding.give_up(plan.failure)
            listed = [segments.get(part) or self._unplanned_segment(part) for part in plan.parts]
            inputs = input_types(model, shapes)
            outputs = {value.name: _type_of(plan.example.get(value.name)) for value in model.proto.graph.output}
            undo.pop_all()
        records = [each for part in plan.parts for each in inner.get(part) or [part.record]]
        coverage = Coverage(padding.regions(), padding.sizes.shapes_for)
        return SegmentedProgram(listed, inputs, outputs, recorder.profile, padding.ranges(), coverage), records

    def _compiled_segment(self, part: Part) -> CompiledSegment:
        return CompiledSegment(part.record, part.inputs, compile=Recompiler(part, self._options, self._compile_model))

    def _unplanned_segment(self, part: Part) -> HostSegment | CompiledSegment:
        if part.record.engine is Engine.PASSLENS:
            return self._compiled_segment(part)
        return part.on_the_host(self._options.threads)

    def _build(
        self, part: Part, segment: CompiledSegment, padding: PartPadding, inputs: Values, share: float
    ) -> list[Segment]:
        """Gives a segment its programs, among them one for the example. Returns the records of any nested segments."""
        if padding.padded:
            with self._span(part):
                segment.padded = self._padded(padding, shapes_of(inputs), share)
            if segment.binding(inputs):
                return []
            if part.record.data_bound:
                self._recorder.warn(
                    f"The example inputs need a size past the bound of {part.record.data_bound:,}, so the figures are "
                    "those of a program that was compiled just for them. Give a larger --data-bound, or other inputs."
                )
        specialisation, own = part.specialisation(inputs)
        segment.specialisations[segment.key(inputs)], records = self._specialisation(part, specialisation, own, share)
        return records

    def _padded(self, padding: PartPadding, shapes: Mapping[str, Shape], share: float) -> RangedProgram:
        assert padding.ranges
        padded, built = [], build_capacities(padding.padded, *self._setting, share)
        with contextlib.ExitStack() as undo:
            for capacity, program in built:
                padded.append((capacity, undo.enter_context(program)))
                if binding := bind(padded[-1:], shapes):
                    self._note(counted_at(binding, self._built_problems()))
                else:
                    self._note((dataclasses.replace(x, uses=0) for x in self._built_problems()), is_run=False)
            undo.pop_all()
        self._arena_bytes += max(program.linked.arena_bytes for _, program in padded)
        self._weight_bytes += sum(x.size for x in {x for _, program in padded for x in program.linked.weights})
        first = bind(padded, shapes) or Binding.at(*padded[0], padded[0][0].last_point)
        return RangedProgram(padding.ranges, padded, first, self._recorder.profile)

    def _specialisation(
        self, part: Part, model: ModelFile, inputs: Values, share: float
    ) -> tuple[Program, list[Segment]]:
        """Compiles a part for the example inputs. Returns the program, and the records of any nested segments."""
        recorder = self._recorder
        with recorder.span("import_onnx", Stage.LOAD, nodes_before=len(model.proto.graph.node)) as span:
            graph = whole_graph(model, shapes_of(inputs), value_shapes=recorder.value_shapes)
            span.nodes_after = len(graph.nodes) if graph else None
        if graph is None:
            padding = ModelPadding.at(model, shapes_of(inputs), self._options.data_bound)
            program, records = self._segmented(model, padding, inputs, share)
            return program, [record.within(part.record) for record in records]
        with self._span(part):
            graph = steps.optimise(graph, self._target, self._options, recorder)
            program = steps.build_part(graph, *self._setting, share)
        self._arena_bytes += recorder.run.arena_bytes or 0
        self._weight_bytes += recorder.run.weight_bytes or 0
        self._note(self._built_problems())
        return program, []

    @property
    def _setting(self) -> tuple[Target, Options, steps.Services, Recorder]:
        return self._target, self._options, self._services, self._recorder

    def _span(self, part: Part) -> contextlib.AbstractContextManager[object]:
        name = "segment_for_shapes_from_data" if part.record.shapes_from_data else "segment"
        return self._recorder.span(name, Stage.BACK_END, SEGMENT_LANE)

    def _built_problems(self) -> list[Problem]:
        """Returns the problems of the program that was just built."""
        used = {launch.problem for launch in self._recorder.run.launches}
        return [problem for problem in self._recorder.run.problems if problem.id in used]

    def _note(self, problems: Iterable[Problem], is_run: bool = True) -> None:
        """Keeps the problems of the program that was just built, and its launches if the example runs it."""
        self._launches += self._recorder.run.launches if is_run else []
        for problem in problems:
            self._problems[problem.id].append(problem)


def _merged(alike: Sequence[Problem]) -> Problem:
    """Joins the records of a kernel that several segments have. Their lengths may differ, so counts are averaged."""
    if not (used := [problem for problem in alike if problem.uses]):
        return alike[-1]
    uses = sum(problem.uses for problem in used)
    return dataclasses.replace(
        alike[-1],
        uses=uses,
        onnx_nodes=[name for problem in used for name in problem.onnx_nodes],
        flops=sum((problem.flops or 0) * problem.uses for problem in used) // uses,
        bytes=sum((problem.bytes or 0) * problem.uses for problem in used) // uses,
    )


def _share(part: Part, whole: ModelFile) -> float:
    """Returns a part's share of the model's heavy nodes."""
    own, every = (sum(operators.is_heavy(x, whole) for x in model.proto.graph.node) for model in (part.model, whole))
    return min(own / max(every, 1), 1.0)


def _placeholders(part: Part, program: Program) -> Values:
    """Returns placeholders for the last part's results. Only their types are needed, so it need not run."""
    types = program.outputs
    return {
        name: np.broadcast_to(np.zeros((), types[name].dtype.numpy), types[name].shape) if name in types else None
        for name in part.outputs
    }


def _type_of(value: object) -> TensorType | None:
    try:
        return TensorType(DType.of(value.dtype), value.shape) if isinstance(value, np.ndarray) else None
    except ShapeError:
        return None
