"""Computes only the rows that a later slice keeps, as when a model continues with just its first or last token.

    slice(norm(x) @ W)  ->  norm(slice(x)) @ W

The slice moves up through every op that treats rows independently: norms, activations and matmuls with weights.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.quantisation import Quantise
from passlens.ir.types import Shape, compact
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder


class _Rows(Struct, frozen=True):
    """The part [:, start : start + count, :] of a tensor, viewed as [outer, total, the rest].

    This description stays valid through a reshape, whichever axes that merges.
    """

    outer: int
    total: int
    start: int
    count: int

    def axis_in(self, shape: Shape) -> int | None:
        """Returns the axis of this shape that contains all `total` positions, if there is one."""
        before = 1
        for axis, size in enumerate(shape):
            if self.outer % before == 0 and before * size % (self.outer * self.total) == 0:
                return axis
            before *= size
        return None

    def kept_shape(self, shape: Shape) -> Shape:
        axis = self.axis_in(shape)
        assert axis is not None
        return (*shape[:axis], shape[axis] // self.total * self.count, *shape[axis + 1 :])

    def cut_from(self, x: Node) -> Node:
        """Returns a view of these rows of x."""
        axis, kept = self.axis_in(x.shape), self.kept_shape(x.shape)
        assert axis is not None
        value = ops.value_of(x)
        if value is not None and compact(value).shape[axis] == 1:
            return build.constant(np.broadcast_to(compact(value), kept))
        groups = self.outer // math.prod(x.shape[:axis])
        run = x.shape[axis] // (groups * self.total)
        # Prefer a plain slice. A reshape would join x's kernel, which could then not be shared with other layers.
        if groups == 1:
            return build.slice_axis(x, axis, self.start * run, self.count * run)
        if self.count == run == 1:
            return build.slice_axis(x, axis, self.start, groups, step=self.total)
        apart = build.reshape(x, (*x.shape[:axis], groups, self.total, run, *x.shape[axis + 1 :]))
        return build.reshape(build.slice_axis(apart, axis + 1, self.start, self.count), kept)


def drop_unused_rows(graph: Graph, context: Context) -> Graph:
    # A model with quantised activations is verified kernel by kernel, which needs the reference's whole tensors.
    if views.Slice not in graph.kinds or Quantise in graph.kinds:
        return graph
    sliced = _worthwhile(_sliceable(graph), context.traits.work_worth_a_kernel)
    if not sliced:
        return graph

    new = Rebuilder(graph)
    for node in new.walk():
        if rows := sliced.get(node):
            inputs = new.operands(node)
            for place, x in enumerate(_by_rows(node, rows)):
                if x not in sliced:
                    inputs[place] = rows.cut_from(inputs[place])
            new.replace(node, _with_fewer_rows(node, rows, inputs), node.origin or ())
            if isinstance(node.op, ops.Dot):
                context.rewrites["shorten_product"] += 1
        elif isinstance(node.op, views.Slice) and node.inputs[0] in sliced:
            new.replace(node, new.replaced[node.inputs[0]])
    return new.graph().without_dead_nodes()


def _sliceable(graph: Graph) -> dict[Node, _Rows]:
    """Finds the nodes whose readers all need the same rows, and that can compute those rows by themselves."""
    found: dict[Node, _Rows] = {}
    reached = {node.inputs[0] for node in graph.nodes if type(node.op) is views.Slice}
    for node in reversed(graph.nodes):
        if node in reached and node not in graph.results:
            wanted = {_wanted(user, node, found.get(user)) for user in graph.users[node]}
            if len(wanted) == 1 and (rows := wanted.pop()) and _by_rows(node, rows):
                found[node] = rows
                reached.update(node.inputs)
    # Views of a whole tensor stay whole, so that the tensor's kernel stays the same as in the other layers.
    for node in reversed(list(found)):
        if isinstance(node.op, views.View) and node.inputs[0] not in found:
            del found[node]
    return found


def _wanted(user: Node, operand: Node, rows: _Rows | None) -> _Rows | None:
    """Returns the rows of an operand that a reader needs in order to compute `rows`. None means all rows."""
    if rows:
        others = user.inputs[len(_by_rows(user, rows)) :]
        return None if operand in others else rows
    op = user.op
    if isinstance(op, views.Slice) and op.step == 1 and 0 < op.count < operand.shape[op.axis]:
        return _Rows(math.prod(operand.shape[: op.axis]), operand.shape[op.axis], op.start, op.count)
    return None


def _by_rows(node: Node, rows: _Rows) -> tuple[Node, ...]:
    """Returns the leading operands whose rows map one to one to the node's rows, or none if the node mixes rows."""
    axis = rows.axis_in(node.shape)
    if axis is None:
        return ()
    match node.op:
        case ops.Pointwise() | ops.Cast():
            return node.inputs
        case ops.Reduce(axes=axes) | ops.Softmax(axes=axes) if all(other > axis for other in axes):
            return node.inputs
        case views.Slice(axis=other) if other > axis:
            return node.inputs
        case views.Broadcast() if node.inputs[0].shape[: axis + 1] == node.shape[: axis + 1]:
            return node.inputs
        case views.Reshape() if rows.axis_in(node.inputs[0].shape) is not None:
            return node.inputs
        case ops.Dot() if node.rank == 2 and axis == 0:
            return node.inputs[:1]
    return ()


def _worthwhile(sliceable: Mapping[Node, _Rows], least: int) -> dict[Node, _Rows]:
    """Keeps the rewrites that save at least `least` multiply-adds.

    A model's layers share their kernels. A layer with fewer rows needs its own, which every compile has to build.
    """
    saved: Counter[_Rows] = Counter()
    for node, rows in sliceable.items():
        if isinstance(node.op, ops.Dot):
            work = node.type.size * node.inputs[0].shape[1]
            saved[rows] += work // rows.total * (rows.total - rows.count)
    return {node: rows for node, rows in sliceable.items() if saved[rows] >= least}


def _with_fewer_rows(node: Node, rows: _Rows, inputs: list[Node]) -> Node:
    match node.op:
        case views.Reshape():
            return build.reshape(inputs[0], rows.kept_shape(node.shape))
        case views.Broadcast():
            return build.broadcast(inputs[0], rows.kept_shape(node.shape))
    return node.with_inputs(inputs)
