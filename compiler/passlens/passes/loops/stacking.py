"""Computes like nodes, such as one from each step of an unrolled loop, as one tensor with a new first axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Node, Op, joined_origin
from passlens.ir.joined import JoinedWeights
from passlens.ir.lengths import Bounded
from passlens.ir.quantisation import is_quantised_weight
from passlens.ir.recurrence import Recurrence
from passlens.ir.tables import TableRow
from passlens.ir.types import DType, compact

Column = tuple[Node, ...]  # one node from each step

_MOST_COLUMNS = 96  # this also ends the search through an RNN, whose every column needs the one a step earlier
_MOST_COPIED_BYTES = 16 << 20  # of constants; larger ones are weights, which passes must not read
# This many steps at the start and at the end may differ from the rest. States that start from zero fold into constants.
_ODD_FIRST_STEPS, _ODD_LAST_STEPS = 4, 2


def operand_columns(column: Column) -> list[Column]:
    return list(zip(*(node.inputs for node in column), strict=True))


def regular_runs(steps: int) -> list[tuple[int, int]]:
    """Returns the starts and ends of the runs that leave out a few steps at each end, the longest first."""
    odd = itertools.product(range(_ODD_FIRST_STEPS + 1), range(_ODD_LAST_STEPS + 1))
    return [(first, steps - last) for first, last in sorted(odd, key=sum)]


class Stacker:
    """Builds stacks on the nodes of a graph. `sources` are the graph's nodes that the stacks read."""

    def __init__(self) -> None:
        self.sources: set[Node] = set()
        self._known: dict[Column, Node | None] = {}

    def stacked(self, column: Column) -> Node | None:
        """Builds the stack of these nodes without a concatenation, or returns None if they are not alike."""
        if column not in self._known and len(self._known) < _MOST_COLUMNS:
            self._known[column] = None
            if all(node.type == column[0].type for node in column):
                self._known[column] = self._alike(column) or self._states_before(column)
        return self._known.get(column)

    def _alike(self, column: Column) -> Node | None:
        first, shape = column[0], (len(column), *column[0].shape)
        if _is_one_node(column):
            self.sources.add(first)
            return build.broadcast(first, shape)
        if any(type(node.op) is not type(first.op) for node in column):
            return None
        if isinstance(first.op, ops.Constant):
            return _of_constants(column)
        if not first.inputs or any(len(node.inputs) != len(first.inputs) for node in column):
            return None
        operands = operand_columns(column)
        if isinstance(first.op, views.Slice) and _is_one_node(operands[0]):
            stack = _of_slices(column)
            self.sources.add(first.inputs[0])
        else:
            stack = self._computed(column, operands) if all(node.op == first.op for node in column) else None
        if stack and stack.origin is None:
            stack.origin = joined_origin(column)
        return stack

    def _states_before(self, column: Column) -> Node | None:
        """Stacks the states that the steps of a recurrence start from. The first is not among its results."""
        first, *later = column
        is_later_state = (isinstance(views.under_views(node).op, Recurrence) for node in later)
        if len(later) < 2 or not all(is_later_state) or not (rest := self._alike(tuple(later))):
            return None
        self.sources.add(first)
        return build.concat([build.reshape(first, (1, *first.shape)), rest], 0)

    def _computed(self, column: Column, operands: Sequence[Column]) -> Node | None:
        first, shape = column[0], (len(column), *column[0].shape)
        if isinstance(first.op, ops.Dot):
            weights = operands[1][0]
            if first.rank == 2 and _is_one_node(operands[1]):
                self.sources.add(weights)
                x = self.stacked(operands[0])
                rows = x and build.reshape(x, (shape[0] * shape[1], weights.shape[0]))
                return rows and build.reshape(Node(first.op, [rows, weights], joined_origin(column)), shape)
            if any(isinstance(views.under_views(x).op, ops.Constant) or is_quantised_weight(x) for x in first.inputs):
                return None  # a stack of weights would copy them
        if isinstance(first.op, Bounded):
            self.sources.add(lengths := first.inputs[1])
            x = self.stacked(operands[0])
            return x and Node(replace(first.op, axis=first.op.axis + 1), [x, lengths])
        if first.op == views.Take(0) and _are_tables(operands[0]):
            indices = self.stacked(operands[1])
            return indices and _from_tables(operands[0], indices)
        if (op := _with_first_axis(first.op, len(column))) is None:
            return None
        stacks = list(itertools.takewhile(bool, map(self.stacked, operands)))
        return Node(op, list(filter(None, stacks))) if len(stacks) == len(operands) else None


