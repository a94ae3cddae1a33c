"""Lets the kernel of a per-head norm compute the rotary embedding (RoPE) after it.

    rotate_half(x * scale * w)  ->  swap(x) * scale * swap(w) * signs

The embedding pairs each element with another of the same head, which a kernel cannot take from its own results. So the
swap moves up to the norm's input, which the kernel can load twice. A row's statistics are the same on both sides of
it, and no result changes by a bit.

An embedding that pairs neighbours is rewritten like that with no norm too, since kernels load that swap as vectors.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant

_MOST_OPS = 8  # between the embedding and the norm's statistics, and again between those and their sum


def fold_rotary(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores or not any(map(_rotated_norm, graph.nodes)):
        return graph
    return rewrite(graph, context, swap_before_norm, evaluate_constant)


@rule(ops.Pointwise, "swap_before_norm")
def swap_before_norm(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    if (found := _rotated_norm(node)) is None:
        return None
    normed, run, sines = found

    @functools.cache
    def swapped(x: Node) -> Node:
        if _is_per_row(x):
            return x
        if isinstance(x.op, ops.Cast) or _is_normed(x):
            return x.with_inputs(map(swapped, x.inputs))
        pairs = build.reshape(x, (*x.shape[:-1], x.shape[-1] // (2 * run), 2, run))
        return build.reshape(build.flip(pairs, x.rank), x.shape)

    signs = np.resize(np.repeat([-1, 1], run), node.shape[-1]).astype(node.dtype.numpy)
    return build.mul(swapped(normed), build.mul(sines, build.constant(np.broadcast_to(signs, node.shape))))


def _rotated_norm(node: Node) -> tuple[Node, int, Node] | None:
    """Matches `rotate_half(norm) * sines`. Returns the norm, the length of the runs that swap places, and the sines."""
    for turned, sines in (node.inputs, node.inputs[::-1]) if ops.is_fn(node, Fn.MUL) else ():
        joined = _under_reshapes(turned)
        if not isinstance(joined.op, views.Concat) or len(joined.inputs) != 2:
            continue
        axis, (negated, first) = joined.op.axis, map(_under_reshapes, joined.inputs)
        if not ops.is_fn(negated, Fn.NEG):
            continue
        second, half = _under_reshapes(negated.inputs[0]), joined.inputs[0].shape[axis]
        if (first.op, second.op) != (views.Slice(axis, 0, 1, half), views.Slice(axis, half, 1, half)):
            continue
        whole, run = first.inputs[0], half * math.prod(joined.shape[axis + 1 :])
        if whole is not second.inputs[0] or whole.shape != joined.shape:
            continue
        normed = whole if whole.shape == node.shape else _under_reshapes(whole)
        if normed.shape == node.shape and node.shape[-1] % (2 * run) == 0 and (run == 1 or _is_normed(normed)):
            return normed, run, sines
    return None


def _under_reshapes(node: Node) -> Node:
    while isinstance(node.op, views.Reshape):
        node = node.inputs[0]
    return node


def _is_per_row(node: Node) -> bool:
    return isinstance(node.op, views.Broadcast) and node.inputs[0].shape[-1] == 1


def _is_normed(node: Node, steps: int = _MOST_OPS) -> bool:
    """Returns whether the node follows from its row's statistics, by ops that leave each element in its column."""
    if _is_per_row(node):
        return _is_statistic(node.inputs[0], _MOST_OPS)
    keeps_columns = (
        isinstance(node.op, ops.Pointwise | ops.Cast)
        or (isinstance(node.op, views.Transpose) and node.op.axes[-1] == node.rank - 1)
        or (isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:])
    )
    return keeps_columns and steps > 0 and any(_is_normed(operand, steps - 1) for operand in node.inputs)


def _is_statistic(node: Node, steps: int) -> bool:
    if isinstance(node.op, ops.Reduce):
        return node.op.axes == (node.rank - 1,)
    return isinstance(node.op, ops.Elementwise) and steps > 0 and any(_is_statistic(x, steps - 1) for x in node.inputs)
