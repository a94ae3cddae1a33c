"""Merges matmuls that share an input and whose results are used separately, such as Q, K and V (horizontal fusion).

    x @ A, x @ B  ->  two slices of x @ concat(A, B)

The readers slice the result, so the merged matmul has no epilogue except its bias. `pair_products` handles siblings
whose results meet in pointwise ops, and `stack_products` handles 8-bit ones. See `siblings`.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import Fn
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.matmul.concat_weights import side_by_side
from passlens.passes.matmul.siblings import (
    find_siblings,
    has_weights,
    past_rearrangements,
)
from passlens.passes.rebuild import Rebuilder
from passlens.passes.rewrite import either_order

# Each part must start on a boundary at which its readers can still load vectors.
_COLUMN_MULTIPLE = 8
_ACTIVATION_OPS = 16


class _Projection(Struct, frozen=True):
    """A matmul with its bias, if it has one. `result` is the node after the bias is added."""

    matmul: Node
    result: Node
    bias: Array | None


def fuse_horizontal(graph: Graph, context: Context) -> Graph:
    groups = {
        group[0].matmul: (group, weights)
        for group in find_siblings(graph, lambda matmul: _projection(graph, matmul))
        if (weights := side_by_side([member.matmul.inputs[1] for member in group]))
    }
    if not groups:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(groups):
        group, weights = groups[node]
        context.rewrites["merge_products"] += 1
        origin = joined_origin(part for member in group for part in (member.matmul, member.result))
        merged, start = new.adopt(_merged_matmul(new.replaced[node.inputs[0]], weights, group), origin), 0
        for member in group:
            width = member.matmul.shape[1]
            new.replace(member.result, build.slice_axis(merged, 1, start, width))
            start += width
    return new.graph().without_dead_nodes()


def _projection(graph: Graph, node: Node) -> _Projection | None:
    """Matches a matmul with constant weights and an optional bias, unless merging it would lose an epilogue."""
    if node.shape[1] % _COLUMN_MULTIPLE or not has_weights(node):
        return None
    if any(isinstance(user.op, views.Piece) for user in graph.users[node]):
        return None
    result, bias = node, None
    if (user := graph.sole_user(node)) and ops.is_fn(user, Fn.ADD):
        for x, other in either_order(user):
            if x is node and (value := ops.value_of(other)) is not None and compact(value).shape[0] == 1:
                result, bias = user, value[0]
    last, user = past_rearrangements(graph, result)
    if (user and isinstance(user.op, ops.Elementwise)) or _has_activation(graph, last):
        return None
    if last in graph.results and not _is_worth_a_copy(graph.users[last]):
        return None
    return _Projection(node, result, bias)


def _has_activation(graph: Graph, result: Node) -> bool:
    """Returns whether the result's readers are pointwise ops that end in one tensor, as a spelt-out GELU's do."""
    waiting = set(graph.users[result])
    for _ in range(_ACTIVATION_OPS):
        if not waiting or not all(isinstance(node.op, ops.Elementwise) for node in waiting):
            break
        if len(waiting) == 1:
            return True
        first = min(waiting, key=graph.positions.__getitem__)
        waiting = (waiting - {first}).union(graph.users[first])
    return False


def _is_worth_a_copy(readers: list[Node]) -> bool:
    """Returns whether a matmul whose result is a model output should be merged, although that costs a copy.

    It should be if attention also reads the result, as it reads the V of a prompt.
    """
    return bool(readers) and not any(isinstance(reader.op, ops.Elementwise) for reader in readers)


def _merged_matmul(x: Node, weights: Node, group: list[_Projection]) -> Node:
    matmul = Node(group[0].matmul.op, [x, weights])
    if all(member.bias is None for member in group):
        return matmul
    biases = [np.zeros(each.matmul.shape[1], x.dtype.numpy) if each.bias is None else each.bias for each in group]
    return build.add(matmul, build.constant(np.broadcast_to(np.concatenate(biases), matmul.shape)))