def _is_one_node(column: Column) -> bool:
    return all(node is column[0] for node in column)


def _with_first_axis(op: Op, size: int) -> Op | None:
    """Returns the op that does the same to each element of a new first axis, or None if there is none."""
    match op:
        case ops.Pointwise() | ops.Cast() | ops.Dot():
            return op
        case views.Reshape(shape) | views.Broadcast(shape):
            return replace(op, shape=(size, *shape))
        case views.Transpose(axes):
            return views.Transpose((0, *(axis + 1 for axis in axes)))
        case views.Slice(axis) | views.Concat(axis) | views.Take(axis) if not isinstance(op, views.LookUp):
            return replace(op, axis=axis + 1)
        case ops.Reduce(axes=axes) | ops.Softmax(axes=axes):
            return replace(op, axes=tuple(axis + 1 for axis in axes))
    return None


def _of_constants(column: Column) -> Node | None:
    values = [compact(value) for node in column if (value := ops.value_of(node)) is not None]
    shape = build.common_shape(*(value.shape for value in values)) if len(values) == len(column) else None
    if shape is None or len(values) * np.prod(shape) * column[0].dtype.size > _MOST_COPIED_BYTES:
        return None
    stack = np.stack([np.broadcast_to(value, shape) for value in values])
    return build.constant(np.broadcast_to(stack, (len(column), *column[0].shape)))


def _of_slices(column: Column) -> Node | None:
    """Builds a view of slices of one tensor, if they are evenly spaced single rows or neighbouring chunks."""
    slices = [node.op for node in column if isinstance(node.op, views.Slice)]
    first, x, count = slices[0], column[0].inputs[0], len(column)
    axis, apart = first.axis, slices[1].start - first.start
    if not apart or slices != [replace(first, start=first.start + apart * at) for at in range(count)]:
        return None
    if first.count == 1:
        covered = build.slice_axis(x, axis, first.start, count, apart)
    elif apart == first.count * first.step:
        covered = build.slice_axis(x, axis, first.start, count * first.count, first.step)
    else:
        return None
    return build.move_axis(build.reshape(covered, (*x.shape[:axis], count, *column[0].shape[axis:])), axis, 0)


def _are_tables(column: Column) -> bool:
    return not _is_one_node(column) and all(ops.value_of(node) is not None for node in column)


def _from_tables(tables: Column, indices: Node) -> Node:
    """Builds the stack of gathers from several tables, which may differ in length, as one gather from all rows."""
    values = {table: value for table in tables if (value := ops.value_of(table)) is not None}
    starts = dict(zip(values, itertools.accumulate(map(len, values.values()), initial=0), strict=False))
    joined = Node(ops.Constant(JoinedWeights(tuple(values.values()), axis=0)))
    rows = indices.inputs[0] if isinstance(indices.op, views.Broadcast) else indices
    rows = build.cast(build.broadcast(rows, (*indices.shape[:2], *rows.shape[2:])), DType.I64)

    def for_each(numbers: Sequence[int]) -> Node:
        column = np.array(numbers[:1] if len(set(numbers)) == 1 else numbers, np.int64)
        return build.constant(np.broadcast_to(column.reshape(-1, *(1,) * (rows.rank - 1)), rows.shape))

    places = for_each([starts[table] for table in tables]), for_each([table.shape[0] for table in tables])
    count = rows.shape[0] * rows.shape[1]
    chosen = build.reshape(Node(TableRow(), [rows, *places]), (count, *rows.shape[2:]))
    gather = Node(views.Take(0), [joined, build.broadcast(chosen, (count, *joined.shape[1:]))])
    return build.reshape(gather, indices.shape)
