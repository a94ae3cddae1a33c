"""Removes the mask that ESPnet, WeNet and NeMo apply again after the softmax, so that their attention fuses.

    where(m, 0, softmax(where(m, fill, x)))  ->  softmax_with_sink(where(m, -inf, x), fill, count(m))
    where(m, 0, softmax(where(m, -inf, x)))  ->  where(all(m), 0, softmax(where(m, -inf, x)))

Keys with a finite fill take their share of the softmax and get no weight, which is what sinks do.
"""

from __future__ import annotations

import functools
import math

from msgspec import Struct
from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.types import DType
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant
from passlens.passes.simplify.simplify_reshapes import pointwise_before_broadcast, reduce_before_broadcast


class _Mask(Struct, frozen=True):
    """The elements at which a condition has this value. `bounds` are the keys' lengths in a padded graph."""

    condition: Node
    hides_if: bool
    bounds: tuple[tuple[Bounded, Node], ...] = ()

    def applied(self, x: Node, fill: float) -> Node:
        condition = build.broadcast(self.condition, x.shape)
        return build.where(condition, fill, x) if self.hides_if else build.where(condition, x, fill)

    def bounded(self, x: Node, fill: float) -> Node:
        for op, lengths in reversed(self.bounds):
            x = Node(replace(op, fill=fill), [x, lengths])
        return x


def without_second_masks(graph: Graph, context: Context) -> Graph:
    count = functools.cache(_count)  # the layers share their counts

    @rule(ops.Pointwise, "mask_after_softmax")
    def remove_second_mask(node: Node, op: ops.Pointwise, rewriter: Rewriter) -> Node | None:
        if op.fn is not Fn.WHERE or not (found := _masked_twice(node)) or not rewriter.used_once(found[0]):
            return None
        softmax, mask, fill, scores = found
        keys, dtype = scores.shape[-1], softmax.dtype
        if fill == -math.inf:
            sees_no_key = build.apply(Fn.EQ, count(replace(mask, hides_if=not mask.hides_if), keys, DType.F32), 0)
            return build.where(sees_no_key, 0, build.cast(softmax, node.dtype))
        hidden = count(mask, keys, dtype.compute)
        sinks = build.where(build.apply(Fn.EQ, hidden, 0), -math.inf, build.full(hidden.shape, fill, dtype.compute))
        scores = mask.bounded(build.cast(mask.applied(scores, -math.inf), dtype), -math.inf)
        weights = build.softmax_with_sinks(scores, sinks, hidden)
        weights.origin = softmax.origin
        return build.cast(weights, node.dtype)

    further = rewrite(graph, context, remove_second_mask)
    if further is graph:
        return graph
    return rewrite(further, context, pointwise_before_broadcast, reduce_before_broadcast, evaluate_constant)


def _masked_twice(node: Node) -> tuple[Node, _Mask, float, Node] | None:
    """Matches a `where` that zeroes the weights of the very keys whose scores an earlier one has set to one number.

    Returns the softmax, the mask, that number and the scores before it.
    """
    if not (second := _filled(node)) or second[1] != 0:
        return None
    softmax = _before_cast(second[2])
    if softmax.op != ops.Softmax((node.rank - 1,)):
        return None
    (masked,), bounds = softmax.inputs, []
    while isinstance(masked.op, Bounded) and masked.op.axis == node.rank - 1:
        bounds.append((masked.op, masked.inputs[1]))
        masked = masked.inputs[0]
    masked = _before_cast(masked) if masked.dtype.size > _before_cast(masked).dtype.size else masked
    if not (first := _filled(masked)) or first[0] != second[0] or not first[1] < 0:
        return None
    return softmax, replace(first[0], bounds=tuple(bounds)), first[1], first[2]


def _filled(node: Node) -> tuple[_Mask, float, Node] | None:
    """Returns the mask, the number and the other operand of a `where` that chooses between a number and a tensor."""
    numbers = [build.uniform_value(x) for x in node.inputs[1:]] if ops.is_fn(node, Fn.WHERE) else []
    if numbers.count(None) != 1:
        return None
    condition, hides_if = node.inputs[0], numbers[0] is not None
    (fill,), other = (x for x in numbers if x is not None), node.inputs[1 + numbers.index(None)]
    while isinstance(condition.op, views.Broadcast) or ops.is_fn(condition, Fn.NOT):
        condition, hides_if = condition.inputs[0], hides_if != ops.is_fn(condition, Fn.NOT)
    return _Mask(condition, hides_if), fill, other


def _before_cast(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.op, ops.Cast) and node.inputs[0].dtype.is_float else node


def _count(mask: _Mask, keys: int, dtype: DType) -> Node:
    """Builds the number of masked keys in each row."""
    is_masked = build.cast(mask.condition if mask.hides_if else build.apply(Fn.NOT, mask.condition), dtype)
    rows = build.broadcast(is_masked, (*is_masked.shape[:-1], keys))
    return build.reduce(ReduceOp.SUM, mask.bounded(rows, 0), [-1])
