"""Pairs a model with the inputs that it is verified and timed on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from passlens.errors import UnsupportedError
from passlens.frontend.importer import import_values
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.frontend.parts import until
from passlens.inputs.example import example_inputs
from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.types import Array, DType, TensorType

_HALF_TYPES: dict[int, DType] = {onnx.TensorProto.FLOAT16: DType.F16, onnx.TensorProto.BFLOAT16: DType.BF16}


@dataclass(frozen=True)
class Example:
    """A model with one set of inputs."""

    source: ModelSource
    model: ModelFile
    inputs: dict[str, Array]
    values: Mapping[str, Node]  # the IR behind each ONNX name; only the inputs, if Passlens cannot import the model

    @property
    def is_imported(self) -> bool:
        return all(output.name in self.values for output in self.model.proto.graph.output)

    @property
    def dtypes(self) -> set[DType]:
        """The element types that the model computes in."""
        stored = {tensor.data_type for tensor in self.model.proto.graph.initializer} & _HALF_TYPES.keys()
        return {node.dtype for node in self.values.values()} | {_HALF_TYPES[code] for code in stored}


def make_example(
    source: ModelSource,
    types: Mapping[str, TensorType],
    given: Mapping[str, Array],
    other_shapes: Mapping[str, Sequence[int]] | None = None,
) -> Example:
    """Builds an example, and generates the inputs that are not given. Every compiler gets the same ones.

    `other_shapes` holds the shapes of inputs that have no tensor type, such as strings.
    """
    model = open_model(source)
    shapes = {name: tuple(sizes) for name, sizes in (other_shapes or {}).items()}
    shapes |= {name: tensor.shape for name, tensor in types.items()}
    try:
        graph, values = import_values(model, shapes)
    except UnsupportedError:
        graph, values = None, {name: Node(ops.Input(name, tensor)) for name, tensor in types.items()}
    return Example(source, model, example_inputs(model, shapes, given, graph), values)


def compiled_part(source: ModelSource, name: str | None) -> ModelSource:
    """Returns the part of the model that a compile with `until=name` covers."""
    return source if name is None else until(open_model(source), name)
