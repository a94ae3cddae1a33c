"""Turns a loop's assignments to the rows of one tensor into a concatenation.

An assignment is imported as `where(mask, pad(rows), tensor)`, which copies the whole tensor. A later step that reads
a few rows back gets them from the steps that assigned them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.types import compact
from passlens.passes.base import Context
from passlens.passes.loops.recurrences import LEAST_STEPS
from passlens.passes.rebuild import with_replacements

_MOST_STEPS_READ = 4  # a longer read would be a long concatenation in every step

_Row = tuple[Node, int]  # a tensor, and an index along the axis
_Read = tuple[tuple[Node, int], ...]  # some views that keep the axis whole and then a slice, each with that axis


class _Assignment(Struct, frozen=True):
    """The rows that replace those of a tensor from `start` on, along one axis."""

    tensor: Node
    axis: int
    start: int
    rows: Node


def join_assignments(graph: Graph, context: Context) -> Graph:
    found = {node: each for node in graph.nodes if (each := _assignment(node))} if views.Pad in graph.kinds else {}
    better: dict[Node, Node] = {}
    for chain in _chains(graph, found):
        if len(chain) >= LEAST_STEPS:
            context.rewrites["assignments"] += 1
            better |= _joined(chain, found)
    return with_replacements(graph, better) if better else graph


def _assignment(node: Node) -> _Assignment | None:
    if not (ops.is_fn(node, Fn.WHERE) and isinstance(pad := node.inputs[1].op, views.Pad)):
        return None
    mask, (rows,) = ops.value_of(node.inputs[0]), node.inputs[1].inputs
    axes = [axis for axis, pads in enumerate(zip(pad.before, pad.after, strict=True)) if any(pads)]
    if mask is None or len(axes) != 1 or min(*pad.before, *pad.after) < 0:
        return None
    (axis,), start = axes, pad.before[axes[0]]
    is_assigned = np.zeros(node.shape[axis], bool)
    is_assigned[start : start + rows.shape[axis]] = True
    fits = (np.moveaxis(compact(mask), axis, -1) == is_assigned).all()
    return _Assignment(node.inputs[2], axis, start, rows) if fits else None


def _chains(graph: Graph, found: dict[Node, _Assignment]) -> Iterator[dict[Node, list[_Read]]]:
    """Yields the runs of assignments whose earlier results are read only a few rows at a time, with those reads."""
    by_last: dict[Node, dict[Node, list[_Read]]] = {}
    for node, assignment in found.items():
        chain, earlier = {}, assignment.tensor
        if earlier in by_last and found[earlier].axis == assignment.axis and earlier not in graph.results:
            others = [user for user in graph.users[earlier] if user is not node]
            most = _MOST_STEPS_READ * assignment.rows.shape[assignment.axis]
            if (reads := _reads(graph, others, assignment.axis, most)) is not None:
                chain = by_last.pop(earlier)
                chain[earlier] = reads
        chain[node] = []
        by_last[node] = chain
    yield from by_last.values()


def _reads(graph: Graph, users: Sequence[Node], axis: int, most: int) -> list[_Read] | None:
    """Returns the short slices of the axis that these users lead to, or None if one of them needs more."""
    reads: list[_Read] = []
    for user in users:
        if isinstance(user.op, views.Slice) and user.op.axis == axis and user.op.count <= most:
            reads.append(((user, axis),))
            continue
        moved = _axis_after(user, axis)
        if moved is None or user in graph.results or (further := _reads(graph, graph.users[user], moved, most)) is None:
            return None
        reads += (((user, moved), *read) for read in further)
    return reads


def _axis_after(view: Node, axis: int) -> int | None:
    """Returns where an axis of the operand is in a view of it, or None if the view does not keep it whole."""
    match view.op:
        case views.Slice() if view.op.axis != axis:
            return axis
        case views.Transpose(axes):
            return axes.index(axis)
        case views.Reshape(shape):
            old = view.inputs[0].shape
            place = math.prod(old[:axis]), old[axis]
            return next((at for at, size in enumerate(shape) if (math.prod(shape[:at]), size) == place), None)
    return None


def _joined(chain: dict[Node, list[_Read]], found: dict[Node, _Assignment]) -> dict[Node, Node]:
    """Returns the chain's reads and its last result, each built from the assigned rows themselves."""
    first, *_, last = chain
    tensor, axis = found[first].tensor, found[first].axis
    rows = [(tensor, at) for at in range(tensor.shape[axis])]
    better = {}
    for node, reads in chain.items():
        start, assigned = found[node].start, found[node].rows
        rows[start : start + assigned.shape[axis]] = ((assigned, at) for at in range(assigned.shape[axis]))
        for *before, (read, _) in reads:
            op = read.op
            assert isinstance(op, views.Slice)
            x = _gathered([rows[op.start + at * op.step] for at in range(op.count)], axis)
            for view, moved in before:
                shape = (*view.shape[:moved], op.count, *view.shape[moved + 1 :])
                x = build.reshape(x, shape) if isinstance(view.op, views.Reshape) else Node(view.op, [x])
            better[read] = x
    return better | {last: _gathered(rows, axis)}


def _gathered(rows: Sequence[_Row], axis: int) -> Node:
    """Concatenates rows. Neighbours in one tensor stay one slice."""
    parts = []
    for (tensor, shift), run in itertools.groupby(enumerate(rows), lambda row: (row[1][0], row[1][1] - row[0])):
        places = [at for at, _ in run]
        parts.append(build.slice_axis(tensor, axis, places[0] + shift, len(places)))
    return build.concat(parts, axis)
