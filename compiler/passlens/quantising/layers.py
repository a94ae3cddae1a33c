"""Finds the matmuls and convolutions that can be quantised: those that Passlens's 8-bit or 4-bit kernels take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from passlens.frontend.describe import attributes_of, operator_name
from passlens.ir.integer_matmul import MAX_TERMS
from passlens.ir.types import Array
from passlens.quantising.float_graph import FloatGraph
from passlens.quantising.options import Form

_FLOATS = {onnx.TensorProto.FLOAT: np.float32, onnx.TensorProto.FLOAT16: np.float16}


@dataclass(frozen=True, eq=False)
class Layer:
    """A matmul or convolution of an activation with constant weights."""

    name: str  # of its node
    activation: str
    weights_name: str
    weights: Array
    is_convolution: bool
    output_axis: int  # the axis of the weights along which the output's channels lie

    @property
    def matrix(self) -> Array:
        """A matmul's weights as [K, N]."""
        return self.weights if self.output_axis else self.weights.T

    @property
    def weights_key(self) -> tuple[str, int]:
        """A value that is equal for layers that can share their quantised weights."""
        return self.weights_name, self.output_axis


def find_layers(graph: FloatGraph, form: Form) -> list[Layer]:
    """Returns the layers of the main graph that the form covers, in order."""
    layers = []
    for node in graph.nodes:
        kind = operator_name(node)
        if kind not in ("MatMul", "Gemm", "Conv") or _constant(graph, node.input[0]) is not None:
            continue
        weights, given = _constant(graph, node.input[1]), attributes_of(node)
        if weights is None or weights.dtype not in _FLOATS.values() or not weights.size:
            continue
        axis = 0 if kind == "Conv" or given.get("transB") else 1
        if kind == "Conv":
            is_depthwise = given.get("group", 1) > 1 and weights.shape[1] == 1
            is_suited = form is not Form.INT4 and not is_depthwise
        else:
            is_suited = weights.ndim == 2 and not given.get("transA")
        if is_suited and (form is not Form.INT8 or weights.size // weights.shape[axis] <= MAX_TERMS):
            layers.append(Layer(node.name, node.input[0], node.input[1], weights, kind == "Conv", axis))
    return layers


def uncovered(graph: FloatGraph, layers: Sequence[Layer], form: Form) -> list[str]:
    """Returns the other nodes that multiply an activation by weights. int4 is not expected to cover convolutions."""
    kinds = ("MatMul", "Gemm") if form is Form.INT4 else ("MatMul", "Gemm", "Conv", "ConvTranspose")
    covered = {layer.name for layer in layers}

    def has_weights(node: onnx.NodeProto) -> bool:
        if operator_name(node) not in kinds:
            return node.op_type == "MoE"
        return sum(_constant(graph, name) is not None or _are_experts(graph, name) for name in node.input[:2]) == 1

    return [node.name for node in graph.nodes if node.name not in covered and has_weights(node)]


def _are_experts(graph: FloatGraph, name: str) -> bool:
    """Returns whether a tensor holds matrices that are gathered from constant ones."""
    node = graph.producers.get(name)
    while node and operator_name(node) in ("Cast", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"):
        node = graph.producers.get(node.input[0])
    table = _constant(graph, node.input[0]) if node and operator_name(node) in ("Gather", "GatherND") else None
    return table is not None and table.ndim == 3


def _constant(graph: FloatGraph, name: str) -> Array | None:
    """Returns a tensor's value if it is stored, also behind the nodes that exporters leave between it and its use."""
    if (node := graph.producers.get(name)) is None:
        return graph.stored(name)
    kind = operator_name(node)
    if kind not in ("Constant", "Identity", "Transpose", "Cast"):
        return None
    given = attributes_of(node)
    if kind == "Constant":
        return graph.model.array(given["value"]) if "value" in given else None
    if (value := _constant(graph, node.input[0])) is None or kind == "Identity":
        return value
    if kind == "Transpose":
        return value.transpose(given.get("perm"))
    return value.astype(_FLOATS[given["to"]]) if given["to"] in _FLOATS else None
