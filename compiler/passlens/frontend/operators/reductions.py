"""Imports the Reduce operators, ArgMax, ArgMin and Hardmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from passlens.frontend.call import Call, operator
from passlens.ir import build
from passlens.ir.build import apply, cast, reduce
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import DType


def _l2_norm(x: Node, axes: Sequence[int]) -> Node:
    floats = build.in_floats(x)
    return apply(Fn.SQRT, reduce(ReduceOp.SUM, build.mul(floats, floats), axes))


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    floats = build.in_floats(x)
    maximum = reduce(ReduceOp.MAX, floats, axes)
    shift = build.where(apply(Fn.LT, apply(Fn.ABS, maximum), float("inf")), maximum, 0)
    total = reduce(ReduceOp.SUM, apply(Fn.EXP, build.sub(floats, shift)), axes)
    return build.add(apply(Fn.LOG, total), shift)


_REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "ReduceSum": lambda x, axes: reduce(ReduceOp.SUM, x, axes),
    "ReduceProd": lambda x, axes: reduce(ReduceOp.PROD, x, axes),
    "ReduceMax": lambda x, axes: reduce(ReduceOp.MAX, x, axes),
    "ReduceMin": lambda x, axes: reduce(ReduceOp.MIN, x, axes),
    "ReduceMean": build.mean,
    "ReduceL1": lambda x, axes: reduce(ReduceOp.SUM, apply(Fn.ABS, x), axes),
    "ReduceL2": _l2_norm,
    "ReduceSumSquare": lambda x, axes: reduce(ReduceOp.SUM, build.mul(x, x), axes),
    "ReduceLogSum": lambda x, axes: apply(Fn.LOG, reduce(ReduceOp.SUM, build.in_floats(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _shaped(call: Call, result: Node, axes: Sequence[int]) -> Node:
    if call.attribute("keepdims", 1):
        return result
    return build.reshape(result, (size for axis, size in enumerate(result.shape) if axis not in axes))


@operator(*_REDUCTIONS)
def reduction(call: Call) -> Node:
    x = call[0]
    every_axis = () if call.attribute("noop_with_empty_axes", 0) else range(x.rank)
    axes = build.axes_of(call.integers(1, "axes", ()) or every_axis, x.rank)
    result = _REDUCTIONS[call.node.op_type](cast(x, DType.U8 if x.dtype is DType.BOOL else x.dtype.compute), axes)
    return _shaped(call, cast(result, x.dtype), axes)


def extreme_position(x: Node, reduce_op: ReduceOp, axis: int, last: bool = False) -> Node:
    """Returns the index of the first (or last) maximum or minimum along the axis. A NaN counts as both."""
    hit = apply(Fn.EQ, x, reduce(reduce_op, x, [axis]))
    if x.dtype.is_float:
        hit = apply(Fn.OR, hit, apply(Fn.ISNAN, x))
    pick, miss = (ReduceOp.MAX, 0) if last else (ReduceOp.MIN, x.shape[axis] - 1)
    return reduce(pick, build.where(hit, build.iota(x.shape, axis), miss), [axis])


@operator("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Node:
    axis = build.axis_of(call.attribute("axis", 0), call[0].rank)
    reduce_op = ReduceOp.MAX if call.node.op_type == "ArgMax" else ReduceOp.MIN
    return _shaped(call, extreme_position(call[0], reduce_op, axis, call.attribute("select_last_index", 0)), [axis])


@operator("Hardmax")
def hardmax(call: Call) -> Node:
    x = call[0]
    axis = build.axis_of(call.attribute("axis", -1 if call.opset >= 13 else 1), x.rank)
    if call.opset < 13:
        x = build.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    hit = apply(Fn.EQ, build.iota(x.shape, axis), extreme_position(x, ReduceOp.MAX, axis))
    return build.reshape(cast(hit, x.dtype), call[0].shape)
