"""Recognises the indices with which PyTorch exports an assignment to a slice.

They list every element of the slice. A table of them would be larger than the tensor, and slow to compute. Where their
size varies, as in the causal mask of older transformers, a scatter would have to sort them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from passlens.frontend.statics import StaticValues
from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.lengths import Iota
from passlens.ir.ops import Fn
from passlens.ir.types import Array, DType, Shape, compact

_NEUTRAL = {Fn.ADD: 0, Fn.MUL: 1}


def assigned_slice(data: Node, indices: Node, updates: Node, values: StaticValues) -> Node | None:
    """Builds a ScatterND without a table, if each part of its indices is known and changes only along its own axis."""
    parts = _known_parts(indices, values)
    if len(parts) >= indices.rank:  # the updates lack the axes that have one index, as in x[:, 3] = y
        sizes = tuple(map(_varying_size, parts))
        if math.prod(sizes) != parts[0].size:
            return None
        parts, updates = [x.reshape(sizes) for x in parts], build.reshape(updates, (*sizes, *data.shape[len(sizes) :]))
    return _assigned(data, dict(enumerate(parts)), updates) if parts and len(parts) == parts[0].ndim else None


def _varying_size(part: Array) -> int:
    """Returns the size of the first axis along which some indices change, or 1 if they are all equal."""
    return next((size for axis, size in enumerate(part.shape) if np.diff(compact(part), axis=axis).any()), 1)


def assigned_rows(data: Node, indices: Node, updates: Node, axis: int, values: StaticValues) -> Node | None:
    """Builds a ScatterElements without a table, if its indices are known and change only along its axis."""
    known = values.get(indices)
    return None if known is None else _assigned(data, {axis: known}, updates)


def _assigned(data: Node, indices: Mapping[int, Array], updates: Node) -> Node | None:
    """Builds a choice between the data and the updates, which are moved to these indices along some of the axes."""
    is_assigned = build.full((1,) * data.rank, True, DType.BOOL)
    for axis, part in indices.items():
        size, along = data.shape[axis], np.moveaxis(part, axis, -1)
        places = along[(0,) * (part.ndim - 1)]
        if places.min() < -size or places.max() >= size or not (compact(along) == places).all():
            return None
        places = places.astype(np.int64) % size
        updates = _spread(updates, axis, places, size)
        reached = np.isin(np.arange(size), places).reshape(size, *[1] * (data.rank - axis - 1))
        is_assigned = is_assigned if reached.all() else build.apply(Fn.AND, is_assigned, build.constant(reached))
    return build.where(is_assigned, updates, data)


def _known_parts(indices: Node, values: StaticValues) -> list[Array]:
    """Returns the indices along each axis of the data, or nothing if they depend on an input. Broadcasts stay views."""
    known = [values.get(x) for x in (indices.inputs if indices.op == views.Concat(indices.rank - 1) else [indices])]
    arrays = [each for each in known if each is not None]
    return [part for each in arrays for part in np.moveaxis(each, -1, 0)] if len(arrays) == len(known) else []


def _spread(updates: Node, axis: int, places: Array, size: int) -> Node:
    """Moves the updates to their places along an axis. What lies between those is arbitrary."""
    if (np.diff(places) == 1).all():
        before, after = [0] * updates.rank, [0] * updates.rank
        before[axis], after[axis] = int(places[0]), size - 1 - int(places[-1])
        return build.pad(updates, before, after)
    sources = np.zeros(size, np.int64)
    np.maximum.at(sources, places, np.arange(len(places)))
    return build.take(updates, build.constant(sources), axis)


def name_every_element(indices: Node, shape: Shape, values: StaticValues) -> bool:
    """Returns whether ScatterND's indices are, at every size, each element's own position in a tensor of this shape."""
    if indices.shape != (*shape, len(shape)) or indices.op != views.Concat(len(shape)):
        return False
    parts = indices.inputs
    return len(parts) == len(shape) and all(_counts(part, axis, values) for axis, part in enumerate(parts))


def _counts(node: Node, axis: int, values: StaticValues) -> bool:
    """Returns whether each element is its own index along an axis."""
    if node.shape[axis] == 1:
        return _uniform(node, values) == 0
    if (known := values.get(node)) is not None:
        return bool((np.moveaxis(known, axis, -1) == np.arange(node.shape[axis])).all())
    match node.op:
        case Iota():
            return True
        case views.Broadcast() if node.inputs[0].shape[axis] == node.shape[axis]:
            return _counts(node.inputs[0], axis, values)
        case views.Slice(start=0, step=1):
            return _counts(node.inputs[0], axis, values)
        case views.Reshape():
            new, old = ({at: size for at, size in enumerate(x.shape) if size != 1} for x in (node, node.inputs[0]))
            only_unit_axes = list(new.values()) == list(old.values())
            return only_unit_axes and _counts(node.inputs[0], list(old)[list(new).index(axis)], values)
        case ops.Pointwise(fn) if fn in _NEUTRAL:
            return _uniform(node.inputs[1], values) == _NEUTRAL[fn] and _counts(node.inputs[0], axis, values)
    return False


def _uniform(node: Node, values: StaticValues) -> float | None:
    while isinstance(node.op, views.View):
        (node,) = node.inputs
    known = values.get(node)
    return None if known is None else build.uniform_value(build.constant(known))
