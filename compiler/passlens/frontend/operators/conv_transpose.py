"""Imports ConvTranspose and Col2Im, which spread each input element over a window."""

from __future__ import annotations

import math

import numpy as np

from passlens.frontend.call import Call, operator
from passlens.frontend.operators.windows import convolve
from passlens.ir import build, ops
from passlens.ir.build import reshape
from passlens.ir.graph import Node
from passlens.ir.ops import require
from passlens.ir.types import Shape


@operator("ConvTranspose")
def conv_transpose(call: Call) -> Node:
    x, w, rank = call[0], call[1], call[0].rank - 2
    require(rank > 0 and w.rank == x.rank and w.shape[0] == x.shape[1], "the filters do not fit", x.type, w.type)
    strides, dilations = (call.attribute(name, (1,) * rank) for name in ("strides", "dilations"))
    pads, rule = call.attribute("pads", (0,) * 2 * rank), call.attribute("auto_pad", "NOTSET")
    axes = zip(x.shape[2:], w.shape[2:], strides, dilations, call.attribute("output_padding", (0,) * rank), strict=True)
    whole = [(size - 1) * stride + (tap - 1) * dilation + 1 + extra for size, tap, stride, dilation, extra in axes]
    same = [size * stride for size, stride in zip(x.shape[2:], strides, strict=True)] if "SAME" in rule else []
    if sizes := call.attribute("output_shape", same)[-rank:]:
        excess = [max(full - size, 0) for full, size in zip(whole, sizes, strict=True)]
        before = [total // 2 if rule == "SAME_UPPER" else total - total // 2 for total in excess]
    else:
        before = pads[:rank]
        sizes = [full - low - high for full, low, high in zip(whole, before, pads[rank:], strict=True)]
    result = _cropped(
        _transposed_convolution(x, w, strides, dilations, call.attribute("group", 1)), tuple(before), tuple(sizes)
    )
    return build.add(result, build.per_channel(bias, x.rank)) if (bias := call.optional(2)) else result


@operator("Col2Im")
def columns_to_image(call: Call) -> Node:
    x, sizes, taps = call[0], call.integers(1), call.integers(2)
    rank, area = len(sizes), math.prod(taps)
    strides, dilations = (call.attribute(name, (1,) * rank) for name in ("strides", "dilations"))
    pads = call.attribute("pads", (0,) * 2 * rank)
    padded = tuple(map(sum, zip(sizes, pads[:rank], pads[rank:], strict=True)))
    blocks = reshape(x, (x.shape[0] * x.shape[1] // area, area, *ops.window_counts(padded, taps, strides, dilations)))
    identity_filters = build.constant(np.eye(area).reshape(area, 1, *taps), x.dtype)
    image = _cropped(
        _transposed_convolution(blocks, identity_filters, strides, dilations, 1, has_zeros=True), pads[:rank], sizes
    )
    return reshape(image, (x.shape[0], x.shape[1] // area, *sizes))


def _transposed_convolution(
    x: Node, w: Node, strides: Shape, dilations: Shape, groups: int, has_zeros: bool = False
) -> Node:
    """Computes a transposed convolution as a plain one followed by a pixel shuffle.

    Each phase of the stride becomes a set of output channels, so no zeros are inserted into the input and multiplied.
    """
    rank, ones = len(strides), (1,) * len(strides)
    require(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    channels, filters = w.shape[0] // groups, w.shape[1]
    w = reshape(w, (groups, channels, *w.shape[1:]))
    for number, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        axis = 3 + 2 * number
        outer, tap, inner = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
        span = (tap - 1) * dilation + 1
        steps = -(-span // stride)
        has_zeros |= steps * stride > tap
        w = _fitted(reshape(w, (*outer, tap, 1, *inner)), axis + 1, 0, dilation)
        w = _fitted(reshape(w, (*outer, tap * dilation, *inner)), axis, 0, steps * stride)
        w = build.flip(reshape(w, (*outer, steps, stride, *inner)), axis)
    taps = w.shape[3::2]
    # The filters of one phase stay together, so that a pixel's channels are stored as one vector.
    w = build.transpose(w, (0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)))
    w = reshape(w, (groups * filters * math.prod(strides), channels, *taps))
    padding = tuple(tap - 1 for tap in taps)
    conv = ops.Conv(ops.MATRIX_TYPES.get(x.dtype, ops.Operands.F32), ones, ones, padding, padding, groups)
    phases = convolve(x, w, ops.sparse(conv) if has_zeros else conv)
    lead, space = (x.shape[0], groups * filters), phases.shape[2:]
    interleaved = (axis for number in range(2, 2 + rank) for axis in (number + rank + 1, number))
    image = reshape(phases, (x.shape[0], groups, *strides, filters, *space))
    image = build.transpose(image, (0, 1, 2 + rank, *interleaved))
    return reshape(image, (*lead, *(size * stride for size, stride in zip(space, strides, strict=True))))


def _cropped(image: Node, before: Shape, sizes: Shape) -> Node:
    require(all(size > 0 for size in sizes) and min(before) >= 0, f"the pads leave an image of {list(sizes)}")
    for axis, (start, size) in enumerate(zip(before, sizes, strict=True), 2):
        image = _fitted(image, axis, start, size)
    return image


def _fitted(x: Node, axis: int, start: int, size: int) -> Node:
    """Returns `size` elements along an axis from `start`, padded with zeros past the end of the axis."""
    padding = [max(start + size - x.shape[axis], 0) if other == axis else 0 for other in range(x.rank)]
    return build.slice_axis(build.pad(x, [0] * x.rank, padding), axis, start, size)
