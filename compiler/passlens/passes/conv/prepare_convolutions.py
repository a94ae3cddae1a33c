"""Rewrites the convolutions that would make poor implicit GEMMs.

These are depthwise convolutions, those with small groups or few filters, those that read a model input, those
before a pixel shuffle, and large ones after an upsampling.
"""

from __future__ import annotations

import itertools
import math
from fractions import Fraction

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, ops
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.types import Shape
from passlens.ir.views import under_views
from passlens.passes.base import Context
from passlens.passes.conv.fold_upsampling import fold_large_upsampling
from passlens.passes.conv.pixel_shuffle import order_filters_by_phase, shuffled_pixels
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import dequantised_value, evaluate_constant

_GROUP_WIDTH = 32  # merged groups have at most this many channels and filters
_MOST_FILTERS, _LEAST_PIXELS = 64, 1 << 15  # of a convolution that computes several pixels as one
_MOST_TAPS = 64
_WIDENINGS = (1, 2, 4)


def prepare_convolutions(graph: Graph, context: Context) -> Graph:
    return rewrite(
        graph,
        context,
        fold_large_upsampling,
        depthwise_as_reduction,
        merge_small_groups,
        pad_input_image,
        widen_output_pixels,
        order_filters_by_phase,
        evaluate_constant,
    )


@rule(ops.Conv, "depthwise_as_reduction")
def depthwise_as_reduction(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Turns a depthwise convolution into a sum over windows, since it has no matrix to multiply.

    A small filter on an image of one channel, such as a blur, counts as depthwise too.
    """
    x, w = node.inputs
    is_small_filter = w.shape[0] == 1 and w.type.size <= _MOST_TAPS and not op.operands.are_8_bit
    if w.shape[1] > 1 or (op.groups == 1 and not is_small_filter):
        return None
    # Quantised weights are dequantised now. They are few, and the kernel would dequantise them for every pixel.
    return build.conv_as_reduction(x, build.constant(dequantised_value(w)) if is_quantised_weight(w) else w, op)


@rule(ops.Conv, "stage_image")
def pad_input_image(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Copies and pads a model input, so that it can be channels-last and low-precision like other images."""
    x, w = node.inputs
    if not isinstance(under_views(x).op, ops.Input):
        return None
    extra = -x.shape[1] % rewriter.context.traits.channel_multiple if op.groups == 1 else 0
    if extra and (isinstance(w.op, ops.Constant) or is_quantised_weight(w)):
        w = build.constant(np.pad(dequantised_value(w), [(0, 0), (0, extra), *[(0, 0)] * len(op.strides)]))
    padded = build.pad(x, (0, 0, *op.before), (0, w.shape[1] * op.groups - x.shape[1], *op.after))
    unpadded = (0,) * len(op.strides)
    return Node(replace(op, before=unpadded, after=unpadded), [build.apply(Fn.COPY, padded), w])


@rule(ops.Conv, "merge_groups")
def merge_small_groups(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Merges small groups into one with block-diagonal filters. A tile would be mostly padding anyway."""
    x, w = node.inputs
    filters, channels, weights = w.shape[0] // op.groups, w.shape[1], ops.value_of(w)
    counts = range(_GROUP_WIDTH // max(filters, channels), 1, -1)
    merged = next((count for count in counts if op.groups % count == 0), None)
    if merged is None or weights is None or not rewriter.context.traits.has_tensor_cores:
        return None
    groups = weights.reshape(op.groups // merged, merged, filters, *w.shape[1:])
    blocks = np.zeros((*groups.shape[:3], merged, *w.shape[1:]), weights.dtype)
    for group in range(merged):
        blocks[:, group, :, group] = groups[:, group]
    merged_filters = build.constant(blocks.reshape(w.shape[0], merged * channels, *w.shape[2:]))
    return Node(ops.sparse(replace(op, groups=op.groups // merged)), [x, merged_filters])


@rule(ops.Conv, "widen_pixels")
def widen_output_pixels(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Computes a block of neighbouring output pixels as one pixel, with the filters of them all.

    The neighbours share most of their inputs, which are then loaded once.
    """
    x, w = node.inputs
    weights = ops.value_of(w)
    if weights is None or not rewriter.context.traits.has_tensor_cores or op.groups > 1 or max(op.strides) > 1:
        return None
    block = _block_of_pixels(node, op)
    if max(block) == 1:
        return None
    shifted = [
        np.pad(
            weights, [(0, 0), (0, 0), *((shift, side - 1 - shift) for shift, side in zip(shifts, block, strict=True))]
        )
        for shifts in np.ndindex(block)
    ]
    widened = Node(ops.sparse(replace(op, strides=block)), [x, build.constant(np.concatenate(shifted))])
    return shuffled_pixels(widened, block)


def _block_of_pixels(conv: Node, op: ops.Conv) -> Shape:
    """Returns the sides of the block of output pixels that needs the fewest loads for each of them."""
    (filters, _, *taps), sizes = conv.inputs[1].shape, conv.shape[2:]
    most = max(min(_MOST_FILTERS // filters, conv.type.size // filters // _LEAST_PIXELS), 1)
    sides = (
        [side for side in _WIDENINGS if side == 1 or (size % side == 0 and tap > 2 and dilation == 1)]
        for size, tap, dilation in zip(sizes, taps, op.dilations, strict=True)
    )
    blocks = (block for block in itertools.product(*sides) if math.prod(block) <= most)
    return min(
        blocks,
        key=lambda block: math.prod(Fraction(tap + side - 1, side) for tap, side in zip(taps, block, strict=True)),
    )
