"""Looks into fused ops, each of which becomes one kernel."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import under_bounds
from passlens.ir.views import Take


def fused_nodes(graph: Graph) -> Iterable[tuple[Node, ops.Fused]]:
    """Yields each fused node of the graph with its op."""
    return ((node, node.op) for node in graph.nodes if isinstance(node.op, ops.Fused))


def operands_of(fused: Node) -> dict[Node, Node]:
    """Maps each parameter of a fused op's body to the operand that it stands for."""
    assert isinstance(fused.op, ops.Fused)
    return dict(zip(fused.op.body.inputs.values(), fused.inputs, strict=True))


def matrix_operands(fused: Node) -> set[Node]:
    """Returns the operands of a fused op that a matmul or convolution reads directly, or through views and gathers."""
    assert isinstance(fused.op, ops.Fused)
    nodes = fused.op.body.nodes
    multiplied = {_loaded_from(x) for node in nodes if isinstance(node.op, ops.Contraction) for x in node.inputs}
    return {operand for parameter, operand in operands_of(fused).items() if parameter in multiplied}


def _loaded_from(node: Node) -> Node:
    while isinstance((node := under_bounds(node)).op, Take):
        node = node.inputs[0]
    return node


def computed_by(result: Node) -> Node:
    """Returns the node in a kernel's body that computes this result of the kernel."""
    kernel = result.inputs[0]
    assert isinstance(kernel.op, ops.Fused) and isinstance(result.op, ops.Get)
    return list(kernel.op.body.outputs.values())[result.op.index]
