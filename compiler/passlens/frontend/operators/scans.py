"""Running sums and products, and the largest elements."""

from __future__ import annotations

import math

from passlens.frontend.call import Call, operator
from passlens.ir import build, views
from passlens.ir.build import apply, cast, reshape, where
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, Fold, require
from passlens.ir.types import DType

_RADIX = 32  # the most terms that one round of a running sum folds
_BLOCK = 64  # the fewest elements that one round of TopK ranks among each other


@operator("CumSum", "CumProd")
def running(call: Call) -> Node:
    """Each round folds a window of the last round's results, so the work is n log n in a few kernels."""
    fold, source = Fold.SUM if call.node.op_type == "CumSum" else Fold.PROD, call[0]
    (axis,) = call.integers(1)
    x = build.move_axis(cast(source, source.dtype.compute), axis, -1)
    length, identity, none = x.shape[-1], fold.identity(x.dtype), (0,) * x.rank
    if not x.type.size:
        return source

    def extended(x: Node, count: int) -> Node:
        room = (*none[1:], count)
        return build.pad(x, *((none, room) if call.attribute("reverse", 0) else (room, none)), identity)

    if call.attribute("exclusive", 0):
        x = build.slice_axis(extended(x, 1), x.rank - 1, call.attribute("reverse", 0), length)
    rounds = max(math.ceil(math.log(length, _RADIX)), 1)
    radix, reach = math.ceil(length ** (1 / rounds)), 1
    while reach < length:
        taps = min(radix, -(-length // reach))
        windows = Node(views.Window((taps,), (1,), (reach,)), [extended(x, (taps - 1) * reach)])
        x, reach = reshape(build.reduce(fold, windows, [-1]), x.shape), reach * taps
    return cast(build.move_axis(x, -1, axis), source.dtype)


@operator("TopK")
def top_k(call: Call) -> list[Node]:
    """A tournament: each round keeps the best k of every block, so the work grows with n times k."""
    axis, largest = call.attribute("axis", -1), bool(call.attribute("largest", 1))
    source = build.move_axis(call[0], axis, -1)
    k = call.integers(1)[0] if call.opset >= 10 else call.attribute("k")
    require(0 <= k <= source.shape[-1], f"k = {k} does not fit axis {axis}", call[0].type)
    rows, shape = math.prod(source.shape[:-1]), (*source.shape[:-1], k)
    if not rows * k:
        return [build.move_axis(build.full(shape, 0, dtype), -1, axis) for dtype in (source.dtype, DType.I64)]
    values = reshape(source, (rows, source.shape[-1]))
    places, block = build.iota(values.shape, 1), max(_BLOCK, 4 * k)
    # Padding comes last and never beats anything, so it loses every tie.
    worst = source.dtype.limits[0] if largest else math.nan if source.dtype.is_float else source.dtype.limits[1]
    while True:
        blocks = -(-values.shape[1] // block)
        size = -(-values.shape[1] // blocks)
        room = (0, blocks * size - values.shape[1])
        values, places = (
            reshape(build.pad(x, (0, 0), room, fill), (rows * blocks, size))
            for x, fill in ((values, worst), (places, 0))
        )
        best = _best(values, k, largest)
        values, places = (reshape(Node(views.Take(1), [x, best]), (rows, blocks * k)) for x in (values, places))
        if blocks == 1:
            return [build.move_axis(reshape(x, shape), -1, axis) for x in (values, places)]


def _best(values: Node, k: int, largest: bool) -> Node:
    """The positions of each row's best k elements, in order. NaN is the largest, and ties go to the earlier one."""
    rows, size = values.shape
    own, other = reshape(values, (rows, size, 1)), reshape(values, (rows, 1, size))
    low, high = (own, other) if largest else (other, own)
    position = cast(build.iota((1, 1, size), 2), DType.I32)
    earlier = apply(Fn.LT, position, reshape(position, (1, size, 1)))
    ahead = apply(Fn.OR, _below(low, high), apply(Fn.AND, earlier, apply(Fn.NOT, _below(high, low))))
    rank = reshape(build.reduce(Fold.SUM, cast(ahead, DType.I32), [2]), (rows, 1, size))
    chosen = where(apply(Fn.EQ, rank, cast(build.iota((1, k, 1), 1), DType.I32)), position, 0)
    return reshape(build.reduce(Fold.MAX, chosen, [2]), (rows, k))


def _below(a: Node, b: Node) -> Node:
    if not a.dtype.is_float:
        return apply(Fn.LT, a, b)
    return apply(Fn.NOT, apply(Fn.OR, apply(Fn.LE, b, a), apply(Fn.ISNAN, a)))
