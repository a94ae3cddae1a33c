"""Helpers that several Q/DQ passes share."""

from __future__ import annotations

from passlens.ir import build, ops
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.passes.rewrite import Rewriter, rule


@rule(ops.Pointwise, "times_zero")
def fold_multiply_by_zero(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Folds an integer multiplication by 0, which an integer matmul has where a zero point is 0."""
    if op.fn is Fn.MUL and not node.dtype.is_float and any(build.uniform_value(x) == 0 for x in node.inputs):
        return build.full(node.shape, 0, node.dtype)
    return None


def applied_to(node: Node, x: Node) -> Node:
    """Returns a per-tensor Q or DQ applied to another tensor, which may have another shape."""
    parameters = (build.full(x.shape, build.uniform_value(each) or 0, each.dtype) for each in node.inputs[1:])
    return node.with_inputs([x, *parameters])
