"""Merges matmuls that share an input and whose results meet in pointwise ops into one gated GEMM.

    silu(x @ gate) * (x @ up)  ->  one matmul by interleave(gate, up), with silu and * in its epilogue

This covers SwiGLU, GEGLU, gated experts and the gates of an RNN cell. The weights are interleaved by columns, so each
tile holds everything that its epilogue needs. `fuse_horizontal` concatenates weights instead, for results that do not
meet, and `stack_products` batches 8-bit matmuls. See `siblings`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.caches import caches_of
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.joined import JoinedWeights
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.types import Array
from passlens.passes.base import Context
from passlens.passes.matmul.concat_weights import side_by_side
from passlens.passes.matmul.experts import gathered_matrices
from passlens.passes.matmul.gated_gemm import add_pieces, interleaved_chunks, run_length
from passlens.passes.matmul.siblings import find_siblings, groups_that_meet, has_plain_weights
from passlens.passes.rebuild import Rebuilder
from passlens.passes.simplify.fold_constants import dequantised_value


class _Gated(Struct, frozen=True):
    """Matmuls that become one. For experts, `chosen` has the indices that gather from the interleaved weights."""

    members: list[Node]
    weights: Node
    run: int
    chosen: Node | None = None


def pair_products(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    groups = {gated.members[0]: gated for gated in (*_dense(graph), *_of_experts(graph))}
    if not groups:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(groups):
        gated, x = groups[node], new.replaced[node.inputs[0]]
        context.rewrites["interleave_weights"] += 1
        weights = gated.weights
        if gated.chosen:
            chosen = build.reshape(new.replaced[gated.chosen], node.shape[:-2])
            weights = build.take(weights, chosen, 0)
        merged = new.adopt(Node(node.op, [x, weights]), joined_origin(gated.members))
        pieces = add_pieces(new, merged, merged.shape[-1] // node.shape[-1], gated.run)
        for member, piece in zip(gated.members, pieces, strict=False):
            new.replace(member, piece, member.origin or ())
    return new.graph().without_dead_nodes()


def _groups(
    graph: Graph, match: Callable[[Node], Node | None], key: Callable[[Node], Hashable], batched: bool = False
) -> Iterator[list[Node]]:
    for siblings in find_siblings(graph, match, key, batched):
        yield from groups_that_meet(graph, siblings)


def _dense(graph: Graph) -> Iterator[_Gated]:
    step_rows = min((cache.shape[0] for cache in caches_of(graph)), default=None)
    interleaved = functools.cache(_interleaved)  # the steps of an unrolled RNN share one copy
    for group in _groups(graph, _if_interleavable, lambda matmul: matmul.shape[1]):
        rows, columns = group[0].shape
        # All graphs of a decoder with a KV cache go by the rows of its step, so that they share one copy of weights.
        run = run_length(step_rows if step_rows and has_plain_weights(group[0]) else rows, columns)
        if weights := interleaved(tuple(member.inputs[1] for member in group), run):
            yield _Gated(group, weights, run)


def _if_interleavable(matmul: Node) -> Node | None:
    return matmul if has_plain_weights(matmul) or is_quantised_weight(matmul.inputs[1]) else None


def _of_experts(graph: Graph) -> Iterator[_Gated]:
    """Yields the gated GEMMs of a mixture of experts, whose constant weights are gathered by the same indices.

    Their columns alternate one by one for any number of tokens, so that a prompt and a step share the weights.
    """
    if views.Take not in graph.kinds:
        return
    experts: dict[Node, tuple[Node, Node]] = {}

    def if_of_experts(matmul: Node) -> Node | None:
        gathered = gathered_matrices(matmul.inputs[1])
        if not gathered or not _is_view_of_constant(gathered[0]):
            return None
        experts[matmul] = gathered
        return matmul

    for group in _groups(graph, if_of_experts, lambda x: (experts[x][0].shape, experts[x][1]), batched=True):
        weights = _joined([dequantised_value(experts[member][0]) for member in group], 1)
        yield _Gated(group, weights, 1, experts[group[0]][1])


def _is_view_of_constant(node: Node) -> bool:
    return ops.value_of(views.under_views(node)) is not None


def _interleaved(weights: tuple[Node, ...], run: int) -> Node | None:
    """Returns the interleaved weights. Quantised ones are concatenated in memory, and interleaved only by a view."""
    parts = [value for node in weights if (value := ops.value_of(node)) is not None]
    if len(parts) == len(weights):
        return _joined(parts, run)
    if len(weights) == 3 or (merged := side_by_side(weights)) is None:
        return None
    return interleaved_chunks(merged, 1, len(weights), run)


def _joined(parts: Sequence[Array], run: int) -> Node:
    """Interleaves constant weights. Tile widths are powers of two, so three matrices get a fourth of zeros."""
    if len(parts) == 3:
        parts = [*parts, np.broadcast_to(np.zeros((), parts[0].dtype), parts[0].shape)]
    return Node(ops.Constant(JoinedWeights(tuple(parts), run)))
