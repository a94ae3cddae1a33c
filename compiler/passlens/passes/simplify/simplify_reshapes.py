"""Merges chains of views, recognises rolls, and moves pointwise ops, reductions and matmuls ahead of broadcasts.

f(broadcast(x))  ->  broadcast(f(x))
"""

from __future__ import annotations

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.types import compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.repeated_rows import matmul_before_broadcast


def simplify_reshapes(graph: Graph, context: Context) -> Graph:
    before_broadcasts = pointwise_before_broadcast, reduce_before_broadcast, matmul_before_broadcast
    return rewrite(graph, context, merge_views, transpose_to_reshape, concat_to_roll, *before_broadcasts)


@rule(views.View, "merge_views")
def merge_views(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    """Merges two reshapes, two broadcasts or two transposes into one."""
    (inner,) = node.inputs
    match op, inner.op:
        case views.Reshape(shape), views.Reshape():
            return build.reshape(inner.inputs[0], shape)
        case views.Broadcast(shape), views.Broadcast():
            return build.broadcast(inner.inputs[0], shape)
        case views.Transpose(second), views.Transpose(first):
            return build.transpose(inner.inputs[0], (first[axis] for axis in second))
    return None


@rule(views.Transpose, "transpose_of_unit_axes")
def transpose_to_reshape(node: Node, op: views.Transpose, rewriter: Rewriter) -> Node | None:
    """Turns a transpose that only moves axes of size 1 into a reshape."""
    (x,) = node.inputs
    return build.reshape(x, node.shape) if x.type.ordered(op.axes).order is None else None


@rule(views.Concat, "find_roll")
def concat_to_roll(node: Node, op: views.Concat, rewriter: Rewriter) -> Node | None:
    """Turns concat(x[n:], x[:n]), which is how exporters write a roll, into a view that needs no copy."""
    if len(node.inputs) != 2:
        return None
    (end, beginning), size = node.inputs, node.shape[op.axis]
    start = beginning.shape[op.axis]
    if (end.op, beginning.op) != (views.Slice(op.axis, start, 1, size - start), views.Slice(op.axis, 0, 1, start)):
        return None
    is_whole = end.inputs == beginning.inputs and end.inputs[0].shape == node.shape
    return Node(views.Roll(op.axis, start), end.inputs) if is_whole else None


@rule(ops.Elementwise, "pointwise_before_broadcast")
def pointwise_before_broadcast(node: Node, op: ops.Elementwise, rewriter: Rewriter) -> Node | None:
    """Applies a pointwise op before the broadcast of its operands.

    An attention mask, for example, is then computed once instead of for every head and query.
    """
    sources = []
    for operand in node.inputs:
        if isinstance(operand.op, views.Broadcast):
            sources.append(operand.inputs[0])
        elif (value := ops.value_of(operand)) is not None:
            sources.append(build.constant(compact(value)))
        else:
            return None
    shape = build.common_shape(*(source.shape for source in sources))
    if shape == node.shape:
        return None
    return build.broadcast(Node(op, [_broadcast(source, shape) for source in sources]), node.shape)


@rule(ops.Reduce, "reduce_before_broadcast")
def reduce_before_broadcast(node: Node, op: ops.Reduce, rewriter: Rewriter) -> Node | None:
    """Reduces each repeated row once, as for the norms in a cosine similarity of all pairs."""
    (x,) = node.inputs
    if not isinstance(x.op, views.Broadcast) or any(x.inputs[0].shape[axis] != x.shape[axis] for axis in op.axes):
        return None
    return build.broadcast(Node(op, x.inputs), node.shape)


def _broadcast(node: Node, shape: tuple[int, ...]) -> Node:
    value = ops.value_of(node)
    return build.broadcast(node, shape) if value is None else build.constant(np.broadcast_to(value, shape))
