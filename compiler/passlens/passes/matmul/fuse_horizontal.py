"""Merges products of one input with several weight matrices, such as Q, K and V, into one wider product."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, GraphBuilder, Node, Op, joined_origin
from passlens.ir.ops import Fn
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.matmul.concat_weights import side_by_side
from passlens.passes.rewrite import either_order

# Each part must start on a boundary at which its readers can still load vectors.
_COLUMN_MULTIPLE = 8


class _Projection(Struct, frozen=True):
    product: Node
    result: Node
    bias: Array | None


def fuse_horizontal(graph: Graph, context: Context) -> Graph:
    siblings: dict[tuple[Node, Op], list[_Projection]] = {}
    for node in graph.nodes:
        if projection := _projection(graph, node):
            siblings.setdefault((node.inputs[0], node.op), []).append(projection)
    groups = {
        group[0].product: (group, weights)
        for group in siblings.values()
        if len(group) > 1 and (weights := side_by_side([member.product.inputs[1] for member in group]))
    }
    if not groups:
        return graph

    builder = GraphBuilder()
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in groups:
            group, weights = groups[node]
            context.rewrites["merge_products"] += 1
            origin = joined_origin(part for member in group for part in (member.product, member.result))
            wide, start = builder.adopt(_wide_product(replaced[node.inputs[0]], weights, group), origin), 0
            for member in group:
                width = member.product.shape[1]
                replaced[member.result] = builder.adopt(build.slice_axis(wide, 1, start, width))
                start += width
        if node not in replaced:
            replaced[node] = builder.adopt(node.with_inputs([replaced[operand] for operand in node.inputs]))
    outputs = {name: replaced[node] for name, node in graph.outputs.items()}
    return builder.finish(graph.inputs, outputs).without_dead_nodes()


def _projection(graph: Graph, node: Node) -> _Projection | None:
    """A product with constant weights and perhaps a bias, if merging it loses no other epilogue."""
    if not isinstance(node.op, ops.Dot) or node.rank != 2 or node.shape[1] % _COLUMN_MULTIPLE:
        return None
    if not (isinstance(node.inputs[1].op, ops.Constant) or is_quantised_weight(node.inputs[1])):
        return None
    if any(isinstance(user.op, views.Piece) for user in graph.users[node]):
        return None
    result, bias = node, None
    if (user := graph.sole_user(node)) and ops.is_fn(user, Fn.ADD):
        for x, other in either_order(user):
            if x is node and (value := ops.value_of(other)) is not None and compact(value).shape[0] == 1:
                result, bias = user, value[0]
    last = result
    while (user := graph.sole_user(last)) and isinstance(user.op, views.Rearrangement):
        last = user
    if user and isinstance(user.op, ops.Elementwise):
        return None
    if last in graph.results and not _is_worth_a_copy(graph.users[last]):
        return None
    return _Projection(node, result, bias)


def _is_worth_a_copy(readers: list[Node]) -> bool:
    """Of a returned part of the wide product. A prompt's values are, which attention reads too."""
    return bool(readers) and not any(isinstance(reader.op, ops.Elementwise) for reader in readers)


def _wide_product(x: Node, weights: Node, group: list[_Projection]) -> Node:
    product = Node(group[0].product.op, [x, weights])
    if all(member.bias is None for member in group):
        return product
    biases = [np.zeros(each.product.shape[1], x.dtype.numpy) if each.bias is None else each.bias for each in group]
    return build.add(product, build.constant(np.broadcast_to(np.concatenate(biases), product.shape)))
