"""Common subexpression elimination (CSE): merges nodes that apply the same op to the same operands."""

from __future__ import annotations

from collections.abc import Hashable

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.types import compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule

# Larger constants are weights, and reading them to compare is too slow. They count as equal only if they are the same
# view of the same memory, as in the steps of an unrolled loop.
_COMPARED_BYTES = 1 << 16


def eliminate_common_subexpressions(graph: Graph, context: Context) -> Graph:
    first: dict[Hashable, Node] = {}

    @rule(Op, "reuse_equal_node")
    def reuse_equal_node(node: Node, op: Op, rewriter: Rewriter) -> Node | None:
        known = first.setdefault(_identity(node), node)
        return None if known is node else known

    return rewrite(graph, context, reuse_equal_node)


def _identity(node: Node) -> Hashable:
    """Returns a key that is equal only for nodes with the same value."""
    if isinstance(node.op, views.Pad):
        return node.op, node.inputs, repr(node.op.fill)  # 0.0 and -0.0 compare equal
    value = ops.value_of(node)
    if value is None:
        return node.op, node.inputs
    if (value := compact(value)).nbytes <= _COMPARED_BYTES:
        return node.type, value.shape, value.tobytes()
    return node.type, value.shape, value.strides, value.ctypes.data
