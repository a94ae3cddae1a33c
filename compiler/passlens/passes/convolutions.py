"""Gives each convolution a form that suits the hardware."""

from __future__ import annotations

import dataclasses

import numpy as np

from passlens.ir import build, ops
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_narrow_weight
from passlens.passes.base import Context
from passlens.passes.constants import evaluate_constant, widened
from passlens.passes.groups import under_views
from passlens.passes.rewrite import Rewriter, rewrite, rule


def prepare_convolutions(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, depthwise_as_reduction, stage_image, evaluate_constant)


@rule(ops.Conv)
def depthwise_as_reduction(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """With one channel in a group there is no matrix to multiply."""
    x, w = node.inputs
    if op.groups == 1 or w.shape[1] > 1:
        return None
    # Its few weights would be dequantised again for every pixel.
    return build.conv_as_reduction(x, build.constant(widened(w)) if is_narrow_weight(w) else w, op)


@rule(ops.Conv)
def stage_image(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Copies a model input once, padded, so that it can be channels-last and narrow like every other image."""
    x, w = node.inputs
    if not isinstance(under_views(x).op, ops.Input):
        return None
    extra = -x.shape[1] % rewriter.context.traits.channel_multiple if op.groups == 1 else 0
    if extra and (isinstance(w.op, ops.Constant) or is_narrow_weight(w)):
        w = build.constant(np.pad(widened(w), [(0, 0), (0, extra), *[(0, 0)] * len(op.strides)]))
    padded = build.pad(x, (0, 0, *op.before), (0, w.shape[1] * op.groups - x.shape[1], *op.after))
    unpadded = (0,) * len(op.strides)
    return Node(dataclasses.replace(op, before=unpadded, after=unpadded), [build.apply(Fn.COPY, padded), w])
