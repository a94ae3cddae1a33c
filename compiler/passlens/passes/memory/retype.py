"""Changes how the tensors between kernels are stored. Kernels convert as they load and store, so values stay."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.types import TensorType


def retype(graph: Graph, types: Mapping[Node, TensorType]) -> Graph:
    """A fully fused graph, with new types for some of its constants and kernel results."""
    if all(node.type == wanted for node, wanted in types.items()):
        return graph
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        op, wanted = node.op, types.get(node, node.type)
        if isinstance(op, ops.Fused):
            op = replace(op, results=tuple(types.get(get, get.type) for get in graph.users[node]))
        elif isinstance(op, ops.Get):
            op = ops.Get(op.index, wanted)
        elif isinstance(op, ops.Constant):
            op = ops.Constant(op.value, wanted)
        replaced[node] = Node(op, [replaced[operand] for operand in node.inputs], node.origin)
    inputs, outputs = ({name: replaced[node] for name, node in ends.items()} for ends in (graph.inputs, graph.outputs))
    return Graph(tuple(replaced.values()), inputs, outputs)
