"""Convolves the two parts of a channel concatenation separately, which saves copying them together.

conv(concat(a, b), W)  ->  conv(a, W[:, :n]) + conv(b, W[:, n:])
"""

from __future__ import annotations

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule


def split_joined_images(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, convolve_each_part)


@rule(ops.Conv, "convolve_each_part")
def convolve_each_part(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    """Splits a convolution of exactly two parts. Each further part would store and load the sums again."""
    x, w = node.inputs
    weights = ops.value_of(w)
    if x.op != views.Concat(1) or len(x.inputs) != 2 or not rewriter.used_once(x) or weights is None or op.groups > 1:
        return None
    filters = np.split(weights, [x.inputs[0].shape[1]], axis=1)
    first, second = (Node(op, [part, build.constant(each)]) for part, each in zip(x.inputs, filters, strict=True))
    return build.add(first, second)
