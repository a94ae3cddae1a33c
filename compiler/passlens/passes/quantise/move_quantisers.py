"""Moves Q/DQ nodes so that views and max pooling handle 8-bit values instead of floats.

    reshape(DQ(q))  ->  DQ(reshape(q)),    Q(reshape(x))  ->  reshape(Q(x))

Each Q moves up to the op that computes its tensor, and each DQ moves down to the ops that read it. The pass also turns
uint8 into int8, which all tensor cores accept, and packs 4-bit weights along K, where the kernels unpack them fastest.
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
    Unpack,
    dequantises_bytes,
    is_quantised,
    is_quantised_weight,
)
from passlens.ir.types import DType
from passlens.passes.base import Context
from passlens.passes.quantise.qdq import applied_to, fold_multiply_by_zero
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_algebra import resolve_constant_where


def move_quantisers(graph: Graph, context: Context) -> Graph:
    if not is_quantised(graph):
        return graph
    signs = quantise_as_signed, flip_sign_after_view, cancel_sign_flips, dequantise_as_signed
    moves = dequantise_after_view, dequantise_after_pooling, quantise_before_view
    return rewrite(
        graph,
        context,
        evaluate_constant,
        *signs,
        *moves,
        drop_relu_before_q,
        pack_along_k,
        fold_isnan_of_dq,
        resolve_constant_where,
        fold_multiply_by_zero,
    )


@rule(Quantise, "quantise_as_signed")
def quantise_as_signed(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    """Turns a Q to uint8 into a Q to int8 and a sign flip."""
    if op.to is not DType.U8:
        return None
    x, scale, zero = node.inputs
    return Node(FlipSign(), [Node(Quantise(DType.I8), [x, scale, quantisation.signed(zero)])])


@rule(views.View, "flip_after_view")
def flip_sign_after_view(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    """Moves a sign flip down through a view, towards the DQ that cancels it."""
    (flipped,) = node.inputs
    return flipped.with_inputs([node.with_inputs(flipped.inputs)]) if isinstance(flipped.op, FlipSign) else None


@rule(FlipSign, "flip_twice")
def cancel_sign_flips(node: Node, op: FlipSign, rewriter: Rewriter) -> Node | None:
    (inner,) = node.inputs
    return inner.inputs[0] if isinstance(inner.op, FlipSign) else None


@rule(Dequantise, "dequantise_as_signed")
def dequantise_as_signed(node: Node, op: Dequantise, rewriter: Rewriter) -> Node | None:
    """Folds a sign flip into the zero point of the DQ that reads it."""
    quantised, scale, zero = node.inputs
    if not isinstance(quantised.op, FlipSign) or not quantised.dtype is zero.dtype is DType.U8:
        return None
    return node.with_inputs([quantised.inputs[0], scale, quantisation.signed(zero)])


@rule(views.View, "dequantise_after_view")
def dequantise_after_view(node: Node, op: views.View, rewriter: Rewriter) -> Node | None:
    """Moves a per-tensor DQ down through a view."""
    (dq,) = node.inputs
    if not _is_per_tensor_dq(dq) or isinstance(op, views.Window):
        return None
    return applied_to(dq, node.with_inputs(dq.inputs[:1]))


@rule(ops.Reduce, "dequantise_after_pooling")
def dequantise_after_pooling(node: Node, op: ops.Reduce, rewriter: Rewriter) -> Node | None:
    """Moves a DQ down through max pooling. With a positive scale, quantising keeps the order."""
    (windows,) = node.inputs
    if op.reduce_op is not ReduceOp.MAX or not isinstance(windows.op, views.Window):
        return None
    (image,) = windows.inputs
    padding = image.op if isinstance(image.op, views.Pad) and image.op.fill == -np.inf else None
    dq = image.inputs[0] if padding else image
    if not _is_per_tensor_dq(dq) or dq.inputs[0].dtype.is_storage_only or (build.uniform_value(dq.inputs[1]) or 0) <= 0:
        return None
    quantised = dq.inputs[0]
    if padding:
        quantised = build.pad(quantised, padding.before, padding.after, quantised.dtype.limits[0])
    return applied_to(dq, node.with_inputs([windows.with_inputs([quantised])]))


@rule(Quantise, "quantise_before_view")
def quantise_before_view(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    """Moves a per-tensor Q up through a view.

    A constant factor on the view, such as attention's scale, is folded into the Q's scale.
    """
    x, scale, zero = node.inputs
    step = build.uniform_value(scale)
    if step is None or build.uniform_value(zero) is None or not rewriter.used_once(x):
        return None
    if isinstance(x.op, views.Rearrangement):
        return Node(x.op, [applied_to(node, x.inputs[0])], (*(x.origin or ()), *(node.origin or ())))
    for view, other in either_order(x) if ops.is_fn(x, Fn.MUL) and x.dtype is DType.F32 else ():
        factor = build.uniform_value(other)
        if isinstance(view.op, views.Rearrangement) and factor and 2**-10 <= factor <= 2**10:
            return node.with_inputs([view, build.full(x.shape, step / factor, x.dtype), zero])
    return None


@rule(Quantise, "drop_relu")
def drop_relu_before_q(node: Node, op: Quantise, rewriter: Rewriter) -> Node | None:
    """Drops a ReLU before a Q whose zero point is its lowest value, since the Q's clamp does the same."""
    x, scale, zero = node.inputs
    if not ops.is_fn(x, Fn.RELU) or op.to.is_float or (build.uniform_value(scale) or 0) <= 0:
        return None
    if build.uniform_value(zero) != op.to.limits[0] or not rewriter.used_once(x):
        return None
    return Node(op, [x.inputs[0], scale, zero], (*(x.origin or ()), *(node.origin or ())))


