"""Looks into fused ops, each of which becomes one kernel."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.views import under_views


def fused_nodes(graph: Graph) -> Iterable[tuple[Node, ops.Fused]]:
    return ((node, node.op) for node in graph.nodes if isinstance(node.op, ops.Fused))


def operands_of(fused: Node) -> dict[Node, Node]:
    """A fused op's operands, by the parameters that stand for them in its body."""
    assert isinstance(fused.op, ops.Fused)
    return dict(zip(fused.op.body.inputs.values(), fused.inputs, strict=True))


def matrix_operands(fused: Node) -> set[Node]:
    """The operands of a fused op that reach the matrix cores through nothing but views."""
    assert isinstance(fused.op, ops.Fused)
    body = fused.op.body
    factors = {
        under_views(factor) for node in body.nodes if isinstance(node.op, ops.Contraction) for factor in node.inputs
    }
    return {operand for parameter, operand in operands_of(fused).items() if parameter in factors}
