"""Imports CumSum, CumProd and TopK."""

from __future__ import annotations

import math

from passlens.frontend.call import Call, operator
from passlens.ir import build, views
from passlens.ir.build import cast, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Pointwise, ReduceOp, require
from passlens.ir.ordering import sort
from passlens.ir.recurrence import Instruction, Keeps, Recurrence
from passlens.ir.symbolic import largest
from passlens.ir.types import DType

_RADIX = 32  # the most terms that one round of a prefix sum combines
_LEAST_NEIGHBOURS, _LEAST_LANES = 32, 4096  # for a recurrence: one warp, and one on each multiprocessor


@operator("CumSum", "CumProd")
def cumulative(call: Call) -> Node:
    """Imports CumSum or CumProd as a prefix scan in a few rounds.

    Each round reduces a window of the previous round's results, so the work is n log n in a few kernels. Where many
    neighbours in memory are scanned side by side, a recurrence takes them through the axis in one pass.
    """
    reduce_op, source = ReduceOp.SUM if call.node.op_type == "CumSum" else ReduceOp.PROD, call[0]
    (axis,) = call.integers(1)
    x = build.move_axis(cast(source, source.dtype.compute), axis, -1)
    length, identity, none = x.shape[-1], reduce_op.identity(x.dtype), (0,) * x.rank
    if not x.type.size:
        return source

    def extended(x: Node, count: int) -> Node:
        padding = (*none[1:], count)
        return build.pad(x, *((none, padding) if call.attribute("reverse", 0) else (padding, none)), identity)

    if call.attribute("exclusive", 0):
        x = build.slice_axis(extended(x, 1), x.rank - 1, call.attribute("reverse", 0), length)
    if not call.static_values.is_for_a_range and _has_many_lanes(source, axis):
        return cast(build.move_axis(_recurrence(x, reduce_op, call.attribute("reverse", 0)), 0, axis), source.dtype)
    length = largest(length)  # the rounds for the longest axis serve any shorter one
    rounds = max(math.ceil(math.log(length, _RADIX)), 1)
    radix, reach = math.ceil(length ** (1 / rounds)), 1
    while reach < length:
        taps = min(radix, -(-length // reach))
        windows = Node(views.Window((taps,), (1,), (reach,)), [extended(x, (taps - 1) * reach)])
        x, reach = reshape(build.reduce(reduce_op, windows, [-1]), x.shape), reach * taps
    return cast(build.move_axis(x, -1, axis), source.dtype)


def _has_many_lanes(x: Node, axis: int) -> bool:
    axis = build.axis_of(axis, x.rank)
    return math.prod(x.shape[axis + 1 :]) >= _LEAST_NEIGHBOURS and x.type.size >= _LEAST_LANES * x.shape[axis]


def _recurrence(x: Node, reduce_op: ReduceOp, reverse: bool) -> Node:
    """Scans the last axis step by step, and returns the results with that axis first."""
    steps = build.move_axis(build.flip(x, x.rank - 1) if reverse else x, -1, 0)
    first = build.full(steps.shape[1:], reduce_op.identity(x.dtype), x.dtype)
    states = Node(Recurrence((Instruction(Pointwise(reduce_op.fn), (0, 1)),), Keeps.STATES), [first, steps])
    return build.flip(states, 0) if reverse else states


@operator("TopK")
def top_k(call: Call) -> list[Node]:
    axis, descending = call.attribute("axis", -1), bool(call.attribute("largest", 1))
    source = build.move_axis(call[0], axis, -1)
    k = call.integers(1)[0] if call.opset >= 10 else call.attribute("k")
    require(0 <= k <= source.shape[-1], f"k = {k} does not fit axis {axis}", call[0].type)
    rows, shape = math.prod(source.shape[:-1]), (*source.shape[:-1], k)
    if not rows * k:
        return [build.move_axis(build.full(shape, 0, dtype), -1, axis) for dtype in (source.dtype, DType.I64)]
    values = reshape(source, (rows, source.shape[-1]))
    indices = sort(values, k, descending)
    return [build.move_axis(reshape(x, shape), -1, axis) for x in (Node(views.Take(1), [values, indices]), indices)]
