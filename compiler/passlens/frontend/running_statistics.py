"""Keeps ONNX Runtime from overwriting the operands of a BatchNormalization in training mode.

Its kernel updates the running mean and variance in place. That would change a model's weights from one run to the next,
and the bias or scale too where an exporter has merged equal constants.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx.helper import make_node

from passlens.frontend.functions import subgraphs
from passlens.frontend.model_file import STANDARD_DOMAINS


def copy_running_statistics(model: onnx.ModelProto) -> None:
    """Edits a model in place, so that each such node reads copies that are made in every run."""
    for body in (model.graph, *model.functions):
        _edit(body)


def _edit(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    for at, node in reversed(list(enumerate(body.node))):
        for graph in subgraphs(node):
            _edit(graph)
        if node.op_type == "BatchNormalization" and node.domain in STANDARD_DOMAINS and len(node.output) > 1:
            for added in reversed(list(_copies(node))):
                body.node.insert(at, added)


def _copies(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yields the nodes that copy, and makes the node read them. They depend on its data, so that none is folded.

    They are valid at every opset.
    """
    name = f"{node.output[0]} (running statistics)"
    yield make_node("ReduceSum", node.input[:1], [f"{name} sum"], keepdims=0)
    yield make_node("Constant", [], [f"{name} one"], value=onnx.numpy_helper.from_array(np.ones(1, np.float32)))
    yield make_node("Cast", [f"{name} one"], [f"{name} shape"], to=onnx.TensorProto.INT64)
    # Each copy is a Tile by 1. The two differ in how they get it, or else two copies of one tensor would be merged.
    for position, comparison in ((3, "Less"), (4, "Greater")):
        copy = f"{name} {position}"
        yield make_node(comparison, [f"{name} sum"] * 2, [f"{copy} false"])
        yield make_node("Not", [f"{copy} false"], [f"{copy} true"])
        yield make_node("Cast", [f"{copy} true"], [f"{copy} one"], to=onnx.TensorProto.INT64)
        yield make_node("Reshape", [f"{copy} one", f"{name} shape"], [f"{copy} repeats"])
        yield make_node("Tile", [node.input[position], f"{copy} repeats"], [copy])
        node.input[position] = copy
