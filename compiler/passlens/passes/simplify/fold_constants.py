"""Computes what is known when compiling, and removes empty tensors. A broadcast constant is never expanded."""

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

# A folded result may be this many elements larger than twice its operands; beyond that a kernel computes it.
GROWTH_ALLOWANCE = 1 << 16
SMALLEST_NARROW_WEIGHT = 256  # elements


def fold_constants(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, drop_empty, evaluate_constant, find_repeats)


@rule(Op)
def evaluate_constant(node: Node, op: Op, rewriter: Rewriter) -> Node | None:
    if not node.inputs or not all(map(_is_known, node.inputs)) or _stays_narrow(node):
        return None
    if isinstance(op, views.LookUp):  # its table stays small
        number = build.uniform_value(node.inputs[0])
        return None if number is None else build.full(node.shape, number, node.dtype)
    values = [widened(operand) for operand in node.inputs]
    if _elements_touched(node, values) > 2 * sum(compact(value).size for value in values) + GROWTH_ALLOWANCE:
        return None
    return build.constant(evaluate(node, values))


def _is_known(node: Node) -> bool:
    return isinstance(node.op, ops.Constant) or is_quantised_weight(node)


def _stays_narrow(node: Node) -> bool:
    """A matrix, a filter or a table of 8 bits or fewer is left for the kernels that read it to dequantise."""
    if not is_quantised_weight(node):
        return False
    if isinstance(node.op, Dequantise):
        return node.inputs[0].dtype.size == 1 and node.rank > 1 and node.type.size >= SMALLEST_NARROW_WEIGHT
    return node.type.size >= SMALLEST_NARROW_WEIGHT


def widened(node: Node) -> Array:
    """The value of a constant, or of a narrow weight."""
    value = ops.value_of(node)
    return evaluate(node, [widened(operand) for operand in node.inputs]) if value is None else value


def _elements_touched(node: Node, values: list[Array]) -> int:
    if isinstance(node.op, views.Broadcast | views.Transpose | views.Slice):
        return 0
    if isinstance(node.op, ops.Elementwise):
        return math.prod(build.common_shape(*(compact(value).shape for value in values)))
    if isinstance(node.op, views.Reshape) and compact(values[0]).size == 1:
        return 0
    return node.type.size if isinstance(node.op, views.Take) else max(node.type.size, *(v.size for v in values))


@rule(Op)
def drop_empty(node: Node, op: Op, rewriter: Rewriter) -> Node | None:
    """No kernel reads or writes a tensor with no elements."""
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


@rule(ops.Constant)
def find_repeats(node: Node, op: ops.Constant, rewriter: Rewriter) -> Node | None:
    """Exporters spell out masks and index tables whose rows are all equal. As broadcasts they simplify further."""
    if node.dtype.is_float:
        return None
    value = dense = compact(np.asarray(op.value))
    if not 1 < value.size <= GROWTH_ALLOWANCE:
        return None
    for axis in range(value.ndim):
        if (value == (first := value.take([0], axis))).all():
            value = first
    return build.constant(np.broadcast_to(value, node.shape)) if value.size < dense.size else None
