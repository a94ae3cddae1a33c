"""ONNX's standard backend interface (`onnx.backend`), implemented with Passlens.

    outputs = passlens.backend.prepare(model, "CPU").run([x])

Shapes are static, so a model is compiled when it first runs, for the shapes of those inputs. Small inputs that decide
shapes or control flow, such as a Reshape's shape or a Loop's trip count, are compiled in as constants. Other shapes, or
other values of those inputs, compile the model again. Nodes that cannot be compiled run in ONNX Runtime on the host,
unless `fallback=False`.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from passlens import api
from passlens.errors import DynamicShapeError, InputError, ModelError, TargetError, UnsupportedError
from passlens.frontend.describe import describe
from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import open_model
from passlens.ir.types import Array
from passlens.runtime.program import Program
from passlens.runtime.targets import find_target
from passlens.segments.admission import check_operators
from passlens.segments.part import shapes_of

_MAX_SHAPE_INPUT_ELEMENTS = 64


def with_shape_constants(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> tuple[list[str], onnx.ModelProto]:
    """Returns the names of the inputs that shapes depend on, and the model with their values as initializers."""
    bound: list[str] = []
    while True:
        try:
            import_graph(open_model(model), shapes_of(feeds))
            return bound, model
        except DynamicShapeError as error:
            if any(feeds[name].ndim > 1 or feeds[name].size > _MAX_SHAPE_INPUT_ELEMENTS for name in error.inputs):
                raise
            bound += sorted(error.inputs)
            model = onnx.ModelProto.FromString(model.SerializeToString())
            model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[name], name) for name in error.inputs)


class PreparedModel(base.BackendRep):
    """A model that is compiled when it runs. `program` is the latest compiled `Program`, or None before that."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        opened = open_model(model)
        if not isinstance(model, onnx.ModelProto):
            raise ModelError(
                "The backend takes an onnx.ModelProto. Load the file with onnx.load, or use passlens.compile."
            )
        self._fallback = options.get("fallback", True)
        check_operators(describe(opened), self._fallback)
        self.program: Program | None = None
        self._model, self._options = copy.deepcopy(model), options  # it is compiled only when it runs
        self._names = [value.name for value in opened.inputs]
        self._tensors = {value.name for value in opened.inputs if value.type.HasField("tensor_type")}
        self._constants: dict[str, Array] = {}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model on a list or a dict of arrays. The outputs can be read by position or by name."""
        feeds = self._named(inputs)
        program = self.program if self.program and self._fits(self.program, feeds) else self._compile(feeds)
        results = program.run({name: value for name, value in feeds.items() if name not in self._constants})
        names = [value.name for value in self._model.graph.output]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            inputs = dict(zip(self._names, listed, strict=True)) if len(listed) == len(self._names) else {"": None}
        if set(inputs) != set(self._names):
            raise InputError(f"The model takes exactly these inputs: {', '.join(self._names) or 'none'}.")
        return {name: as_array(value) if name in self._tensors else value for name, value in inputs.items()}

    def _fits(self, program: Program, feeds: Mapping[str, Array]) -> bool:
        """Returns whether the program was compiled for these shapes and constant inputs."""
        same_shapes = all(feeds[name].shape == tensor.shape for name, tensor in program.inputs.items())
        return same_shapes and all(np.array_equal(feeds[name], value) for name, value in self._constants.items())

    def _compile(self, feeds: Mapping[str, Array]) -> Program:
        try:
            bound, model = with_shape_constants(self._model, feeds)
        except UnsupportedError:
            if not self._fallback:
                raise
            bound, model = [], self._model
        example = {name: value for name, value in feeds.items() if name not in bound}
        self.program = api.compile(model, inputs=example, **self._options)
        self._constants = {name: feeds[name].copy() for name in bound}
        return self.program


def as_array(value: Any) -> Array:
    if isinstance(value, onnx.TensorProto):
        return np.asarray(onnx.numpy_helper.to_array(value))
    try:
        return np.asarray(value, object) if isinstance(value, list) and _is_ragged(value) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"One of the inputs is not an array: {error}") from None


def _is_ragged(items: list[Any]) -> bool:
    return len({np.shape(item) for item in items}) > 1


class Backend(base.Backend):
    """The Passlens backend. Its devices are "CPU" and "CUDA", and its methods are also functions of this module.

    Keyword arguments are those of `passlens.compile`. `mode` is "eager" by default, and `target` overrides the device.
    """

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Checks a model's operators, and returns an object whose `run` compiles and runs it."""
        return PreparedModel(model, {"target": _target(device), "mode": "eager", **kwargs})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compiles and runs a single node. The keyword `opset_version` defaults to the newest that onnx has."""
        helper, names = onnx.helper, [name for name in node.input if name]
        if len(inputs) != len(names) and not isinstance(inputs, Mapping):
            raise InputError(f"The node takes exactly these inputs: {', '.join(names) or 'none'}.")
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        feeds = {name: as_array(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Returns whether this machine can run models on the device."""
        try:
            return not find_target(_target(device)).compile_only
        except TargetError:
            return False


def _target(device: str) -> str:
    return str(device).lower().removesuffix(":0")


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
