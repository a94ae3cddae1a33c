"""Imports the operators that select elements by index."""

from __future__ import annotations

import math

from passlens.frontend.call import Call, operator
from passlens.ir import build, views
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.symbolic import from_end
from passlens.ir.types import DType, Shape


@operator("Gather")
def gather(call: Call) -> Node:
    data, indices = call[0], call[1]
    axis = build.axis_of(call.attribute("axis", 0), data.rank)
    if indices.type.size == 1 and (known := call.static_values.get(indices)) is not None:
        size, index = data.shape[axis], known.item()
        require(-size <= index < size, f"the index {index} is outside axis {axis}", data.type)
        row = build.slice_axis(data, axis, from_end(index, size), 1)
        return build.reshape(row, (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))
    return build.take(data, indices, axis)


@operator("GatherElements")
def gather_elements(call: Call) -> Node:
    data, indices = call[0], call[1]
    axis = build.axis_of(call.attribute("axis", 0), data.rank)
    for other in set(range(data.rank)) - {axis}:
        data = build.slice_axis(data, other, 0, indices.shape[other])
    return Node(views.Take(axis), [data, indices])


def wrapped(index: Node, size: int) -> Node:
    """Returns an index as int64, with negative values counted from the end of an axis of this size."""
    index = build.cast(index, DType.I64)
    return build.where(build.apply(Fn.LT, index, 0), build.add(index, size), index)


def flat_positions(tuples: Node, shape: Shape, outside: int | None = None) -> Node:
    """Converts coordinates [batch, count, axes] to flat row-major indices [batch, count, 1].

    If `outside` is given, it replaces the index of coordinates that are out of range.
    """
    flat, valid = build.full((*tuples.shape[:2], 1), 0, DType.I64), build.constant(True)
    for axis, size in enumerate(shape):
        index = wrapped(build.slice_axis(tuples, 2, axis, 1), size)
        flat = build.add(build.mul(flat, size), index) if axis else index
        valid = build.apply(Fn.AND, valid, build.apply(Fn.EQ, index, build.clip(index, 0, size - 1)))
    return flat if outside is None else build.where(valid, flat, outside)


@operator("GatherND")
def gather_nd(call: Call) -> Node:
    data, indices, lead = call[0], call[1], call.attribute("batch_dims", 0)
    batch, indexed = math.prod(data.shape[:lead]), data.shape[lead : lead + indices.shape[-1]]
    rest = data.shape[lead + len(indexed) :]
    if not lead and len(indexed) == 1:  # this is how PyTorch exports x[indices]
        return build.take(data, build.reshape(indices, indices.shape[:-1]), 0)
    count = math.prod(indices.shape[lead:-1])
    positions = flat_positions(build.reshape(indices, (batch, count, len(indexed))), indexed)
    rows = build.broadcast(positions, (batch, count, math.prod(rest)))
    table = build.reshape(data, (batch, math.prod(indexed), math.prod(rest)))
    return build.reshape(Node(views.Take(1), [table, rows]), (*indices.shape[:-1], *rest))


@operator("Trilu")
def trilu(call: Call) -> Node:
    x = call[0]
    diagonal = build.reshape(call.optional(1) or build.constant(0, DType.I64), ())
    row, column = build.add(build.iota((x.shape[-2], 1), 0), diagonal), build.iota((1, x.shape[-1]), 1)
    kept = build.apply(Fn.LE, row, column) if call.attribute("upper", 1) else build.apply(Fn.LE, column, row)
    return build.where(kept, x, 0)


@operator("OneHot")
def one_hot(call: Call) -> Node:
    (depth,), values = call.integers(1), build.reshape(call[2], (2,))
    indices = wrapped(call[0], depth) if call.opset >= 11 else build.cast(call[0], DType.I64)
    hit = build.apply(Fn.EQ, build.reshape(indices, (*indices.shape, 1)), build.iota((depth,), 0))
    result = build.where(hit, build.slice_axis(values, 0, 1, 1), build.slice_axis(values, 0, 0, 1))
    return build.move_axis(result, -1, call.attribute("axis", -1))


@operator("ReverseSequence")
def reverse_sequence(call: Call) -> Node:
    x, batch, axis = call[0], call.attribute("batch_axis", 1), call.attribute("time_axis", 0)
    lengths = build.reshape(call[1], (size if at == batch else 1 for at, size in enumerate(x.shape)))
    time = build.iota([size if at == axis else 1 for at, size in enumerate(x.shape)], axis)
    source = build.where(build.apply(Fn.LT, time, lengths), build.sub(build.sub(lengths, 1), time), time)
    return Node(views.Take(axis), [x, build.broadcast(source, x.shape)])
