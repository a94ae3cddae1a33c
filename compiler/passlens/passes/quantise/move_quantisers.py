"""Leaves each quantised tensor as bytes for as long as it is only moved.

Quantising moves up to the op that computes a tensor, and dequantising down to the ops that read it. Unsigned bytes
become signed ones, which all matrix cores take.
"""

from __future__ import annotations

import numpy as np

from passlens.ir import build, ops, quantisation, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.quantisation import (
    Dequantise,
    FlipSign,
    Quantise,
    dequantises_bytes,
    is_quantised,
    is_quantised_weight,
)
from passlens.ir.types import DType
from passlens.passes.base import Context
from passlens.passes.quantise.qdq import times_zero, with_first
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_algebra import known_condition


def move_quantisers(graph: Graph, context: Context) -> Graph:
    if not is_quantised(graph):
        return graph
    signs = quantise_as_signed, flip_after_view, flip_twice, dequantise_as_signed
    moves = dequantise_after_view, dequantise_after_pooling, quantise_before_view
    return rewrite(graph, context, evaluate_constant, *signs, *moves, level_is_a_number, known_condition, times_zero)


@rule(Quantise)
def quantise_as_signed(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    if op.to is not DType.U8:
        return None
    x, scale, zero = node.inputs
    return Node(FlipSign(), [Node(Quantise(DType.I8), [x, scale, quantisation.signed(zero)])])


@rule(views.View)
def flip_after_view(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    (flipped,) = node.inputs
    return flipped.with_inputs([node.with_inputs(flipped.inputs)]) if isinstance(flipped.op, FlipSign) else None


@rule(FlipSign)
def flip_twice(node: Node, op: FlipSign, rewriter: Rewriter) -> Node | None:
    (inner,) = node.inputs
    return inner.inputs[0] if isinstance(inner.op, FlipSign) else None


@rule(Dequantise)
def dequantise_as_signed(node: Node, op: Dequantise, rewriter: Rewriter) -> Node | None:
    levels, scale, zero = node.inputs
    if not isinstance(levels.op, FlipSign) or not levels.dtype is zero.dtype is DType.U8:
        return None
    return node.with_inputs([levels.inputs[0], scale, quantisation.signed(zero)])


@rule(views.View)
def dequantise_after_view(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    (wide,) = node.inputs
    if not _has_one_step(wide) or isinstance(op, views.Window):
        return None
    return with_first(wide, node.with_inputs(wide.inputs[:1]))


@rule(ops.Reduce)
def dequantise_after_pooling(node: Node, op: ops.Reduce, rewriter: Rewriter) -> Node | None:
    """The largest value has the largest level."""
    (windows,) = node.inputs
    if op.reduce_op is not ReduceOp.MAX or not isinstance(windows.op, views.Window):
        return None
    (image,) = windows.inputs
    padding = image.op if isinstance(image.op, views.Pad) and image.op.fill == -np.inf else None
    wide = image.inputs[0] if padding else image
    if (
        not _has_one_step(wide)
        or wide.inputs[0].dtype.is_storage_only
        or (build.uniform_value(wide.inputs[1]) or 0) <= 0
    ):
        return None
    levels = wide.inputs[0]
    if padding:
        levels = build.pad(levels, padding.before, padding.after, levels.dtype.limits[0])
    return with_first(wide, node.with_inputs([windows.with_inputs([levels])]))


@rule(Quantise)
def quantise_before_view(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    """Also through a constant factor on the view, such as attention's, which then joins the scale."""
    x, scale, zero = node.inputs
    step = build.uniform_value(scale)
    if step is None or build.uniform_value(zero) is None or not rewriter.used_once(x):
        return None
    if isinstance(x.op, views.Rearrangement):
        return Node(x.op, [with_first(node, x.inputs[0])], (*(x.origin or ()), *(node.origin or ())))
    for view, other in either_order(x) if ops.is_fn(x, Fn.MUL) and x.dtype is DType.F32 else ():
        factor = build.uniform_value(other)
        if isinstance(view.op, views.Rearrangement) and factor and 2**-10 <= factor <= 2**10:
            return node.with_inputs([view, build.full(x.shape, step / factor, x.dtype), zero])
    return None


@rule(ops.Pointwise)
def level_is_a_number(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    wide = node.inputs[0]
    if op.fn is not Fn.ISNAN or not _has_one_step(wide) or wide.inputs[0].dtype.is_float:
        return None
    return build.full(node.shape, False, DType.BOOL) if np.isfinite(build.uniform_value(wide.inputs[1]) or 0) else None


def _has_one_step(node: Node) -> bool:
    """Whether it dequantises an activation's bytes by one known scale and zero point."""
    if not dequantises_bytes(node) or is_quantised_weight(node):
        return False
    return all(build.uniform_value(parameter) is not None for parameter in node.inputs[1:])
