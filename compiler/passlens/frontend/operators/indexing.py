"""Operators that pick elements by position."""

from __future__ import annotations

import functools
import math

from passlens.frontend.call import Call, operator
from passlens.ir import build, views
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.types import DType


@operator("Gather")
def gather(call: Call) -> Node:
    data, indices = call[0], call[1]
    axis = build.axis_of(call.attribute("axis", 0), data.rank)
    if indices.type.size == 1 and (known := call.static_values.get(indices)) is not None:
        size, index = data.shape[axis], known.item()
        require(-size <= index < size, f"the index {index} is outside axis {axis}", data.type)
        row = build.slice_axis(data, axis, index % size, 1)
        return build.reshape(row, (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))
    return build.take(data, indices, axis)


@operator("GatherElements")
def gather_elements(call: Call) -> Node:
    data, indices = call[0], call[1]
    axis = build.axis_of(call.attribute("axis", 0), data.rank)
    for other in set(range(data.rank)) - {axis}:
        data = build.slice_axis(data, other, 0, indices.shape[other])
    return Node(views.Take(axis), [data, indices])


@operator("GatherND")
def gather_nd(call: Call) -> Node:
    data, indices, lead = call[0], call[1], call.attribute("batch_dims", 0)
    batch, indexed = math.prod(data.shape[:lead]), data.shape[lead : lead + indices.shape[-1]]
    rest = data.shape[lead + len(indexed) :]
    count = math.prod(indices.shape[lead:-1])
    tuples = build.reshape(indices, (batch, count, len(indexed)))
    parts = []
    for axis, size in enumerate(indexed):
        index = build.slice_axis(tuples, 2, axis, 1)
        index = build.where(build.apply(Fn.LT, index, 0), build.add(index, size), index)
        parts.append(build.mul(index, math.prod(indexed[axis + 1 :])))
    rows = build.broadcast(functools.reduce(build.add, parts), (batch, count, math.prod(rest)))
    table = build.reshape(data, (batch, math.prod(indexed), math.prod(rest)))
    return build.reshape(Node(views.Take(1), [table, rows]), (*indices.shape[:-1], *rest))


@operator("Trilu")
def trilu(call: Call) -> Node:
    x = call[0]
    diagonal = build.reshape(call.optional(1) or build.constant(0, DType.I64), ())
    row, column = build.add(build.iota((x.shape[-2], 1), 0), diagonal), build.iota((1, x.shape[-1]), 1)
    kept = build.apply(Fn.LE, row, column) if call.attribute("upper", 1) else build.apply(Fn.LE, column, row)
    return build.where(kept, x, 0)
