"""Finds the softmax in the ways that models write it out, or extend it.

    softmax(x - max(x))                       ->  softmax(x)
    exp(x - max(x)) / sum(exp(x - max(x)))    ->  softmax(x)
    softmax(concat(x, sink))[..., :-1]        ->  softmax_with_sink(x, sink)

The last is GPT-OSS's.
"""

from __future__ import annotations

from collections.abc import Iterator

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule


def with_plain_softmaxes(graph: Graph, context: Context) -> Graph:
    return rewrite(rewrite(graph, context, drop_shift, find_softmax), context, find_sink)


@rule(ops.Softmax, "shifted_softmax")
def drop_shift(node: Node, op: ops.Softmax, rewriter: Rewriter) -> Node | None:
    x = _before_shift(node.inputs[0], op.axes) if len(node.inputs) == 1 else None
    return x and Node(op, [x])


@rule(ops.Pointwise, "spelt_out_softmax")
def find_softmax(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
    for powers, total in _quotients(node):
        axes = _reduced_axes(total, ReduceOp.SUM, powers) if ops.is_fn(powers, Fn.EXP) else ()
        if axes and (x := _before_shift(powers.inputs[0], axes)):
            return Node(ops.Softmax(axes), [x])
    return None


def _quotients(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yields the dividend and the divisor, if the node divides or multiplies by a reciprocal."""
    if ops.is_fn(node, Fn.DIV):
        yield node.inputs[0], node.inputs[1]
    for x, factor in either_order(node) if ops.is_fn(node, Fn.MUL) else ():
        reciprocal = factor.inputs[0] if isinstance(factor.op, views.Broadcast) else factor
        if ops.is_fn(reciprocal, Fn.DIV) and build.uniform_value(reciprocal.inputs[0]) == 1:
            yield x, reciprocal.inputs[1]


def _before_shift(node: Node, axes: tuple[int, ...]) -> Node | None:
    """Returns x, if the node is x less its maximum over these axes."""
    is_shifted = ops.is_fn(node, Fn.SUB) and _reduced_axes(node.inputs[1], ReduceOp.MAX, node.inputs[0]) == axes
    return node.inputs[0] if is_shifted else None


def _reduced_axes(node: Node, reduce_op: ReduceOp, x: Node) -> tuple[int, ...]:
    """Returns the axes, if the node is this reduction of x, broadcast to the shape of x. Otherwise it returns none."""
    reduced = node.inputs[0] if isinstance(node.op, views.Broadcast) else node
    if isinstance(reduced.op, ops.Reduce) and reduced.op.reduce_op is reduce_op and reduced.inputs == (x,):
        return reduced.op.axes
    return ()


@rule(views.Slice, "attention_sink")
def find_sink(node: Node, op: views.Slice, rewriter: Rewriter) -> Node | None:
    (weights,), last = node.inputs, node.rank - 1
    if weights.op != ops.Softmax((last,)) or not rewriter.used_once(weights):
        return None
    (joined,), keys = weights.inputs, weights.shape[-1] - 1
    if joined.op != views.Concat(last) or len(joined.inputs) != 2 or (op.axis, op.step, op.count) != (last, 1, keys):
        return None
    scores, sink = joined.inputs[::-1] if op.start else joined.inputs
    if sink.shape[-1] != 1:
        return None
    softmax = build.softmax_with_sinks(scores, sink)
    softmax.origin = weights.origin
    return softmax
