"""Rewrites scatters for platforms whose threads cannot apply updates in order.

A sum adds its updates atomically. Any other scatter, and a sum under `--deterministic`, sorts the updates by
destination, and each element then finds its own by binary search. That takes n log n steps for any indices, type and
reduce op, and gives the same result in every run.
"""

from __future__ import annotations

from passlens.ir import build, views
from passlens.ir.build import apply, cast, reshape, where
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.ordering import Scatter, pick, scatter_as_gather, sort
from passlens.ir.split_sum import ScatterSum
from passlens.ir.types import DType
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule

_FEW_UPDATES = 32  # up to this many, each element simply checks every update
_ATOMIC_TYPES = (DType.F32, DType.F64, DType.I32, DType.I64)
_RADIX = 32  # the most terms that one round of the scan combines


def expand_scatters(graph: Graph, context: Context) -> Graph:
    if context.traits.scatters_in_order or not any(isinstance(node.op, Scatter) for node in graph.nodes):
        return graph
    return rewrite(graph, context, scatter_by_comparing, scatter_atomically, scatter_by_sorting)


@rule(Scatter, "scatter_of_few")
def scatter_by_comparing(node: Node, op: Scatter, rewriter: Rewriter) -> Node | None:
    """Rewrites a scatter with few updates so that each element compares its index with all of them."""
    data, indices, updates = node.inputs
    outer, count, index_width = indices.shape
    if count > _FEW_UPDATES:
        return None
    hit = apply(Fn.EQ, reshape(indices, (outer, 1, count, index_width)), build.iota((1, data.shape[1], 1, 1), 1))
    return scatter_as_gather(data, where(hit, build.iota((1, 1, count, 1), 2), -1), updates, op.reduce_op)


@rule(Scatter, "scatter_atomically")
def scatter_atomically(node: Node, op: Scatter, rewriter: Rewriter) -> Node | None:
    data, indices, updates = node.inputs
    if op.reduce_op is not ReduceOp.SUM or node.dtype not in _ATOMIC_TYPES or rewriter.context.options.deterministic:
        return None
    return build.add(data, Node(ScatterSum(data.shape[1]), [build.broadcast(indices, updates.shape), updates]))


@rule(Scatter, "scatter_by_sorting")
def scatter_by_sorting(node: Node, op: Scatter, rewriter: Rewriter) -> Node:
    """Rewrites a scatter as a sort of its indices, a binary search and gathers."""
    data, indices, updates = node.inputs
    (outer, count, index_width), size = indices.shape, data.shape[1]

    def by_element(x: Node) -> Node:
        return build.swap_last(reshape(x, (outer, index_width, x.shape[1])))

    rows = reshape(build.swap_last(indices), (outer * index_width, count))
    rows = cast(build.clip(rows, -1, size), DType.I32 if max(size, 2 * count) < 2**31 else DType.I64)
    order = sort(rows, count, descending=False)
    ranked = _take(rows, order)
    own = build.broadcast(cast(build.iota((1, size), 1), rows.dtype), (outer * index_width, size))
    last = _binary_search(ranked, own)
    is_reached = by_element(apply(Fn.EQ, _take(ranked, last), own))
    if op.reduce_op is None:
        return where(is_reached, pick(updates, by_element(_take(order, last))), data)
    terms = build.swap_last(apply(Fn.COPY, pick(updates, by_element(order))))  # each is read many times
    totals = build.swap_last(_segmented_scan(terms, reshape(ranked, (outer, index_width, count)), op.reduce_op))
    return where(is_reached, apply(op.reduce_op.fn, data, pick(totals, by_element(last))), data)


def _take(rows: Node, positions: Node) -> Node:
    return Node(views.Take(1), [rows, positions])


def _binary_search(ranked: Node, limits: Node) -> Node:
    """Returns the position of the last element of each sorted row that is at most the limit, or 0 if none is."""
    found, remaining = build.full(limits.shape, 0, limits.dtype), ranked.shape[1]
    while half := remaining // 2:
        probe = build.add(found, half)
        found, remaining = where(apply(Fn.LE, _take(ranked, probe), limits), probe, found), remaining - half
    return found


def _segmented_scan(terms: Node, indices: Node, reduce_op: ReduceOp) -> Node:
    """Builds a segmented scan of the last axis, which combines each term with earlier ones of the same index."""
    length, identity, reach = terms.shape[-1], reduce_op.identity(terms.dtype), 1
    while reach < length:
        taps = min(_RADIX, -(-length // reach))
        window, room = views.Window((taps,), (1,), (reach,)), (0, 0, (taps - 1) * reach)
        earlier = Node(window, [build.pad(terms, room, (0, 0, 0), identity)])
        their_indices = Node(window, [build.pad(indices, room, (0, 0, 0))])
        same = apply(Fn.EQ, their_indices, reshape(indices, (*indices.shape, 1)))
        terms, reach = reshape(build.reduce(reduce_op, where(same, earlier, identity), [3]), terms.shape), reach * taps
    return terms
