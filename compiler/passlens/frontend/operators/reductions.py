"""Reductions over axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passlens.frontend.call import Call, operator
from passlens.ir import build
from passlens.ir.build import apply, cast, reduce
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, Fold
from passlens.ir.types import DType


def _in_floats(fn: Fn, x: Node) -> Node:
    return apply(fn, x) if x.dtype.is_float else cast(apply(fn, cast(x, DType.F64)), x.dtype)


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    wide = x if x.dtype.is_float else cast(x, DType.F64)
    top = reduce(Fold.MAX, wide, axes)
    shift = build.where(apply(Fn.LT, apply(Fn.ABS, top), float("inf")), top, 0)
    total = reduce(Fold.SUM, apply(Fn.EXP, build.sub(wide, shift)), axes)
    return cast(build.add(apply(Fn.LOG, total), shift), x.dtype)


_REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "ReduceSum": lambda x, axes: reduce(Fold.SUM, x, axes),
    "ReduceProd": lambda x, axes: reduce(Fold.PROD, x, axes),
    "ReduceMax": lambda x, axes: reduce(Fold.MAX, x, axes),
    "ReduceMin": lambda x, axes: reduce(Fold.MIN, x, axes),
    "ReduceMean": build.mean,
    "ReduceL1": lambda x, axes: reduce(Fold.SUM, apply(Fn.ABS, x), axes),
    "ReduceL2": lambda x, axes: _in_floats(Fn.SQRT, reduce(Fold.SUM, build.mul(x, x), axes)),
    "ReduceSumSquare": lambda x, axes: reduce(Fold.SUM, build.mul(x, x), axes),
    "ReduceLogSum": lambda x, axes: _in_floats(Fn.LOG, reduce(Fold.SUM, x, axes)),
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


@operator("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Node:
    x = call[0]
    axes = [build.axis_of(call.attribute("axis", 0), x.rank)]
    hit = apply(Fn.EQ, x, reduce(Fold.MAX if call.node.op_type == "ArgMax" else Fold.MIN, x, axes))
    if x.dtype.is_float:
        hit = apply(Fn.OR, hit, apply(Fn.ISNAN, x))
    fold, miss = (Fold.MAX, 0) if call.attribute("select_last_index", 0) else (Fold.MIN, x.shape[axes[0]] - 1)
    return _shaped(call, reduce(fold, build.where(hit, build.iota(x.shape, axes[0]), miss), axes), axes)
