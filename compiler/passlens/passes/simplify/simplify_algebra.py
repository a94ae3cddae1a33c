"""Algebraic rewrites. None changes what a NaN or an infinity does."""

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
_TAME_FACTORS = (2.0**-10, 2.0**10)


def simplify_algebra(graph: Graph, context: Context) -> Graph:
    rules = (neutral_element, known_condition, divide_by_constant, cast_round_trip, bias_before_reshape, scale_product)
    return rewrite(graph, context, *rules, merge_views)  # some of the rules leave one view on another


@rule(ops.Pointwise)
def neutral_element(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    neutral = 1 if op.fn is Fn.AND and node.dtype is DType.BOOL else _NEUTRAL.get(op.fn)
    if neutral is None:
        return None
    pairs = either_order(node) if op.fn in _COMMUTATIVE else [node.inputs]
    return next((x for x, other in pairs if build.uniform_value(other) == neutral), None)


@rule(ops.Pointwise)
def known_condition(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    if op.fn is not Fn.WHERE or (condition := build.uniform_value(node.inputs[0])) is None:
        return None
    return node.inputs[1 if condition else 2]


@rule(ops.Pointwise)
def divide_by_constant(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Only by a power of two, where the product is the same to the last bit."""
    if op.fn is not Fn.DIV or not node.dtype.is_float:
        return None
    divisor = build.uniform_value(node.inputs[1])
    if divisor is None or not _is_tame(divisor) or math.frexp(divisor)[0] != 0.5:
        return None
    return build.mul(node.inputs[0], 1 / divisor)


@rule(ops.Cast)
def cast_round_trip(node: Node, op: ops.Cast, rewriter: Rewriter) -> Node | None:
    (wide,) = node.inputs
    if not isinstance(wide.op, ops.Cast) or wide.inputs[0].dtype is not node.dtype:
        return None
    same_kind = node.dtype.is_float == wide.dtype.is_float and wide.dtype.size > node.dtype.size
    return wide.inputs[0] if same_kind or node.dtype is DType.BOOL else None


@rule(ops.Pointwise)
def bias_before_reshape(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Puts a bias next to its matrix product, where horizontal fusion looks for it."""
    for x, bias in either_order(node) if op.fn is Fn.ADD else ():
        if not isinstance(x.op, views.Reshape) or not rewriter.used_once(x) or (value := ops.value_of(bias)) is None:
            continue
        product, row = x.inputs[0], compact(value)
        if isinstance(product.op, ops.Dot) and row.shape[-1:] == product.shape[-1:] == (row.size,):
            spread = build.constant(np.broadcast_to(row.reshape(-1), product.shape))
            return build.reshape(build.add(product, spread), node.shape)
    return None


@rule(ops.Dot)
def scale_product(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Scales a product instead of its factors, which would take a kernel each."""
    has_weights = any(isinstance(operand.op, ops.Constant) or is_quantised_weight(operand) for operand in node.inputs)
    if has_weights and op.operands.dtype is DType.F16 and node.dtype is not DType.F16:
        return None  # this is no attention, and the scale may be what brings the activations into float16's range
    (a, first), (b, second) = (_without_scale(operand, rewriter) for operand in node.inputs)
    return None if (a, b) == node.inputs else build.mul(node.with_inputs([a, b]), first * second)


def _without_scale(node: Node, rewriter: Rewriter) -> tuple[Node, float]:
    source, between = node, []
    while isinstance(source.op, views.Rearrangement) and rewriter.used_once(source):
        between.append(source)
        source = source.inputs[0]
    for x, other in either_order(source) if ops.is_fn(source, Fn.MUL) and rewriter.used_once(source) else ():
        # A scale on a plain view is attention's. Any other fuses where it is, and may be what keeps fp16 in range.
        if isinstance(x.op, views.View) and (scale := build.uniform_value(other)) is not None and _is_tame(scale):
            for view in reversed(between):
                x = view.with_inputs([x])
            return x, scale
    return node, 1


def _is_tame(factor: float) -> bool:
    return _TAME_FACTORS[0] <= factor <= _TAME_FACTORS[1]
