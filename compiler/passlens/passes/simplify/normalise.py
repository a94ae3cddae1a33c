"""Rewrites log(softmax(x)) and small powers into accurate forms. Results depend on this, so every mode runs it."""

from __future__ import annotations

import functools

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule


def normalise(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, use_log_softmax, expand_small_power)


@rule(ops.Pointwise, "log_of_softmax")
def use_log_softmax(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Turns log(softmax(x)) into log_softmax(x). A probability underflows long before its logarithm does."""
    if not ops.is_fn(node, Fn.LOG):
        return None
    source, between = node.inputs[0], []
    while isinstance(source.op, views.View):
        between.append(source)
        source = source.inputs[0]
    if not isinstance(source.op, ops.Softmax) or isinstance(source.op, ops.SinkSoftmax):
        return None
    result = build.log_softmax(source.inputs[0], source.op.axes)
    for view in reversed(between):
        result = view.with_inputs([result])
    return result


@rule(ops.Pointwise, "small_power")
def expand_small_power(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    """Turns pow(x, n) into multiplications or a square root, which are more accurate than exp(n log x)."""
    if not ops.is_fn(node, Fn.POW):
        return None
    base, exponent = node.inputs[0], build.uniform_value(node.inputs[1])
    if exponent is not None and exponent in (1, 2, 3, 4):
        return functools.reduce(build.mul, [base] * int(exponent))
    return build.apply(Fn.SQRT, base) if exponent == 0.5 else None
