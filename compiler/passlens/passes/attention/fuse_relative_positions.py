"""Moves the matmuls of relative position attention into the attention kernel, so that their results are never stored.

    softmax(Q @ K + shift(Q @ P)) @ V  ->  fused.attention(Q, K, V, rows of P)

A model multiplies its queries or keys by a table of positions, and then picks for each score the column that the
distance from the query to the key selects. DeBERTa gathers those columns. Transformer-XL and the Conformer shift each
row, by padding and reshaping. Both become a `RelativeDot`, whose table has one row for each distance.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.index import Bound, Index, Position, Var, flatten, unflatten
from passlens.ir.quantisation import Quantise
from passlens.ir.relative_dot import RelativeDot
from passlens.ir.types import Array, compact
from passlens.passes.analysis.biases import beside_logits
from passlens.passes.analysis.diagonals import KnownValues, diagonals_of
from passlens.passes.analysis.fused_ops import fused_nodes, operands_of
from passlens.passes.base import Context
from passlens.passes.fusion.groups import Group, outline
from passlens.passes.rebuild import Rebuilder

_LEAST_SIDE = 32  # queries and keys; with fewer, most of a tile's distances would go unused
_LARGEST_HEAD = 128  # the tables' tiles must fit in shared memory beside the keys and values
_MOST_TERMS = 2
_MOST_OPS = 6  # between a term and the attention
_MOST_INDEX_OPS = 48  # logarithmic buckets take about 30


def fuse_relative_positions(graph: Graph, context: Context) -> Graph:
    if not context.traits.skews_tiles:
        return graph
    terms: dict[Node, Node] = {}
    between: dict[Node, set[Node]] = {}  # for each attention, its terms and the ops that bring them to it
    known = KnownValues()
    for kernel, fused in fused_nodes(graph):
        if logits := _logits_of(fused):
            search = _Search(graph, logits, known)
            operands = (x for parameter, x in operands_of(kernel).items() if _only_in_scores(fused, parameter))
            paths = [path for operand in operands for path in search.paths(operand, _MOST_OPS)]
            if 0 < len(paths) <= _MOST_TERMS:
                terms |= search.terms
                between[kernel] = {node for path in paths for node in path}
    if not terms:
        return graph

    new = Rebuilder(graph)
    for node in new.walk(terms):
        context.rewrites["relative_dot"] += 1
        new.replace(node, new.rebased(terms[node]), terms[node].origin or ())
    graph = new.graph().without_dead_nodes()
    groups = {kernel: Group.of_kernel(graph, new.replaced[kernel]) for kernel in between}
    for kernel, group in groups.items():
        group.members.update(new.replaced[node] for node in between[kernel])
    return outline(graph, groups.values())


def _logits_of(fused: ops.Fused) -> Node | None:
    """Returns the first matmul of an attention whose kernel can compute relative terms."""
    if fused.anchor is not ops.Anchor.ATTENTION or Quantise in fused.body.kinds:
        return None
    first, second = (node for node in fused.body.nodes if isinstance(node.op, ops.Dot))
    assert isinstance(first.op, ops.Dot)
    fits = min(first.shape[-2:]) >= _LEAST_SIDE and max(first.inputs[0].shape[-1], second.shape[-1]) <= _LARGEST_HEAD
    return first if fits and first.op == second.op and first.op.operands.dtype.is_half else None


def _only_in_scores(fused: ops.Fused, parameter: Node) -> bool:
    user = fused.body.sole_user(parameter)
    return user is not None and isinstance(user.op, ops.Elementwise) and user in beside_logits(fused)


class _Column(Struct, frozen=True):
    """A position in a matmul's result that was traced back from a score."""

    matmul: Node
    position: Position
    gathered: Array | None  # the index that a gather on the way has for each distance
    passed: tuple[Node, ...]  # the nodes on the way


