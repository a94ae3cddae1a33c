"""Folds 2x nearest-neighbour upsampling into the 3x3 convolution after it, which then does 4/9 of the work.

    conv3x3(upsample(x))  ->  pixel_shuffle(grouped conv2x2(x))

Two of any three neighbouring upsampled pixels are the same, so their taps are added at compile time. Which two depends
on whether the output pixel is even or odd along each axis. Each such phase becomes one group.

The filters grow to 16/9 of their size. On a GPU, `prepare_convolutions` does this where the image is large enough to
repay that. The extra pass does it everywhere.
"""

from __future__ import annotations

import itertools

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, codes, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import axis_variables
from passlens.passes.base import Context
from passlens.passes.conv.pixel_shuffle import shuffled_pixels
from passlens.passes.rewrite import Rewriter, rewrite, rule

_MANY_PIXELS, _MANY_FILTERS = 2048, 32
# For an even and for an odd output pixel, this says which of the three taps fall on each of two input pixels.
_MERGED_TAPS = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], np.float32)


def fold_upsampling(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, convolve_before_upsampling)


@rule(ops.Conv, "convolve_phases")
def fold_large_upsampling(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    filters, context = node.shape[1], rewriter.context
    is_large = node.type.size >= _MANY_PIXELS * filters and filters >= _MANY_FILTERS
    is_wanted = context.traits.has_tensor_cores and "fold_upsampling" not in context.options.skip_passes
    return _by_phases(node, op) if is_large and is_wanted else None


@rule(ops.Conv, "convolve_phases")
def convolve_before_upsampling(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    return _by_phases(node, op)


def _by_phases(node: Node, op: ops.Conv) -> Node | None:
    x, w = node.inputs
    weights, rank = ops.value_of(w), len(op.strides)
    is_plain = set(w.shape[2:]) == {3} and {*op.strides, *op.dilations, *op.before, *op.after, op.groups} == {1}
    if weights is None or op.operands.are_8_bit or not is_plain or (small := _before_upsampling(x)) is None:
        return None
    (batch, channels, *space), phases, ones = small.shape, 2**rank, (1,) * rank

    filters = []
    for phase in itertools.product(_MERGED_TAPS, repeat=rank):
        merged = weights
        for taps in phase:
            with np.errstate(all="ignore"):
                merged = np.tensordot(merged, taps, (2, 1))  # this moves the axis to the end
        if not np.abs(merged).max() < codes.largest(op.operands.dtype):
            return None  # the sum of some taps would overflow
        filters.append(merged.astype(weights.dtype))
    # Each phase reads the padded image at its own offset.
    reach = tuple(size + 1 for size in space)
    shifted = build.windows(small, reach, ones, ones, ones, ones, 0)
    shifted = build.move_axis(build.reshape(shifted, (batch, channels, phases, *reach)), 2, 1)
    grouped = replace(op, before=(0,) * rank, after=(0,) * rank, groups=phases)
    image = build.reshape(shifted, (batch, phases * channels, *reach))
    return shuffled_pixels(Node(grouped, [image, build.constant(np.concatenate(filters))]), (2,) * rank)


def _before_upsampling(image: Node) -> Node | None:
    """Returns the tensor that this image is a 2x nearest-neighbour upsampling of, if there is one."""
    position = axis_variables(image.shape)
    halved = (*position[:2], *(index // 2 for index in position[2:]))
    shape = (*image.shape[:2], *(size / 2 for size in image.shape[2:]))
    while isinstance(view := image.op, views.View):
        (image,) = image.inputs
        position = view.source(position, image.shape)
        if (position, image.shape) == (halved, shape):
            return image
    return None
