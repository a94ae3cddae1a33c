"""Builds pixel shuffles in which each output pixel's channels are neighbours, and orders a model's filters to match.

PyTorch's pixel shuffle takes one pixel's channels from every fourth filter, at a scale of two. A convolution's epilogue
would then store a channels-last image one element at a time.
"""

from __future__ import annotations

import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.types import Shape
from passlens.passes.conv.matching import conv_and_bias
from passlens.passes.rewrite import Rewriter, rule

_LEAST_CHANNELS = 8  # fewer are no vector, and are usually the model's row-major output
_SHUFFLE = views.Transpose((0, 1, 4, 2, 5, 3))  # of [N, C, *phases, H, W]


@rule(views.Transpose, "order_filters_by_phase")
def order_filters_by_phase(node: Node, op: views.Transpose, rewriter: Rewriter) -> Node | None:
    (split,) = node.inputs
    if op != _SHUFFLE or not isinstance(split.op, views.Reshape) or not rewriter.used_once(split):
        return None
    batch, channels, *phases, height, width = split.shape
    (image,) = split.inputs
    found = conv_and_bias(image, rewriter)
    if not found or channels < _LEAST_CHANNELS or (image.shape[0], *image.shape[2:]) != (batch, height, width):
        return None
    conv, bias = found
    if not isinstance(conv.op, ops.Conv) or conv.op.groups > 1:
        return None
    order = np.arange(channels * math.prod(phases)).reshape(channels, -1).T.ravel()
    filters = build.constant(np.asarray(ops.value_of(conv.inputs[1]))[order])
    result = Node(conv.op, [conv.inputs[0], filters], conv.origin)
    if bias:
        shifts = build.constant(np.asarray(ops.value_of(bias))[:1, order, :1, :1])
        result = Node(image.op, [result, build.broadcast(shifts, image.shape)], image.origin)
    return build.transpose(build.reshape(result, (batch, *phases, channels, height, width)), (0, 3, 4, 1, 5, 2))


def shuffled_pixels(image: Node, block: Shape) -> Node:
    """Makes a block of pixels of each pixel, whose channels hold those of the block's pixels one after another."""
    (batch, channels, *space), rank = image.shape, len(block)
    apart = build.reshape(image, (batch, *block, channels // math.prod(block), *space))
    pairs = (axis for number in range(rank) for axis in (rank + 2 + number, 1 + number))
    sizes = (size * side for size, side in zip(space, block, strict=True))
    return build.reshape(build.transpose(apart, (0, rank + 1, *pairs)), (batch, apart.shape[rank + 1], *sizes))