@rule(ops.Dot, "pack_along_k")
def pack_along_k(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Repacks 4-bit [K, N] weights, whose bytes hold two columns in an ONNX file, so that each holds two rows."""
    weights = node.inputs[1]
    if weights.rank != 2 or not is_quantised_weight(weights):
        return None
    return (repacked := _repacked(weights)) and node.with_inputs([node.inputs[0], repacked])


def _repacked(node: Node) -> Node | None:
    if isinstance(node.op, Unpack):
        packed = ops.value_of(node.inputs[0])
        if packed is None or node.op.per_byte != 2 or node.rank != 2 or len(packed) % 2:
            return None
        even, odd = packed[::2], packed[1::2]
        columns = np.stack([even & 15 | odd << 4, even >> 4 | odd & 0xF0], axis=-1).reshape(len(even), -1)
        return build.swap_last(quantisation.unpack(build.constant(columns.T), node.op.to))
    keeps_columns = isinstance(node.op, Dequantise | views.Reshape | views.Slice | views.Pad)
    if keeps_columns and node.inputs[0].shape[-1:] == node.shape[-1:] and (source := _repacked(node.inputs[0])):
        return node.with_inputs([source, *node.inputs[1:]])
    return None


@rule(ops.Pointwise, "level_is_a_number")
def fold_isnan_of_dq(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Folds isnan(DQ(q)) to false, where q holds integers and the scale is finite."""
    dq = node.inputs[0]
    if op.fn is not Fn.ISNAN or not _is_per_tensor_dq(dq) or dq.inputs[0].dtype.is_float:
        return None
    return build.full(node.shape, False, DType.BOOL) if np.isfinite(build.uniform_value(dq.inputs[1]) or 0) else None


def _is_per_tensor_dq(node: Node) -> bool:
    """Returns whether the node dequantises an 8-bit activation with one constant scale and zero point."""
    if not dequantises_bytes(node) or is_quantised_weight(node):
        return False
    return all(build.uniform_value(parameter) is not None for parameter in node.inputs[1:])
