"""Finds the softmax in the ways that models write it out, or extend it.

    softmax(x - max(x))                       ->  softmax(x)
    exp(x - max(x)) / sum(exp(x - max(x)))    ->  softmax(x)
    softmax(concat(x, sink))[..., :-1]        ->  softmax_with_sink(x, sink)
    where(m, 0, softmax(where(m, fill, x)))   ->  softmax_with_sink(where(m, -inf, x), fill + log(count(m)))

The third is GPT-OSS's. The fourth is how ESPnet, WeNet and NeMo mask: the masked keys take their share of the softmax
and get no weight, which is what a sink does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from msgspec.structs import replace

from passlens.ir import build, codes, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import DType
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, either_order, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_reshapes import pointwise_before_broadcast, reduce_before_broadcast

_Bound = tuple[Bounded, Node]  # with its lengths


def with_plain_softmaxes(graph: Graph, context: Context) -> Graph:
    sinks_of = functools.cache(_sinks_of_masked_keys)  # the layers share them

    @rule(ops.Pointwise, "mask_after_softmax")
    def find_second_mask(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
        if op.fn is not Fn.WHERE or not (found := _masked_twice(node)) or not rewriter.used_once(found[0]):
            return None
        weights, bounds, masked = found
        hides = build.uniform_value(masked.inputs[1]) is not None
        mask, (fill, scores) = masked.inputs[0], masked.inputs[1:] if hides else masked.inputs[:0:-1]
        scores = build.where(mask, -math.inf, scores) if hides else build.where(mask, scores, -math.inf)
        sinks = sinks_of(mask, hides, bounds, build.uniform_value(fill), scores.dtype)
        softmax = Node(ops.SinkSoftmax((node.rank - 1,)), [_bounded(scores, bounds), sinks], weights.origin)
        return build.cast(softmax, node.dtype)

    graph = rewrite(graph, context, drop_shift, find_softmax)
    further = rewrite(graph, context, find_sink, find_second_mask)
    if further is graph:
        return graph
    return rewrite(further, context, drop_bound, pointwise_before_broadcast, reduce_before_broadcast, evaluate_constant)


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
    return Node(ops.SinkSoftmax((last,)), [scores, sink], weights.origin) if sink.shape[-1] == 1 else None


def _masked_twice(node: Node) -> tuple[Node, tuple[_Bound, ...], Node] | None:
    """Matches a `where` that zeroes the weights of the very keys whose scores an earlier one has set to one number.

    Returns the softmax, the lengths that bound its keys in a padded graph, and the earlier `where`.
    """
    zero = next((at for at in (1, 2) if build.uniform_value(node.inputs[at]) == 0), None)
    if zero is None:
        return None
    weights = node.inputs[3 - zero]
    weights = weights.inputs[0] if isinstance(weights.op, ops.Cast) and weights.dtype.is_float else weights
    if weights.op != ops.Softmax((node.rank - 1,)):
        return None
    (masked,), bounds = weights.inputs, []
    while isinstance(masked.op, Bounded) and masked.op.axis == node.rank - 1:
        bounds.append((masked.op, masked.inputs[1]))
        masked = masked.inputs[0]
    if not ops.is_fn(masked, Fn.WHERE) or masked.inputs[0] is not node.inputs[0]:
        return None
    fill, other = (build.uniform_value(masked.inputs[at]) for at in (zero, 3 - zero))
    return (weights, tuple(bounds), masked) if fill is not None and fill < 0 and other is None else None


def _sinks_of_masked_keys(mask: Node, hides: bool, bounds: tuple[_Bound, ...], fill: float, dtype: DType) -> Node:
    """Builds the one score that weighs as much as a row's masked keys. It is finite, so that it outweighs -inf."""
    is_masked = build.cast(mask if hides else build.apply(Fn.NOT, mask), dtype.compute)
    counted = _bounded(is_masked, tuple((replace(op, fill=0), lengths) for op, lengths in bounds))
    count = build.reduce(ReduceOp.SUM, counted, [-1])
    return build.cast(build.add(build.apply(Fn.LOG, count), max(fill, -codes.largest(dtype))), dtype)


def _bounded(x: Node, bounds: tuple[_Bound, ...]) -> Node:
    for op, lengths in reversed(bounds):
        x = Node(op, [x, lengths])
    return x


@rule(Bounded, "mask_after_softmax")
def drop_bound(node: Node, op: Bounded, rewriter: Rewriter) -> Node | None:
    """Leaves out the zeroing of weights beyond a length, where their scores are -inf already."""
    weights = node.inputs[0]
    softmax = weights.inputs[0] if isinstance(weights.op, ops.Cast) else weights
    is_zero = isinstance(softmax.op, ops.SinkSoftmax) and softmax.inputs[0].op == replace(op, fill=-math.inf)
    return weights if op.fill == 0 and is_zero and softmax.op == ops.SinkSoftmax((op.axis,)) else None
