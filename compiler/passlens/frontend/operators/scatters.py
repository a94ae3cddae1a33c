"""Imports the scatter operators. A scatter whose indices are known at compile time becomes a gather.

An update whose index is out of range is dropped. If several updates replace one element, the last wins.
"""

from __future__ import annotations

import math

import numpy as np

from passlens.frontend.call import Call, operator
from passlens.frontend.limits import MAX_FOLDED_ELEMENTS
from passlens.frontend.operators.index_grids import assigned_rows, assigned_slice, name_every_element
from passlens.frontend.operators.indexing import flat_positions, wrapped
from passlens.ir import build, views
from passlens.ir.build import apply, cast, reshape, where
from passlens.ir.caches import Past, present_of
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.ordering import Scatter, scatter_as_gather
from passlens.ir.symbolic import largest, varies
from passlens.ir.types import Array, DType

_REDUCE_OPS = {
    "add": ReduceOp.SUM,
    "mean": ReduceOp.SUM,
    "mul": ReduceOp.PROD,
    "max": ReduceOp.MAX,
    "min": ReduceOp.MIN,
}
_MAX_PADDING = 4


def scatter(call: Call, data: Node, positions: Node, updates: Node, reduction: str = "none") -> Node:
    """Scatters the updates along axis 1 of `data`, which is [outer, size, inner].

    `positions` is [outer, count, inner or 1]. A negative position counts as out of range.
    """
    require(reduction == "none" or reduction in _REDUCE_OPS, f"the reduction '{reduction}' is unknown")
    if not (largest(data.type.size) and largest(updates.type.size)):
        return data
    known = None if varies(data.shape[1]) else call.static_values.get(positions)
    table = None if known is None else _gather_table(known, data.shape[1], last_only=reduction == "none")

    def combined(base: Node, terms: Node, reduce_op: ReduceOp | None) -> Node:
        if table is None:
            return Node(Scatter(reduce_op), [base, positions, terms])
        return scatter_as_gather(base, build.constant(table), terms, reduce_op)

    if reduction == "none":
        return combined(data, updates, None)
    reduce_op, compute_type = _REDUCE_OPS[reduction], DType.U8 if data.dtype is DType.BOOL else data.dtype.compute
    if data.dtype is DType.BOOL and reduce_op is ReduceOp.SUM:
        reduce_op = ReduceOp.MAX
    if reduction == "mean" and not compute_type.is_float:
        compute_type = DType.I64 if compute_type.is_signed_integer else DType.U64
    result = combined(cast(data, compute_type), cast(updates, compute_type), reduce_op)
    if reduction == "mean":
        ones = build.full((*data.shape[:2], positions.shape[2]), 1, compute_type)
        terms = combined(ones, build.full(positions.shape, 1, compute_type), ReduceOp.SUM)
        result = build.div(result if compute_type.is_float else build.sub(result, build.modulo(result, terms)), terms)
    return cast(result, data.dtype)


def _gather_table(positions: Array, size: int, last_only: bool) -> Array | None:
    """Returns which updates reach each element, as [outer, size, most updates, columns] padded with -1.

    Returns None if so many updates reach one element that the table would be mostly padding.
    """
    outer, count, columns = positions.shape
    row, number, column = np.nonzero((positions >= 0) & (positions < size))
    position = positions[row, number, column]
    slot = np.zeros_like(position)
    if not last_only:
        element = (row * size + position) * columns + column
        order = np.argsort(element, kind="stable")
        slot[order] = np.arange(order.size) - np.searchsorted(element[order], element[order])
    shape = (outer, size, int(slot.max(initial=0)) + 1, columns)
    if size * shape[2] > _MAX_PADDING * (size + count) or math.prod(shape) > MAX_FOLDED_ELEMENTS:
        return None
    table = np.full(shape, -1, np.int64)
    np.maximum.at(table, (row, position, slot, column), number)
    return table


