"""Rewrites other spellings of attention as `softmax(scores) @ V`, which `fuse_attention` looks for."""

from __future__ import annotations

import math

from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn
from passlens.passes.attention.score_layouts import with_scores_as_matrices
from passlens.passes.attention.second_mask import without_second_masks
from passlens.passes.attention.softmax_forms import with_plain_softmaxes
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule


def canonicalise_attention(graph: Graph, context: Context) -> Graph:
    better = graph
    for step in (with_plain_softmaxes, without_second_masks, with_scores_as_matrices):
        better = step(better, context)
    return graph if better is graph else rewrite(better, context, drop_bound)


@rule(Bounded, "bounded_weights")
def drop_bound(node: Node, op: Bounded, rewriter: Rewriter) -> Node | None:
    """Leaves out the zeroing of weights beyond a length, where their scores are -inf already."""
    weights = softmax = node.inputs[0]
    while isinstance(softmax.op, ops.Cast) or _zeroes_rows(softmax):
        softmax = softmax.inputs[-1]
    is_along_rows = isinstance(softmax.op, ops.Softmax) and softmax.op.axes == (op.axis,) == (node.rank - 1,)
    if op.fill != 0 or not is_along_rows:
        return None
    return weights if softmax.inputs[0].op == replace(op, fill=-math.inf) else None


def _zeroes_rows(node: Node) -> bool:
    if not ops.is_fn(node, Fn.WHERE) or build.uniform_value(node.inputs[1]) != 0:
        return False
    return isinstance(node.inputs[0].op, views.Broadcast) and node.inputs[0].inputs[0].shape[-1] == 1