class _Search:
    """Finds the relative terms of one attention. `terms` has the replacement for each."""

    def __init__(self, graph: Graph, logits: Node, known: KnownValues) -> None:
        self._graph, self._logits, self._known = graph, logits, known
        self._batch = Var("batch", math.prod(logits.shape[:-2]))
        self._query, self._key = Var("query", logits.shape[-2]), Var("key", logits.shape[-1])
        self._gathered = Var("gathered", 1 << 30)
        self.terms: dict[Node, Node] = {}

    def paths(self, node: Node, steps: int) -> Iterator[list[Node]]:
        """Yields for each term the nodes from it to this one, all of which leave each score in its place."""
        is_scores = node.type.size == self._logits.type.size and node.shape[-2:] == self._logits.shape[-2:]
        if not steps or not is_scores or not self._graph.sole_user(node):
            return
        if term := self._term(node):
            self.terms[node] = term
            yield [node]
        elif isinstance(node.op, ops.Elementwise | views.Reshape):
            for operand in dict.fromkeys(node.inputs):
                yield from ([*path, node] for path in self.paths(operand, steps - 1))

    def _term(self, node: Node) -> Node | None:
        if isinstance(node.op, ops.Elementwise) or (column := self._trace(node)) is None:
            return None
        matmul, (x, table) = column.matmul, column.matmul.inputs
        if matmul.op != self._logits.op or x.shape[-1] != self._logits.inputs[0].shape[-1]:
            return None
        if (picked := self._picked(column.position[-1], column.gathered)) is None:
            return None
        row = flatten(column.position[:-1], matmul.shape[:-1])
        for own in self._query, self._key:
            if row == Index.of(self._batch) * own.extent + Index.of(own) and matmul.shape[-2] % own.extent == 0:
                # One table may serve several heads, whose vectors are then the rows of one matrix.
                rows = _rows(table, picked, matmul.shape[-2] // own.extent)
                vectors = build.reshape(x, (*node.shape[:-2], own.extent, x.shape[-1]))
                assert isinstance(matmul.op, ops.Dot)
                operands = vectors, build.reshape(rows, (*node.shape[:-2], *rows.shape[-2:]))
                op = RelativeDot(matmul.op.operands, own is self._key)
                return Node(op, operands, joined_origin((matmul, *column.passed)))
        return None

    def _trace(self, node: Node) -> _Column | None:
        """Follows a score back to a matmul, through ops that only move elements and have no other reader."""
        position = (*unflatten(Index.of(self._batch), node.shape[:-2]), Index.of(self._query), Index.of(self._key))
        gathered, passed = None, list[Node]()
        while self._graph.sole_user(node):
            if isinstance(node.op, ops.Dot):
                return _Column(node, position, gathered, tuple(passed))
            passed.append(node)
            if isinstance(node.op, views.Take) and gathered is None:
                if (gathered := self._indices(node, node.op.axis, position)) is None:
                    return None
                position = (*position[: node.op.axis], Index.of(self._gathered), *position[node.op.axis + 1 :])
                node = node.inputs[0]
            elif source := _source(node, position):
                node, position = source
            else:
                break
        return None

    def _indices(self, gather: Node, axis: int, position: Position) -> Array | None:
        """Returns a gather's index for each distance, if the indices are constant and depend on nothing else."""
        source, position = views.source_of(gather.inputs[1], position)
        query, key = Index.of(self._query), Index.of(self._key)
        if position[-2:] not in ((query, key), (key, query)):
            return None
        if (value := self._known.of(source, _MOST_INDEX_OPS)) is None:
            return None
        matrices = value if position[-1] == key else value.swapaxes(-1, -2)
        if (indices := diagonals_of(matrices[..., : self._query.extent, : self._key.extent])) is None:
            return None
        size = gather.inputs[0].shape[axis]
        return np.asarray(np.clip(indices + (indices < 0) * size, 0, size - 1))

    def _picked(self, column: Index, gathered: Array | None) -> Array | None:
        """Returns the matmul's column for each distance, or None if it depends on more than the distance."""
        scales, queries = dict(column.terms), self._query.extent
        if gathered is not None:
            return gathered + column.constant if scales == {self._gathered: 1} else None
        if (step := scales.get(self._key, 0)) == 0 or scales != {self._key: step, self._query: -step}:
            return None
        return np.arange(1 - queries, self._key.extent) * step + column.constant


def _source(node: Node, position: Position) -> tuple[Node, Position] | None:
    """Returns the operand that an element is a copy of, with its position there. It must not be padding."""
    match node.op:
        case views.View():
            return node.inputs[0], node.op.source(position, node.inputs[0].shape)
        case views.Pad(before):
            parts = [(node.inputs[0], before)]
        case views.Concat(axis):
            starts = np.cumsum([0, *(part.shape[axis] for part in node.inputs[:-1])])
            parts = [
                (part, tuple(int(start) * (each == axis) for each in range(node.rank)))
                for part, start in zip(node.inputs, starts, strict=True)
            ]
        case _:
            return None
    for part, corner in parts:
        inner = tuple(index - low for index, low in zip(position, corner, strict=True))
        if all(bound.always for bound in map(Bound, inner, part.shape)):
            return part, inner
    return None


def _rows(table: Node, picked: Array, repeats: int) -> Node:
    """Returns these columns of each matrix as rows, with each matrix repeated."""
    rows = _constant_rows(table, picked)
    if rows is None:
        rows, steps = build.swap_last(table), set(np.diff(picked).tolist())
        if len(steps) == 1 and 0 not in steps:
            rows = build.slice_axis(rows, rows.rank - 2, int(picked[0]), len(picked), steps.pop())
        else:
            rows = build.take(rows, build.constant(picked), rows.rank - 2)
    if repeats == 1:
        return rows
    *batch, count, depth = rows.shape
    return build.broadcast(build.reshape(rows, (*batch, 1, count, depth)), (*batch, repeats, count, depth))


def _constant_rows(table: Node, picked: Array) -> Node | None:
    """Picks the columns of a view of a constant now. The axes along which it repeats stay broadcast."""
    batch, depth, column = (
        Index.of(Var(name, size))
        for name, size in zip("bdc", (math.prod(table.shape[:-2]), *table.shape[-2:]), strict=True)
    )
    source, position = views.source_of(table, (*unflatten(batch, table.shape[:-2]), depth, column))
    if (value := ops.value_of(source)) is None or position.count(depth) != 1 or position.count(column) != 1:
        return None
    value = np.moveaxis(value, (position.index(column), position.index(depth)), (-2, -1))
    outer = [index for index in position if index not in (column, depth)]
    if flatten(outer, value.shape[:-2]) != batch or math.prod(value.shape[:-2]) != batch.high + 1:
        return None
    matrices = np.broadcast_to(dense := compact(value), (*dense.shape[:-2], *value.shape[-2:]))
    rows = matrices[..., picked, :]
    return build.constant(np.broadcast_to(rows, (*value.shape[:-2], *rows.shape[-2:])))
