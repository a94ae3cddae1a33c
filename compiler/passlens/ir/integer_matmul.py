"""Expresses 8-bit matmuls and convolutions with zero points as plain int8 ones, minus an offset."""

from __future__ import annotations

import functools

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.build import add, cast, mul, sub
from passlens.ir.graph import Node
from passlens.ir.ops import Operands, ReduceOp
from passlens.ir.quantisation import signed
from passlens.ir.types import Array, DType

MAX_TERMS = 2**31 // 255**2  # a longer sum could overflow int32


def matmul_and_offset(a: Node, a_zero: Node, b: Node, b_zero: Node) -> tuple[Node, Node]:
    """Returns an int8 matmul and an offset, whose difference is (a - a_zero) @ (b - b_zero).

    The zero points must not vary along K.
    """
    a, b = signed(a), signed(b)
    a_zero, b_zero = (cast(signed(zero), DType.I32) for zero in (a_zero, b_zero))
    row_sums = build.reduce(ReduceOp.SUM, cast(a, DType.I32), [-1])
    column_sums = build.reduce(ReduceOp.SUM, cast(b, DType.I32), [-2])
    offset = add(mul(a_zero, column_sums), mul(b_zero, sub(row_sums, mul(a_zero, a.shape[-1]))))
    result = build.matmul(a, b, Operands.I8)
    return result, build.broadcast(offset, result.shape)


def centred_filters(filters: Array, zero: Array) -> Array | None:
    """Returns the filters minus their zero points, or None if the result does not fit in int8."""
    centred = filters.astype(np.int16) - zero
    low, high = DType.I8.limits
    return centred.astype(np.int8) if low <= centred.min(initial=0) and centred.max(initial=0) <= high else None


def convolution_and_offset(conv: ops.Conv, x: Node, x_zero: Node, filters: Array) -> tuple[Node, Node]:
    """Returns an int8 convolution and an offset, whose difference is the convolution of x - x_zero.

    x has one zero point. The padding is plain zeros, which need no load, so a pixel's offset counts only the taps that
    lie inside the image.
    """
    result = Node(replace(conv, operands=Operands.I8), [signed(x), build.constant(filters)])
    patterns, pattern_of_pixel = _taps_inside(conv, x.shape[2:], filters.shape[2:], result.shape[2:])
    sums = patterns @ filters.sum(1, dtype=np.int32).reshape(len(filters), -1).T
    table = mul(build.constant(sums, DType.I32), cast(signed(build.reshape(x_zero, ())), DType.I32))
    if len(patterns) == 1:
        offset = build.per_channel(table, result.rank)
    else:
        rows = np.broadcast_to(pattern_of_pixel.reshape(-1, 1).astype(np.int32), (pattern_of_pixel.size, len(filters)))
        by_pixel = Node(views.LookUp(0), [table, build.constant(rows)])
        offset = build.reshape(build.swap_last(by_pixel), result.shape[1:])
    return result, build.broadcast(offset, result.shape)


def _taps_inside(
    conv: ops.Conv, sizes: tuple[int, ...], taps: tuple[int, ...], pixels: tuple[int, ...]
) -> tuple[Array, Array]:
    """Returns the distinct patterns of taps inside the image, as rows of 0 and 1, and each pixel's pattern number."""
    by_axis, numbers = [], np.zeros((), np.int32)
    for axis, size in enumerate(sizes):
        starts = np.arange(pixels[axis]) * conv.strides[axis] - conv.before[axis]
        places = starts[:, None] + np.arange(taps[axis]) * conv.dilations[axis]
        patterns, which = np.unique((places >= 0) & (places < size), axis=0, return_inverse=True)
        by_axis.append(patterns.astype(np.int32))
        numbers = np.add.outer(numbers * len(patterns), which.reshape(-1))
    return functools.reduce(np.kron, by_axis), numbers
