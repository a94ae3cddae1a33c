"""Evaluates nodes whose operands are all constant, and removes empty tensors.

A broadcast constant is never expanded, and quantised weights are not dequantised.
"""

from __future__ import annotations

import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.quantisation import Dequantise, is_quantised_weight
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule

# A folded result may have twice its operands' elements, plus this many. A kernel computes any larger result.
GROWTH_ALLOWANCE = 1 << 16
SMALLEST_QUANTISED_WEIGHT = 256  # elements; smaller quantised constants are dequantised at compile time


def fold_constants(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, drop_empty_tensor, evaluate_constant, repeats_to_broadcast)


@rule(Op, "evaluate_constant")
def evaluate_constant(node: Node, op: Op, rewriter: Rewriter) -> Node | None:
    if not node.inputs or not all(map(_is_known, node.inputs)) or _stays_quantised(node):
        return None
    if isinstance(op, views.LookUp):  # folding would expand its small table
        number = build.uniform_value(node.inputs[0])
        return None if number is None else build.full(node.shape, number, node.dtype)
    values = [dequantised_value(operand) for operand in node.inputs]
    if _elements_touched(node, values) > 2 * sum(compact(value).size for value in values) + GROWTH_ALLOWANCE:
        return None
    return build.constant(evaluate(node, values))


def _is_known(node: Node) -> bool:
    return isinstance(node.op, ops.Constant) or is_quantised_weight(node)


def _stays_quantised(node: Node) -> bool:
    """Returns whether the node is a weight of 8 bits or fewer, which kernels dequantise as they read it."""
    if not is_quantised_weight(node):
        return False
    if isinstance(node.op, Dequantise):
        is_narrow = node.inputs[0].dtype.size == 1 or is_quantised_weight(node.inputs[0])
        return is_narrow and node.rank > 1 and node.type.size >= SMALLEST_QUANTISED_WEIGHT
    return node.type.size >= SMALLEST_QUANTISED_WEIGHT


def dequantised_value(node: Node) -> Array:
    """Returns the value of a constant, or the dequantised value of quantised weights."""
    value = ops.value_of(node)
    return evaluate(node, [dequantised_value(operand) for operand in node.inputs]) if value is None else value


def _elements_touched(node: Node, values: list[Array]) -> int:
    """Returns roughly how many elements evaluating the node would read or write."""
    if isinstance(node.op, views.Broadcast | views.Transpose | views.Slice):
        return 0
    if isinstance(node.op, ops.Elementwise):
        return math.prod(build.common_shape(*(compact(value).shape for value in values)))
    if isinstance(node.op, views.Reshape) and compact(values[0]).size == 1:
        return 0
    return node.type.size if isinstance(node.op, views.Take) else max(node.type.size, *(v.size for v in values))


@rule(Op, "drop_empty")
def drop_empty_tensor(node: Node, op: Op, rewriter: Rewriter) -> Node | None:
    """Replaces a node that has an empty operand or result, so that no kernel handles an empty tensor."""
    if not node.inputs or (0 not in node.shape and all(0 not in operand.shape for operand in node.inputs)):
        return None
    match op:
        case views.Concat(axis) if node.type.size:
            return build.concat(node.inputs, axis)
        case ops.Reduce(reduce_op):
            return build.full(node.shape, reduce_op.identity(node.dtype), node.dtype)
        case views.Pad(fill=fill):
            return build.full(node.shape, fill, node.dtype)
    return build.full(node.shape, 0, node.dtype)


@rule(ops.Constant, "find_repeats")
def repeats_to_broadcast(node: Node, op: ops.Constant, rewriter: Rewriter) -> Node | None:
    """Turns a mask or index table whose rows are all equal into a broadcast, which simplifies further."""
    if node.dtype.is_float:
        return None
    value = dense = compact(np.asarray(op.value))
    if not 1 < value.size <= GROWTH_ALLOWANCE:
        return None
    for axis in range(value.ndim):
        if (value == (first := value.take([0], axis))).all():
            value = first
    return build.constant(np.broadcast_to(value, node.shape)) if value.size < dense.size else None
