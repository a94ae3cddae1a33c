"""Applies a 1x1 convolution before the upsampling that it follows, where it has fewer pixels to compute.

    conv1x1(concat(resize(a), b), W)  ->  resize(conv1x1(a, W[:, :n])) + conv1x1(b, W[:, n:])

Resizing treats all channels alike and is linear, so the two commute. The large upsampled image is then never stored:
the sum is the last convolution's epilogue. The necks of detectors and the heads of segmentation models have this form.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import axis_variables, flatten
from passlens.ir.ops import Fn
from passlens.ir.types import Array, DType, compact
from passlens.passes.base import Context
from passlens.passes.conv.matching import is_pointwise_conv
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule

_LEAST_GROWTH = 2  # in pixels
# The rewrite also saves memory traffic, so it need save only this share of the work that is worth a kernel.
_LEAST_SAVING = 1 / 8


def defer_upsampling(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, convolve_before_resizing)


@rule(ops.Conv, "convolve_before_resizing")
def convolve_before_resizing(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    x, w = node.inputs
    weights = ops.value_of(w)
    if weights is None or not is_pointwise_conv(node) or not rewriter.used_once(x):
        return None
    parts = x.inputs if x.op == views.Concat(1) else [x]
    filters = np.split(weights, np.cumsum([part.shape[1] for part in parts])[:-1], axis=1)
    terms, kept = [], []
    for part, own in zip(parts, filters, strict=True):
        small = _before_resizing(part)
        if rewriter.used_once(part) and _pays(small, part, w.shape[0], rewriter.context):
            terms.append(_resized_like(part, small, _convolved(small, own, op)))
        else:
            kept.append((part, own))
    if not terms:
        return None
    if kept:
        images, rest = zip(*kept, strict=True)
        terms.append(_convolved(build.concat(images, 1), np.concatenate(rest, axis=1), op))
    return functools.reduce(build.add, terms)


def _convolved(image: Node, filters: Array, op: ops.Conv) -> Node:
    """Builds the 1x1 convolution. If a linear layer has just widened the image's channels, it takes that in too."""
    pixel = axis_variables(image.shape)
    matrix, position = views.source_of(image, pixel)
    pixels = (image.shape[0], *image.shape[2:])
    has_a_row_for_each_pixel = position == (flatten((pixel[0], *pixel[2:]), pixels), pixel[1])
    is_whole = matrix.shape == (math.prod(pixels), image.shape[1])
    may_be_linear = has_a_row_for_each_pixel and is_whole and ops.is_fn(matrix, Fn.ADD)
    for dot, added in either_order(matrix) if may_be_linear else ():
        if dot.op != ops.Dot(op.operands) or (bias := ops.value_of(added)) is None or len(compact(bias)) > 1:
            continue
        rows, weights = dot.inputs[0], ops.value_of(dot.inputs[1])
        if weights is not None and rows.dtype is DType.F32 and rows.shape[1] <= image.shape[1]:
            mixing = filters.reshape(filters.shape[:2]).T
            merged = build.matmul(rows, build.constant(weights @ mixing), op.operands)
            biased = build.add(merged, build.constant(bias[:1] @ mixing))
            return build.move_axis(build.reshape(biased, (*pixels, len(filters))), -1, 1)
    return Node(op, [image, build.constant(filters)])


def _pays(small: Node, large: Node, filters: int, context: Context) -> bool:
    """Returns whether enough work is saved, and the resizing gets no more channels than it had."""
    saved = (large.type.size - small.type.size) * filters
    is_enough = saved >= context.traits.work_worth_a_kernel * _LEAST_SAVING
    return is_enough and filters <= large.shape[1] and large.type.size >= _LEAST_GROWTH * small.type.size


def _before_resizing(image: Node) -> Node:
    """Returns the earliest image that this one is a resizing of, which may be the image itself."""
    found = node = image
    while (source := _source(node)) is not None:
        node = source
        found = node if node.rank == image.rank else found
    return found


def _source(node: Node) -> Node | None:
    """Returns the tensor that a node is a linear function of, if that is the same function for every channel."""
    if ops.is_fn(node, Fn.ADD):
        # Each term of an interpolation goes back to the same tensor, through one gather.
        sources = {_source(term) if ops.is_fn(term, Fn.ADD) else _gathered(term) for term in node.inputs}
        return sources.pop() if len(sources) == 1 else None
    if isinstance(node.op, views.Reshape | views.Broadcast) and node.shape[:2] == node.inputs[0].shape[:2]:
        return node.inputs[0]
    return _gathered(node)


def _gathered(node: Node) -> Node | None:
    """Returns the tensor whose pixels a node gathers, with or without weights."""
    if ops.is_fn(node, Fn.MUL):
        node = next((x for x, weights in either_order(node) if _for_all_channels(weights) is not None), node)
    is_gather = type(node.op) is views.Take and node.op.axis > 1 and _for_all_channels(node.inputs[1]) is not None
    return node.inputs[0] if is_gather else None


def _for_all_channels(node: Node) -> Array | None:
    """Returns the compact value of a constant that is the same for every channel."""
    value = ops.value_of(node)
    return compact(value) if value is not None and compact(value).shape[1] == 1 else None


def _resized_like(large: Node, small: Node, other: Node) -> Node:
    """Returns `other`, resized as `small` is to `large`."""

    @functools.cache
    def copy(node: Node) -> Node:
        shape = (*other.shape[:2], *node.shape[2:])
        if node is small:
            return other
        if (value := _for_all_channels(node)) is not None:
            return build.constant(np.broadcast_to(value, shape))
        if isinstance(node.op, views.Reshape | views.Broadcast):
            return Node(type(node.op)(shape), [copy(node.inputs[0])], node.origin)
        return Node(node.op, list(map(copy, node.inputs)), node.origin)

    return copy(large)
