"""Swaps an average pool with a 1x1 convolution, where the other order has less work. Both are linear, so they commute.

conv(pool(x))  ->  pool(conv(x))    if the pool keeps the pixels, and the convolution has few filters
pool(conv(x))  ->  conv(pool(x))    if the pool shrinks the image
"""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.conv.matching import conv_and_bias, is_pointwise_conv
from passlens.passes.rewrite import Rewriter, rewrite, rule


class _Pool(Struct, frozen=True):
    """An average pool of the image `x`. It applies `fn` to each window's sum and its count."""

    x: Node
    pad: views.Pad | None
    window: views.Window
    fn: Fn
    counts: Array

    def of(self, image: Node) -> Node:
        """Builds the same pool of another image, which has the same pixels."""
        wide = build.cast(image, image.dtype.compute)
        windows = Node(self.window, [Node(self.pad, [wide]) if self.pad else wide])
        sums = build.reduce(ReduceOp.SUM, windows, range(image.rank, windows.rank))
        total = build.reshape(sums, windows.shape[: image.rank])
        return build.cast(build.apply(self.fn, total, build.constant(self.counts)), image.dtype)


def reorder_pools(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, convolve_before_pool, pool_before_convolution)


@rule(ops.Conv, "convolve_before_pool")
def convolve_before_pool(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    pooled, w = node.inputs
    pool = _match_pool(pooled, rewriter) if is_pointwise_conv(node) and rewriter.used_once(pooled) else None
    if pool is None or _pixels(pool.x) > _pixels(node) or 2 * node.shape[1] > pooled.shape[1]:
        return None
    return pool.of(Node(op, [pool.x, w])) if _is_finite(w) else None


@rule(ops.Elementwise, "pool_before_convolution")
def pool_before_convolution(node: Node, op: ops.Elementwise, rewriter: Rewriter) -> Node | None:
    pool = _match_pool(node, rewriter)
    found = conv_and_bias(pool.x, rewriter) if pool and not pool.pad else None
    if not (pool and found and is_pointwise_conv(found[0])):
        return None
    conv, bias = found
    x, w = conv.inputs
    shrinkage, taps = _pixels(x) // _pixels(node), math.prod(pool.window.taps)
    is_mean = pool.counts.size == 1 and math.isclose(pool.counts.item(), taps if pool.fn is Fn.DIV else 1 / taps)
    if shrinkage < 2 or x.shape[1] > shrinkage * conv.shape[1] or not (is_mean and _is_finite(w)):
        return None
    result = Node(conv.op, [pool.of(x), w])
    shift = ops.value_of(bias) if bias else None
    return result if shift is None else build.add(result, build.constant(compact(shift)))


def _is_finite(filters: Node) -> bool:
    """Returns whether the filters are finite constants. An infinite one gives NaN in one order and not in the other."""
    value = ops.value_of(filters)
    return is_quantised_weight(filters) if value is None else bool(np.isfinite(value).all())


def _pixels(image: Node) -> int:
    return math.prod(image.shape[2:])


def _match_pool(result: Node, rewriter: Rewriter) -> _Pool | None:
    """Describes the average pool that ends in this node, if no other node reads its steps."""
    mean = result.inputs[0] if isinstance(result.op, ops.Cast) else result
    if not (isinstance(mean.op, ops.Pointwise) and mean.op.fn in (Fn.DIV, Fn.MUL)):
        return None
    node, counts, steps = mean.inputs[0], ops.value_of(mean.inputs[1]), []
    for kind in (views.Reshape, ops.Reduce, views.Window):
        if not isinstance(node.op, kind) or not rewriter.used_once(node):
            return None
        steps.append(node)
        (node,) = node.inputs
    _, sums, windows = steps
    assert isinstance(sums.op, ops.Reduce) and isinstance(windows.op, views.Window)
    pad = node.op if isinstance(node.op, views.Pad) else None
    x = node.inputs[0] if pad else node
    x = x.inputs[0] if isinstance(x.op, ops.Cast) and mean is not result else x
    if counts is None or x.dtype is not result.dtype or x.dtype.compute is not mean.dtype or not x.dtype.is_float:
        return None
    sums_taps = sums.op.reduce_op is ReduceOp.SUM and sums.shape == (*result.shape, *[1] * (x.rank - 2))
    sums_taps = sums_taps and result.shape == windows.shape[: x.rank]
    treats_channels_alike = result.shape[:2] == x.shape[:2] and compact(counts).shape[:2] == (1, 1)
    if not (sums_taps and treats_channels_alike) or (pad and pad.fill != 0):
        return None
    return _Pool(x, pad, windows.op, mean.op.fn, compact(counts))