@operator("ScatterElements", "Scatter")
def scatter_elements(call: Call) -> Node:
    data, indices, updates = call[0], call[1], call[2]
    axis = build.axis_of(call.attribute("axis", 0), data.rank)
    padding = [0 if at == axis else a - b for at, (a, b) in enumerate(zip(data.shape, indices.shape, strict=True))]
    require(
        indices.shape == updates.shape and all(size >= 0 for size in padding),
        "the shapes do not fit",
        *(x.type for x in call.operands),
    )
    replaces_rows = _replaces_static(call) and not any(padding)
    if replaces_rows and (result := assigned_rows(data, indices, updates, axis, call.static_values)):
        return result
    # Along the other axes, the updates reach only as far as the indices do.
    reached = data
    for other in set(range(data.rank)) - {axis}:
        reached = build.slice_axis(reached, other, 0, indices.shape[other])
    if isinstance(indices.op, views.Broadcast) and math.prod(within := indices.inputs[0].shape[axis + 1 :]) == 1:
        # Graph neural networks broadcast one index over a whole row.
        indices = build.broadcast(indices.inputs[0], (*indices.shape[: axis + 1], *within))
    table, positions, rows = (_as_three_axes(x, axis) for x in (reached, wrapped(indices, data.shape[axis]), updates))
    result = reshape(scatter(call, table, positions, rows, call.attribute("reduction", "none")), reached.shape)
    if all(size == 0 for size in padding):
        return result
    is_reached = build.pad(build.full(reached.shape, True, DType.BOOL), [0] * data.rank, padding)
    return build.where(is_reached, build.pad(result, [0] * data.rank, padding), data)


def _replaces_static(call: Call) -> bool:
    """Returns whether a scatter replaces some elements, and none of its sizes varies."""
    data, updates = call[0], call[2]
    is_static = not varies(*data.shape, *updates.shape) and updates.type.size > 0
    return is_static and call.attribute("reduction", "none") == "none"


def _as_three_axes(x: Node, axis: int) -> Node:
    return reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


@operator("ScatterND")
def scatter_nd(call: Call) -> Node:
    data, indices, updates = call[0], call[1], call[2]
    indexed, rest = data.shape[: indices.shape[-1]], data.shape[indices.shape[-1] :]
    require(updates.shape == (*indices.shape[:-1], *rest), "the shapes do not fit", *(x.type for x in call.operands))
    replaces = call.attribute("reduction", "none") == "none"
    if replaces and varies(*indexed) and name_every_element(indices, indexed, call.static_values):
        return updates
    if _replaces_static(call) and (result := assigned_slice(data, indices, updates, call.static_values)):
        return result
    count, inner = math.prod(indices.shape[:-1]), math.prod(rest)
    positions = flat_positions(reshape(indices, (1, count, len(indexed))), indexed, outside=-1)
    table, rows = reshape(data, (1, math.prod(indexed), inner)), reshape(updates, (1, count, inner))
    return reshape(scatter(call, table, positions, rows, call.attribute("reduction", "none")), data.shape)


@operator("TensorScatter")
def tensor_scatter(call: Call) -> Node:
    """Imports TensorScatter, ONNX's update of a KV cache, as a selection between old and new tokens."""
    cache, update = call[0], call[1]
    axis = build.axis_of(call.attribute("axis", -2), cache.rank)
    starts = reshape(
        call.optional(2) or build.full(cache.shape[:1], 0, DType.I64), (cache.shape[0], *[1] * (cache.rank - 1))
    )
    if isinstance(cache.op, Past):  # a sequence never passes the end of its cache, so the mode does not matter
        return present_of(cache, update, starts, axis)
    along = [size if at == axis else 1 for at, size in enumerate(cache.shape)]
    source = build.sub(build.iota(along, axis), starts)
    if call.attribute("mode", "linear") == "circular":
        source = build.modulo(source, build.full((), cache.shape[axis], DType.I64))
    written = apply(Fn.AND, apply(Fn.LE, 0, source), apply(Fn.LT, source, update.shape[axis]))
    return where(written, Node(views.Take(axis), [update, build.broadcast(source, cache.shape)]), cache)


@operator("MaxUnpool")
def max_unpool(call: Call) -> Node:
    x, taps = call[0], call.attribute("kernel_shape")
    strides, pads = call.attribute("strides", (1,) * len(taps)), call.attribute("pads", (0,) * 2 * len(taps))
    axes = zip(x.shape[2:], taps, strides, pads[: len(taps)], pads[len(taps) :], strict=True)
    shape = (*x.shape[:2], *((size - 1) * stride + tap - low - high for size, tap, stride, low, high in axes))
    shape = call.integers(2, default=shape)
    planes, area, count = math.prod(shape[:2]), math.prod(shape[2:]), math.prod(x.shape[2:])
    positions = build.sub(reshape(call[1], (planes, count, 1)), build.mul(build.iota((planes, 1, 1), 0), area))
    return reshape(
        scatter(call, build.full((planes, area, 1), 0, x.dtype), positions, reshape(x, positions.shape)), shape
    )
