"""Folds a batch norm, which is imported as a per-channel scale and shift, into the convolution before it.

(conv(x, W) + b) * s + t  ->  conv(x, W * s) + (b * s + t)
"""

from __future__ import annotations

import numpy as np

from passlens.ir import build, ops
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import Fn
from passlens.ir.types import Array, DType, compact
from passlens.passes.base import Context
from passlens.passes.conv.matching import conv_and_bias, is_per_channel
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant


def fold_batch_norm(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, scale_filters, merge_biases, evaluate_constant)


@rule(ops.Pointwise, "scale_filters")
def scale_filters(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Folds a per-channel scale into the filters and the bias."""
    for x, scale in either_order(node) if op.fn is Fn.MUL else ():
        if not is_per_channel(scale) or (found := conv_and_bias(x, rewriter)) is None:
            continue
        conv, bias = found
        image, filters = conv.inputs
        multipliers = compact(np.asarray(ops.value_of(scale))).reshape(-1, *(1,) * (filters.rank - 1))
        if not _stay_in_range(conv, multipliers):
            continue
        scaled = Node(conv.op, [image, build.mul(filters, build.constant(multipliers))], joined_origin([conv, node]))
        return build.add(scaled, build.mul(bias, scale)) if bias else scaled
    return None


@rule(ops.Pointwise, "merge_biases")
def merge_biases(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Folds a per-channel shift into the bias."""
    for x, shift in either_order(node) if op.fn is Fn.ADD else ():
        if is_per_channel(shift) and (found := conv_and_bias(x, rewriter)) and found[1]:
            return build.add(found[0], build.add(found[1], shift))
    return None


def _stay_in_range(conv: Node, multipliers: Array) -> bool:
    """Returns whether the scaled filters neither overflow nor become subnormal in the operands' type."""
    assert isinstance(conv.op, ops.Conv)
    if conv.op.operands.dtype is not DType.F16:
        return True
    filters, scales = np.asarray(ops.value_of(conv.inputs[1])), np.abs(multipliers.reshape(-1), dtype=np.float32)
    largest, limits = np.abs(filters).max(tuple(range(1, filters.ndim))) * scales, np.finfo(np.float16)
    underflows = (largest > 0) & (largest < limits.smallest_normal) & (scales < 1)
    return not (underflows | (largest > limits.max)).any()
