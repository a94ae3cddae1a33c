"""Imports CumSum, CumProd and TopK."""

from __future__ import annotations

import math

from passlens.frontend.call import Call, operator
from passlens.ir import build, views
from passlens.ir.build import cast, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import ReduceOp, require
from passlens.ir.ordering import sort
from passlens.ir.symbolic import largest
from passlens.ir.types import DType

_RADIX = 32  # the most terms that one round of a prefix sum combines


@operator("CumSum", "CumProd")
def cumulative(call: Call) -> Node:
    """Imports CumSum or CumProd as a prefix scan in a few rounds.

    Each round reduces a window of the previous round's results, so the work is n log n in a few kernels.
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
    length = largest(length)  # the rounds for the longest axis serve any shorter one
    rounds = max(math.ceil(math.log(length, _RADIX)), 1)
    radix, reach = math.ceil(length ** (1 / rounds)), 1
    while reach < length:
        taps = min(radix, -(-length // reach))
        windows = Node(views.Window((taps,), (1,), (reach,)), [extended(x, (taps - 1) * reach)])
        x, reach = reshape(build.reduce(reduce_op, windows, [-1]), x.shape), reach * taps
    return cast(build.move_axis(x, -1, axis), source.dtype)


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
