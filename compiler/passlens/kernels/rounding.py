"""Finds the values that a kernel must round as soon as it has computed them.

Kernels compute in float32, and round to a half type only to store or to cast. A multiplication may also be fused with
an addition into an FMA, and is then not rounded at all. Either could give two uses of one value different numbers, so
such a value is rounded early.

A reduction may also compute its terms twice: once to find their maximum, and once to find where that is. The compiler
can fuse different multiplications each time, and no term would then equal the maximum. So none of them may be fused.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set

from msgspec import Struct

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.sensitivity import compared_operands, deciding_operands, kept_operands, upstream
from passlens.ir.types import DType


class Roundings(Struct, frozen=True):
    """The early roundings that make every use of a node see the same number."""

    to_half: Mapping[Node, DType]
    multiplications: Set[Node]  # these must be rounded before any addition uses them


def early_roundings(fused: ops.Fused) -> Roundings:
    """Returns the roundings that a fused op needs for its shared values, and for those that decide a result."""
    body = fused.body
    uses = Counter([*(operand for node in body.nodes for operand in set(node.inputs)), *body.outputs.values()])
    rounded_later = [*body.outputs.values(), *(node.inputs[0] for node in body.nodes if _rounds(node))]
    shared = [node for node in upstream(rounded_later, kept_operands) if uses[node] > 1]
    deciding = [operand for node in body.nodes for operand in deciding_operands(node)]
    once = [node for node in upstream([*shared, *deciding], kept_operands) if node.inputs and not kept_operands(node)]
    to_half = {node: node.dtype for node in once if node.dtype.is_half}
    # A narrower stored type must not reach these, since they meet the same numbers unrounded: a pool's maximum is
    # compared with its window to find its index.
    exact = upstream([operand for node in body.nodes for operand in compared_operands(node)], kept_operands)
    exact.update(filter(_is_extreme, body.nodes))
    for output, stored in zip(body.outputs.values(), fused.results, strict=True):
        shown = upstream([output], _viewed)
        if stored.dtype is not output.dtype and any(uses[node] > 1 for node in shown):
            to_half |= {node: stored.dtype for node in shown if not _viewed(node) and node not in exact}
    products = {node for node in upstream([*once, *to_half], _converted) if ops.is_fn(node, Fn.MUL)}
    products.update(filter(_may_end_in_a_product, _recomputed(body, uses)))
    return Roundings(to_half, {node for node in products if _may_be_fused(body, node)})


def _recomputed(body: Graph, uses: Counter[Node]) -> set[Node]:
    """Returns all that a kernel computes for the terms of a maximum or minimum, if it needs those terms again."""
    terms = upstream([node.inputs[0] for node in body.nodes if _is_extreme(node)], kept_operands)
    shared = (node for node in terms if uses[node] > 1)
    return upstream(shared, lambda node: () if isinstance(node.op, ops.Reduce | ops.Contraction) else node.inputs)


def _may_end_in_a_product(node: Node) -> bool:
    """Returns whether a node's last instruction may be a multiplication. A GPU divides by multiplying."""
    return ops.is_fn(node, Fn.MUL) or ops.is_fn(node, Fn.DIV) or isinstance(node.op, ops.Composite)


def _rounds(node: Node) -> bool:
    """Returns whether the node rounds its input. A cast to a half type does, and so does a max or min reduction."""
    return _is_extreme(node) or (isinstance(node.op, ops.Cast) and node.dtype.is_half)


def _is_extreme(node: Node) -> bool:
    return isinstance(node.op, ops.Reduce) and node.op.reduce_op in (ReduceOp.MAX, ReduceOp.MIN)


def _viewed(node: Node) -> tuple[Node, ...]:
    return node.inputs if isinstance(node.op, views.View) else ()


def _converted(node: Node) -> tuple[Node, ...]:
    """Returns the operand of a view, a float cast or a negation, all of which a compiler can look through.

    A compiler may do a half type's arithmetic in that type, and drop the casts.
    """
    is_float_cast = isinstance(node.op, ops.Cast) and node.dtype.is_float
    return node.inputs if is_float_cast or ops.is_fn(node, Fn.NEG) else _viewed(node)


def _may_be_fused(body: Graph, node: Node) -> bool:
    """Returns whether a compiler could fuse this multiplication into an FMA."""
    if not node.dtype.is_float:
        return False
    shown = upstream([node], lambda x: [user for user in body.users[x] if _converted(user)])
    return any(ops.is_fn(user, Fn.ADD) or ops.is_fn(user, Fn.SUB) for x in shown for user in body.users[x])
