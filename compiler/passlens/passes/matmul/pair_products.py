"""Merges matmuls that share an input and whose results meet in pointwise ops into one gated GEMM.

    silu(x @ gate) * (x @ up)  ->  one matmul by interleave(gate, up), with silu and * in its epilogue

This covers SwiGLU, GEGLU and the gates of an RNN cell. The weights are interleaved by columns, so each tile holds
everything that its epilogue needs. `fuse_horizontal` concatenates weights instead, for results that do not meet, and
`stack_products` batches 8-bit matmuls. See `siblings`.
"""

from __future__ import annotations

import functools

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.caches import caches_of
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

# With tensor cores, each thread holds part of every run of this many columns, so separating the runs costs nothing.
_TENSOR_CORE_RUN = 8


def pair_products(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    groups: dict[Node, tuple[list[Node], Node, int]] = {}
    step_rows = min((cache.shape[0] for cache in caches_of(graph)), default=None)
    interleaved = functools.cache(_interleaved)  # the steps of an unrolled RNN share one copy
    for siblings in find_siblings(graph, _if_interleavable, key=lambda matmul: matmul.shape[1]):
        for group in groups_that_meet(graph, siblings):
            run = _run_length(group[0], step_rows)
            if weights := interleaved(tuple(member.inputs[1] for member in group), run):
                groups[group[0]] = group, weights, run
    if not groups:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(groups):
        group, weights, run = groups[node]
        context.rewrites["interleave_weights"] += 1
        merged = new.adopt(Node(node.op, [new.replaced[node.inputs[0]], weights]), joined_origin(group))
        for number, member in enumerate(group):
            piece = views.Piece(number, merged.shape[1] // node.shape[1], run)
            new.replace(member, Node(piece, [merged], member.origin))
    return new.graph().without_dead_nodes()


def _if_interleavable(matmul: Node) -> Node | None:
    return matmul if has_plain_weights(matmul) or is_quantised_weight(matmul.inputs[1]) else None


def _run_length(member: Node, step_rows: int | None) -> int:
    """Returns how many neighbouring columns of one matrix stay together when the weights are interleaved.

    All graphs of a decoder with a KV cache go by the rows of its step, so that they share one copy of the weights.
    """
    rows, columns = member.shape
    if step_rows and has_plain_weights(member):
        rows = step_rows
    return _TENSOR_CORE_RUN if rows > ops.GEMV_ROWS and columns % _TENSOR_CORE_RUN == 0 else 1


def _interleaved(weights: tuple[Node, ...], run: int) -> Node | None:
    """Returns the interleaved weights. Tile widths are powers of two, so three matrices get a fourth of zeros."""
    parts = [value for node in weights if (value := ops.value_of(node)) is not None]
    if len(parts) < len(weights):
        return _interleaved_quantised(weights, run)
    if len(parts) == 3:
        parts.append(np.broadcast_to(np.zeros((), parts[0].dtype), parts[0].shape))
    return Node(ops.Constant(JoinedWeights(tuple(parts), run)))


def _interleaved_quantised(weights: tuple[Node, ...], run: int) -> Node | None:
    """Interleaves quantised weights. They are concatenated in memory, and interleaved only by a view."""
    if len(weights) == 3 or (merged := side_by_side(weights)) is None:
        return None
    runs = build.reshape(merged, (merged.shape[0], len(weights), weights[0].shape[1] // run, run))
    return build.reshape(build.transpose(runs, (0, 2, 1, 3)), merged.shape)
