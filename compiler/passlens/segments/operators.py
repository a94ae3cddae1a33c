"""What the planner knows about an operator without importing it."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from passlens.frontend import functions
from passlens.frontend.model_file import ModelFile

# Words in the names of the operators that multiply matrices.
_HEAVY_WORDS = ("Attention", "Conv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_SHAPES_FROM_DATA = frozenset(
    {"Compress", "If", "ImageDecoder", "Loop", "NonMaxSuppression", "NonZero", "StringSplit", "Unique"}
)
_SHAPE_OF_FIRST_INPUT = frozenset({"ScatterElements", "ScatterND"})


def is_heavy(node: onnx.NodeProto, model: ModelFile) -> bool:
    """Returns whether a node is or contains a matmul, a convolution or an attention."""
    return any(word in inner.op_type for inner in _within(node, model) for word in _HEAVY_WORDS)


def has_shape_from_data(node: onnx.NodeProto, model: ModelFile) -> bool:
    """Returns whether a node is or contains an operator whose result's shape can depend on data."""
    return any(inner.op_type in _SHAPES_FROM_DATA for inner in _within(node, model))


def reads_only_a_shape(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Shape", "Size")


def shaping_operands(node: onnx.NodeProto) -> list[str]:
    """Returns the operands on which the shapes of a node's results can depend."""
    return list(node.input[:1]) if node.op_type in _SHAPE_OF_FIRST_INPUT else functions.names_read(node)


def _within(node: onnx.NodeProto, model: ModelFile) -> Iterator[onnx.NodeProto]:
    """Yields the node, the nodes of its subgraphs, and those of the model's functions that it calls."""
    bodies, pending = functions.local_functions(model.proto), [node]
    while pending:
        for inner in functions.with_nested([pending.pop()]):
            if body := bodies.pop(functions.key_of(inner), None):
                pending += body.node
            else:
                yield inner
