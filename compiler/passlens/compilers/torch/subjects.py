"""Gives a run of torch.compile its inputs, its layers and its reference: from the ONNX export, or else from PyTorch."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from passlens.compilers import preparation
from passlens.compilers.torch.layers import Matches, Node, match_nodes, own_graph
from passlens.frontend.dims import bind_dims
from passlens.frontend.element_types import element_type
from passlens.inputs.given import as_arrays, given_inputs
from passlens.inputs.summary import summarise_inputs, without_file_data
from passlens.ir.types import Array, DType, TensorType
from passlens.measure.assess import assess, time_model
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.events import RunUpdated
from passlens.profile.record import MEASURE_LANE, ModelInfo, Stage, TensorInfo, Verdict, Verification
from passlens.profile.record.setting import Dimension
from passlens.profile.recorder import Recorder
from passlens.pytorch.source import TorchSource
from passlens.runtime.input_checks import checked_inputs
from passlens.verify.compare import compare, default_limit, problems
from passlens.verify.example import make_example

if TYPE_CHECKING:
    from passlens.compilers.torch.program import TorchProgram

UNCOMPILED = "uncompiled PyTorch"
_DOES_NOT_REPEAT = "PyTorch's own result changes between calls, as in training mode or with state"


class Subject(Protocol):
    """What a run needs to know of a model."""

    inputs: Mapping[str, Array]  # in the order in which the module takes them
    outputs: Mapping[str, Any]  # their NumPy types

    def assess(self, program: TorchProgram) -> None:
        """Times and verifies the compiled model."""

    def layers(self, frames: Mapping[str, Sequence[Node]]) -> Matches:
        """Returns the nodes of the run's graph that each of Dynamo's nodes stands for."""


class Exported:
    """A model with an ONNX export. It gets the same inputs, layers and verification as with any other compiler."""

    def __init__(self, path: str, options: Options, checks: Checks, recorder: Recorder) -> None:
        self._options, self._checks, self._recorder = options, checks, recorder
        self._prepared = prepared = preparation.prepare(path, options, checks, recorder)
        model = prepared.model
        dtypes = {
            value.name: element_type(value.type.tensor_type.elem_type, f"The tensor '{value.name}'")
            for value in (*model.inputs, *model.proto.graph.output)
        }
        types = {value.name: TensorType(dtypes[value.name], prepared.shapes[value.name]) for value in model.inputs}
        example = make_example(model, types, prepared.given, recorder.run.shapes)
        self.inputs: Mapping[str, Array] = {name: example.inputs[name] for name in types}
        self.outputs: Mapping[str, Any] = {value.name: dtypes[value.name].numpy for value in model.proto.graph.output}

    def assess(self, program: TorchProgram) -> None:
        model, checks = self._prepared.model, dataclasses.replace(self._checks, time_reference=False)
        model.check_paths()
        assess(model, program, self._options, checks, self._prepared.given, self._recorder)

    def layers(self, frames: Mapping[str, Sequence[Node]]) -> Matches:
        assert self._recorder.run.graph
        return match_nodes(frames, self._recorder.run.graph)


class Unexported:
    """A model that cannot be exported, as is usual with a graph break. Its reference is its own uncompiled result."""

    def __init__(
        self, source: TorchSource, program: TorchProgram, options: Options, checks: Checks, recorder: Recorder
    ) -> None:
        self._options, self._checks, self._recorder = options, checks, recorder
        signature = program.signature()
        defaults = {name: Dimension(size) for name, size in signature["sizes"].items()}
        declared = [TensorInfo(**each, dimensions=defaults) for each in signature["inputs"]]
        given = given_inputs(checks.inputs_file, checks.input_values)
        shapes = bind_dims(declared, options.with_shapes_of(given).input_dims, options.dim_params)
        types = {each.name: TensorType(DType(each.dtype), shapes[each.name]) for each in declared}
        made = {name: x.astype(types[name].dtype.numpy) for name, x in program.example(shapes).items()}
        checked = checked_inputs(made | as_arrays(given, declared, shapes), types)
        self.inputs: Mapping[str, Array] = {name: checked[name] for name in types}
        recorder.emit(
            RunUpdated(
                started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
                model=ModelInfo(source.name, str(source), inputs=declared),
                shapes={name: list(sizes) for name, sizes in shapes.items()},
                inputs=without_file_data(summarise_inputs(self.inputs, given)),
            )
        )
        self._expected, self._repeated = (
            dict(zip(signature["outputs"], program.reference(self.inputs), strict=True)) for _ in range(2)
        )
        self._dtypes = [each.dtype for each in types.values()]
        self.outputs: Mapping[str, Any] = {name: x.dtype for name, x in self._expected.items()}

    def assess(self, program: TorchProgram) -> None:
        with self._recorder.span("verify", Stage.MEASURE, MEASURE_LANE):
            limit = self._checks.tolerance or default_limit(self._options.precision, self._dtypes)
            checks = compare(program.run(self.inputs), self._expected, limit)
        difference = problems(checks)
        verdict = Verification(Verdict.FAILED if difference else Verdict.PASSED, UNCOMPILED, difference or None, checks)
        if difference and problems(compare(self._repeated, self._expected, limit)):
            verdict = Verification(Verdict.INCONCLUSIVE, UNCOMPILED, _DOES_NOT_REPEAT)
        self._recorder.emit(RunUpdated(verification=verdict))
        time_model(program, self._recorder)

    def layers(self, frames: Mapping[str, Sequence[Node]]) -> Matches:
        graph, matches = own_graph(frames)
        self._recorder.emit(RunUpdated(graph=graph))
        return matches
