"""Removes arithmetic that does nothing, and moves scales and biases to where they fuse.

No rule changes how a NaN or an infinity propagates.
"""

from __future__ import annotations

import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.types import DType, compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule
from passlens.passes.simplify.simplify_reshapes import merge_views

_NEUTRAL = {Fn.ADD: 0, Fn.SUB: 0, Fn.MUL: 1, Fn.DIV: 1, Fn.OR: 0, Fn.XOR: 0}
_COMMUTATIVE = (Fn.ADD, Fn.MUL, Fn.OR, Fn.XOR, Fn.AND)
_MODERATE_SCALES = (2.0**-10, 2.0**10)  # scales in this range are safe to move
_TINY_SIDE, _MANY_MATRICES = 4, 1024


def simplify_algebra(graph: Graph, context: Context) -> Graph:
    rules = (
        drop_identity_op,
        resolve_constant_where,
        division_to_multiplication,
        drop_cast_round_trip,
        bias_before_reshape,
        scale_after_matmul,
        tiny_matmuls_as_sums,
    )
    return rewrite(graph, context, *rules, merge_views)  # some of the rules leave one view on another


@rule(ops.Pointwise, "neutral_element")
def drop_identity_op(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Turns x + 0, x * 1 and the like into x."""
    neutral = 1 if op.fn is Fn.AND and node.dtype is DType.BOOL else _NEUTRAL.get(op.fn)
    if neutral is None:
        return None
    pairs = either_order(node) if op.fn in _COMMUTATIVE else [node.inputs]
    return next((x for x, other in pairs if build.uniform_value(other) == neutral), None)


@rule(ops.Pointwise, "known_condition")
def resolve_constant_where(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Turns a `where` with a constant condition into the branch that it picks."""
    if op.fn is not Fn.WHERE or (condition := build.uniform_value(node.inputs[0])) is None:
        return None
    return node.inputs[1 if condition else 2]


@rule(ops.Pointwise, "divide_by_constant")
def division_to_multiplication(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Turns a division by a power of two into a multiplication, which gives the same bits."""
    if op.fn is not Fn.DIV or not node.dtype.is_float:
        return None
    divisor = build.uniform_value(node.inputs[1])
    if divisor is None or not _is_moderate(divisor) or math.frexp(divisor)[0] != 0.5:
        return None
    return build.mul(node.inputs[0], 1 / divisor)


@rule(ops.Cast, "cast_round_trip")
def drop_cast_round_trip(node: Node, op: ops.Cast, rewriter: Rewriter) -> Node | None:
    """Removes a cast to a larger type and back."""
    (inner,) = node.inputs
    if not isinstance(inner.op, ops.Cast) or inner.inputs[0].dtype is not node.dtype:
        return None
    same_kind = node.dtype.is_float == inner.dtype.is_float and inner.dtype.size > node.dtype.size
    return inner.inputs[0] if same_kind or node.dtype is DType.BOOL else None


@rule(ops.Pointwise, "bias_before_reshape")
def bias_before_reshape(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Moves a bias next to its matmul, where `fuse_horizontal` looks for it."""
    for x, bias in either_order(node) if op.fn is Fn.ADD else ():
        if not isinstance(x.op, views.Reshape) or not rewriter.used_once(x) or (value := ops.value_of(bias)) is None:
            continue
        matmul, row = x.inputs[0], compact(value)
        if isinstance(matmul.op, ops.Dot) and row.shape[-1:] == matmul.shape[-1:] == (row.size,):
            spread = build.constant(np.broadcast_to(row.reshape(-1), matmul.shape))
            return build.reshape(build.add(matmul, spread), node.shape)
    return None


@rule(ops.Dot, "scale_product")
def scale_after_matmul(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Turns (a * s) @ (b * t) into (a @ b) * (s * t), since scaling each operand would take a kernel."""
    has_weights = any(isinstance(operand.op, ops.Constant) or is_quantised_weight(operand) for operand in node.inputs)
    if has_weights and op.operands.dtype is DType.F16 and node.dtype is not DType.F16:
        return None  # this is not attention, and the scale may be what keeps the activations in float16's range
    (a, first), (b, second) = (_without_scale(operand, rewriter) for operand in node.inputs)
    return None if (a, b) == node.inputs else build.mul(node.with_inputs([a, b]), first * second)


@rule(ops.Dot, "tiny_matmuls")
def tiny_matmuls_as_sums(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Computes a large batch of tiny matmuls, such as rotations of points, as sums. Each would take a whole tile."""
    a, b = node.inputs
    is_tiny = max(*a.shape[-2:], b.shape[-1]) <= _TINY_SIDE
    if not is_tiny or math.prod(node.shape[:-2]) < _MANY_MATRICES or op.operands.are_8_bit:
        return None
    return build.cast(build.matmul_as_sums(*(build.cast(x, node.dtype.compute) for x in node.inputs)), node.dtype)


def _without_scale(node: Node, rewriter: Rewriter) -> tuple[Node, float]:
    """Splits a matmul operand into an unscaled node and a constant scale, which is 1 if none can be moved."""
    source, between = node, []
    while isinstance(source.op, views.Rearrangement) and rewriter.used_once(source):
        between.append(source)
        source = source.inputs[0]
    divides = ops.is_fn(source, Fn.DIV)
    pairs = [source.inputs] if divides else either_order(source) if ops.is_fn(source, Fn.MUL) else []
    for x, other in pairs if rewriter.used_once(source) else ():
        # Attention scales a plain view. Any other scale fuses where it is, and may be what keeps fp16 in range.
        if isinstance(x.op, views.View) and (scale := build.uniform_value(other)) is not None and _is_moderate(scale):
            for view in reversed(between):
                x = view.with_inputs([x])
            return x, 1 / scale if divides else scale
    return node, 1


def _is_moderate(number: float) -> bool:
    return _MODERATE_SCALES[0] <= number <= _MODERATE_SCALES[1]
