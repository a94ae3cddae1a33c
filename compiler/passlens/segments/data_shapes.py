"""Gives the shapes of the results of a node that Passlens cannot import, with a new length where the data decides."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from passlens.frontend.model_file import STANDARD_DOMAINS, ModelFile
from passlens.ir import symbolic
from passlens.ir.types import Array, Shape

_INT64 = onnx.TensorProto.INT64


class Typed(NamedTuple):
    """A tensor's ONNX element type, which may be a string, and its shape, which may hold lengths."""

    code: int
    shape: Shape


class Operands(NamedTuple):
    """What is known of a node's operands."""

    node: onnx.NodeProto
    types: Mapping[str, Typed]
    known: Callable[[str], Array | None]  # gives a value that is the same for all inputs
    new_length: Callable[[Any], Any]  # gives a length that the data decides, from the largest that it can be

    def at(self, position: int) -> Typed:
        return self.types[self.node.input[position]]

    def value(self, position: int) -> Array | None:
        return self.known(self.node.input[position]) if self.has(position) else None

    def has(self, position: int) -> bool:
        return any(self.node.input[position : position + 1])

    def axis(self, default: int | None = None) -> int | None:
        return next((attribute.i for attribute in self.node.attribute if attribute.name == "axis"), default)

    def shortened(self, axes: Sequence[int] | None) -> Typed:
        """Returns the first operand with a new length along each of the axes. With None, it is flattened first."""
        code, shape = self.at(0)
        if axes is None:
            shape, axes = (math.prod(shape),), [0]
        chosen = {axis % len(shape) for axis in axes}
        return Typed(code, tuple(self.new_length(size) if at in chosen else size for at, size in enumerate(shape)))


def _non_zero(x: Operands) -> list[Typed]:
    return [Typed(_INT64, (max(len(x.at(0).shape), 1), *x.shortened(None).shape))]


def _compress(x: Operands) -> list[Typed]:
    return [x.shortened(None if (axis := x.axis()) is None else [axis])]


def _unique(x: Operands) -> list[Typed]:
    (result,), axis, shape = _compress(x), x.axis(), x.at(0).shape
    each = Typed(_INT64, (result.shape[axis or 0],))
    return [result, each, Typed(_INT64, (math.prod(shape) if axis is None else shape[axis],)), each]


def _non_max_suppression(x: Operands) -> list[Typed]:
    batch, classes, boxes = x.at(1).shape
    if (most := x.value(2)) is not None:
        boxes = symbolic.minimum(boxes, max(int(most.item()), 0))
    return [Typed(_INT64, (x.new_length(batch * classes * boxes), 3))]


def _slice(x: Operands) -> list[Typed]:
    if (axes := x.value(3)) is None:
        return [] if x.has(3) else [x.shortened(range(math.prod(x.at(1).shape)))]
    return [x.shortened(axes.tolist())]


def _top_k(x: Operands) -> list[Typed]:
    values = x.shortened([x.axis(-1) or 0])
    return [values, Typed(_INT64, values.shape)]


# The operators that select some of an operand's elements, so that the operand bounds the result.
SELECTIONS: dict[str, Callable[[Operands], list[Typed]]] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "Slice": _slice,
    "TopK": _top_k,
    "Unique": _unique,
}


def inferred(x: Operands, model: ModelFile, dimensions: Mapping[str, Any]) -> dict[str, Typed]:
    """Returns the types of those results whose every axis ONNX's shape inference can tell.

    `dimensions` has the sizes of the model's own symbolic dimensions, which a subgraph may declare its results with.
    """
    lengths = {f"length {id(size)}": size for own in x.types.values() for size in own.shape if symbolic.varies(size)}
    lengths |= dimensions
    labels = {size: label for label, size in lengths.items() if symbolic.varies(size)}  # equal lengths get one label
    types = {
        name: onnx.helper.make_tensor_type_proto(code, [labels.get(size, size) for size in shape])
        for name, (code, shape) in x.types.items()
    }
    small = (name for name, own in x.types.items() if own.code == _INT64 and len(own.shape) < 2)
    values = {name: onnx.numpy_helper.from_array(value, name) for name in small if (value := x.known(name)) is not None}
    if x.node.domain not in STANDARD_DOMAINS or not onnx.defs.has(x.node.op_type, model.opset):
        return {}
    schema = onnx.defs.get_schema(x.node.op_type, model.opset)
    try:
        results = onnx.shape_inference.infer_node_outputs(
            schema, x.node, types, values, opset_imports=list(model.proto.opset_import)
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    found = {}
    for name, result in results.items():
        dims = result.tensor_type.shape.dim
        shape: list[Any] = [dim.dim_value if dim.HasField("dim_value") else lengths.get(dim.dim_param) for dim in dims]
        if result.tensor_type.HasField("shape") and not any(size is None for size in shape):
            found[name] = Typed(result.tensor_type.elem_type, tuple(shape))
    return found
