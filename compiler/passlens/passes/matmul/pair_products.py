"""Makes one product of several that read one input and meet in pointwise work: gate and up, or a cell's gates.

Their weights are interleaved by columns, so that one tile of the wide product has all that its epilogue needs.
"""

from __future__ import annotations

import functools

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.joined import JoinedWeights
from passlens.ir.quantisation import is_quantised_weight
from passlens.passes.base import Context
from passlens.passes.matmul.concat_weights import side_by_side
from passlens.passes.matmul.siblings import (
    find_siblings,
    groups_that_meet,
    has_plain_weights,
)
from passlens.passes.rebuild import Rebuilder

# A thread of the matrix cores holds a part of every run of this many columns, so runs are told apart for nothing.
_MATRIX_CORE_RUN = 8


def pair_products(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    groups: dict[Node, tuple[list[Node], Node]] = {}
    interleaved = functools.cache(_interleaved)  # the steps of an unrolled RNN share one copy
    for siblings in find_siblings(graph, _if_interleavable, key=lambda matmul: matmul.shape[1]):
        for group in groups_that_meet(graph, siblings):
            if weights := interleaved(tuple(product.inputs[1] for product in group), _run_length(group[0])):
                groups[group[0]] = group, weights
    if not groups:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(groups):
        group, weights = groups[node]
        context.rewrites["interleave_weights"] += 1
        wide = new.adopt(Node(node.op, [new.replaced[node.inputs[0]], weights]), joined_origin(group))
        for number, product in enumerate(group):
            piece = views.Piece(number, wide.shape[1] // node.shape[1], _run_length(node))
            new.replace(product, Node(piece, [wide], product.origin))
    return new.graph().without_dead_nodes()


def _if_interleavable(matmul: Node) -> Node | None:
    return matmul if has_plain_weights(matmul) or is_quantised_weight(matmul.inputs[1]) else None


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
