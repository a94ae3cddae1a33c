"""Helpers that several Q/DQ passes share."""

from __future__ import annotations

from passlens.ir import build, ops
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.passes.rewrite import Rewriter, rule


@rule(ops.Pointwise)
def times_zero(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """An integer product's terms for a zero point of 0."""
    if op.fn is Fn.MUL and not node.dtype.is_float and any(build.uniform_value(x) == 0 for x in node.inputs):
        return build.full(node.shape, 0, node.dtype)
    return None


def with_first(node: Node, first: Node) -> Node:
    """A quantiser with one scale and one zero point, applied to a tensor of another shape."""
    parameters = (build.full(first.shape, build.uniform_value(each) or 0, each.dtype) for each in node.inputs[1:])
    return node.with_inputs([first, *parameters])
