"""Rewrites the convolutions that would make poor implicit GEMMs.

These are depthwise convolutions, those with small groups or few filters, those that read a model input, and those
before a pixel shuffle.
"""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, ops
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.views import under_views
from passlens.passes.base import Context
from passlens.passes.conv.pixel_shuffle import order_filters_by_phase
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import dequantised_value, evaluate_constant

_GROUP_WIDTH = 32  # merged groups have at most this many channels and filters
_FEW_FILTERS, _MANY_PIXELS = 32, 1 << 16


def prepare_convolutions(graph: Graph, context: Context) -> Graph:
    return rewrite(
        graph,
        context,
        depthwise_as_reduction,
        merge_small_groups,
        pad_input_image,
        pair_output_pixels,
        order_filters_by_phase,
        evaluate_constant,
    )


@rule(ops.Conv, "depthwise_as_reduction")
def depthwise_as_reduction(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Turns a depthwise convolution into a sum over windows, since it has no matrix to multiply."""
    x, w = node.inputs
    if op.groups == 1 or w.shape[1] > 1:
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
def pair_output_pixels(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Computes two neighbouring output pixels as one pixel with twice the filters.

    The two share most of their inputs, which are then loaded once.
    """
    x, w = node.inputs
    weights, filters = ops.value_of(w), w.shape[0]
    if weights is None or not rewriter.context.traits.has_tensor_cores or op.groups > 1:
        return None
    if filters > _FEW_FILTERS or node.type.size // filters < _MANY_PIXELS:
        return None
    suitable = [
        axis
        for axis, (size, tap) in enumerate(zip(node.shape[2:], w.shape[2:], strict=True))
        if size % 2 == 0 and tap > 2 and op.strides[axis] == op.dilations[axis] == 1
    ]
    if not suitable or max(op.strides) > 1:
        return None
    axis = 2 + suitable[-1]
    shifted = [
        np.pad(weights, [(shift, 1 - shift) if each == axis else (0, 0) for each in range(w.rank)]) for shift in (0, 1)
    ]
    strides = tuple(2 if each == axis else 1 for each in range(2, w.rank))
    pairs = Node(ops.sparse(replace(op, strides=strides)), [x, build.constant(np.concatenate(shifted))])
    apart = build.reshape(pairs, (x.shape[0], 2, filters, *pairs.shape[2:]))
    return build.reshape(build.move_axis(apart, 1, axis + 1), node.shape)
