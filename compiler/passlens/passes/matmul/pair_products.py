"""Makes one product of several that read one input and meet in pointwise work: gate and up, or a cell's gates.

Their weights are interleaved by columns, so that one tile of the wide product has all that its epilogue needs.
"""

from __future__ import annotations

import functools

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, GraphBuilder, Node, Op, joined_origin
from passlens.ir.joined import JoinedWeights
from passlens.ir.quantisation import is_quantised_weight
from passlens.passes.base import Context
from passlens.passes.matmul.concat_weights import side_by_side

MAX_PIECES = 4
_FOLLOWED_NODES = 24  # after a product, in search of its siblings
# A thread of the matrix cores holds a part of every run of this many columns, so runs are told apart for nothing.
_MATRIX_CORE_RUN = 8


def pair_products(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    siblings: dict[tuple[Node, Op, int], list[Node]] = {}
    for node in graph.nodes:
        if has_weights(node) or _has_narrow_weights(node):
            siblings.setdefault((node.inputs[0], node.op, node.shape[1]), []).append(node)
    groups: dict[Node, tuple[list[Node], Node]] = {}
    interleaved = functools.cache(_interleaved)  # the steps of a recurrence share one copy
    for group in (group for alike in siblings.values() for group in meeting(graph, alike)):
        if weights := interleaved(tuple(product.inputs[1] for product in group), _run_length(group[0])):
            groups[group[0]] = group, weights
    if not groups:
        return graph

    builder = GraphBuilder()
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in groups:
            group, weights = groups[node]
            context.rewrites["interleave_weights"] += 1
            wide = builder.adopt(Node(node.op, [replaced[node.inputs[0]], weights]), joined_origin(group))
            for number, product in enumerate(group):
                piece = views.Piece(number, wide.shape[1] // node.shape[1], _run_length(node))
                replaced[product] = builder.adopt(Node(piece, [wide], product.origin))
        if node not in replaced:
            replaced[node] = builder.adopt(node.with_inputs([replaced[operand] for operand in node.inputs]))
    outputs = {name: replaced[node] for name, node in graph.outputs.items()}
    return builder.finish(graph.inputs, outputs).without_dead_nodes()


def has_weights(node: Node) -> bool:
    return isinstance(node.op, ops.Dot) and node.rank == 2 and ops.value_of(node.inputs[1]) is not None


def _has_narrow_weights(node: Node) -> bool:
    return isinstance(node.op, ops.Dot) and node.rank == 2 and is_quantised_weight(node.inputs[1])


def meeting(graph: Graph, products: list[Node]) -> list[list[Node]]:
    """The groups of these products whose results come together, element by element."""
    groups: list[tuple[list[Node], set[Node]]] = []
    for product in products if len(products) > 1 else ():
        reached = _reached(graph, product)
        for members, shared in groups:
            if len(members) < MAX_PIECES and not shared.isdisjoint(reached):
                members.append(product)
                shared |= reached
                break
        else:
            groups.append(([product], reached))
    return [members for members, _ in groups if len(members) > 1]


def _reached(graph: Graph, start: Node) -> set[Node]:
    found = [start]
    for node in found:
        if len(found) >= _FOLLOWED_NODES:
            break
        found += [x for x in graph.users[node] if isinstance(x.op, ops.Elementwise | views.Reshape) and x not in found]
    return set(found)


def _run_length(product: Node) -> int:
    rows, columns = product.shape
    return _MATRIX_CORE_RUN if rows > ops.GEMV_ROWS and columns % _MATRIX_CORE_RUN == 0 else 1


def _interleaved(weights: tuple[Node, ...], run: int) -> Node | None:
    """Tiles are powers of two wide, so three matrices get a fourth of zeros."""
    parts = [value for node in weights if (value := ops.value_of(node)) is not None]
    if len(parts) < len(weights):
        return _interleaved_narrow(weights, run)
    if len(parts) == 3:
        parts.append(np.broadcast_to(np.zeros((), parts[0].dtype), parts[0].shape))
    return Node(ops.Constant(JoinedWeights(tuple(parts), run)))


def _interleaved_narrow(weights: tuple[Node, ...], run: int) -> Node | None:
    """They lie side by side in memory, and take turns only in a view."""
    if len(weights) == 3 or (wide := side_by_side(weights)) is None:
        return None
    runs = build.reshape(wide, (wide.shape[0], len(weights), weights[0].shape[1] // run, run))
    return build.reshape(build.transpose(runs, (0, 2, 1, 3)), wide.shape)
