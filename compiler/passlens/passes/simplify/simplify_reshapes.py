"""Merges chains of views, recognises rolls, and moves pointwise ops and matmuls ahead of broadcasts.

f(broadcast(x))  ->  broadcast(f(x))
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.types import compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import dequantised_value


def simplify_reshapes(graph: Graph, context: Context) -> Graph:
    rules = merge_views, transpose_to_reshape, concat_to_roll, pointwise_before_broadcast, matmul_before_broadcast
    return rewrite(graph, context, *rules)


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


def _broadcast(node: Node, shape: tuple[int, ...]) -> Node:
    value = ops.value_of(node)
    return build.broadcast(node, shape) if value is None else build.constant(np.broadcast_to(value, shape))


@rule(ops.Dot, "matmul_before_broadcast")
def matmul_before_broadcast(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Multiplies rows that every sample repeats only once, such as position embeddings or a decoder's queries."""
    x, weights = node.inputs
    if node.rank != 2 or (rows := _before_repeating(x)) is None:
        return None
    once = node.with_inputs([rows, weights])
    if all(ops.value_of(operand) is not None for operand in once.inputs):
        once = build.constant(dequantised_value(once))
    elif (x.type.size - rows.type.size) * node.shape[1] < rewriter.context.traits.work_worth_a_kernel:
        return None  # its epilogue may need a kernel of its own
    return build.reshape(build.broadcast(once, (x.shape[0] // rows.shape[0], *once.shape)), node.shape)


def _before_repeating(node: Node) -> Node | None:
    """Builds the part of a tensor that it repeats along its first axis, or returns None if it repeats none."""
    if node.rank == 0 or node.shape[0] < 2:
        return None
    if (value := ops.value_of(node)) is not None:
        return build.constant(value[:1]) if len(compact(value)) == 1 else None
    part = None
    match node.op:
        case views.Broadcast(shape) if node.inputs[0].shape[0] == 1:
            return build.broadcast(node.inputs[0], (1, *shape[1:]))
        case views.Reshape(shape) if source := _before_repeating(node.inputs[0]):
            rows, rest = divmod(source.type.size, math.prod(shape[1:]))
            part = None if rest else build.reshape(source, (rows, *shape[1:]))
        case views.Concat(axis) if axis:
            parts = list(itertools.takewhile(bool, map(_before_repeating, node.inputs)))
            if len(parts) == len(node.inputs) and len({each.shape[0] for each in parts if each}) == 1:
                part = node.with_inputs(filter(None, parts))
    is_constant = part and all(ops.value_of(operand) is not None for operand in part.inputs)
    return build.constant(dequantised_value(part)) if part and is_constant else part
