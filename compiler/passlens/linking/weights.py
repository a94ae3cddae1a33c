"""Converts constants to the type and memory layout that kernels read."""

from __future__ import annotations

import functools
import math

import numpy as np

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.joined import JoinedWeights
from passlens.ir.types import Array, TensorType
from passlens.runtime.linked_program import Weight
from passlens.runtime.panels import Panels

_STRIP_ROWS, _STRIP_ELEMENTS = 128, 1 << 18  # the least size of a strip


def as_stored(value: Array | JoinedWeights, stored: TensorType, packing: Panels | None = None) -> Array:
    """Returns the tensor's elements in the stored type and memory order, packed into panels if `packing` is given."""
    if is_stored(value, stored):
        result = np.transpose(value, stored.axes)
    else:
        result, pairs = places(value, stored)
        with np.errstate(over="ignore"):
            for place, part in pairs:
                _fill(place, part)
    return packing.pack(result) if packing else np.atleast_1d(result)


def is_stored(value: Array | JoinedWeights, stored: TensorType) -> bool:
    """Returns whether the value already has the stored type and memory order, and so needs no copy."""
    if isinstance(value, JoinedWeights):
        return False
    return bool(value.dtype == stored.dtype.numpy and value.transpose(stored.axes).flags.c_contiguous)


def places(value: Array | JoinedWeights, stored: TensorType) -> tuple[Array, list[tuple[Array, Array]]]:
    """Allocates an array in the stored type and memory order, without filling it.

    Returns the array, and for each part of the value a pair: the view of the array that the part belongs in, and the
    part.
    """
    result = np.empty([stored.shape[axis] for axis in stored.axes], stored.dtype.numpy)
    whole = result.transpose(np.argsort(stored.axes))
    return result, value.places(whole) if isinstance(value, JoinedWeights) else [(whole, value)]


def _fill(place: Array, part: Array) -> None:
    """Copies a part a strip at a time, so that converted elements are still in the CPU's cache when transposed."""
    if part.ndim < 2:
        place[...] = part.astype(place.dtype, copy=False)
        return
    outermost = max(range(part.ndim), key=lambda axis: abs(part.strides[axis]) if part.shape[axis] > 1 else 0)
    place, part = np.moveaxis(place, outermost, 0), np.moveaxis(part, outermost, 0)
    rows = max(_STRIP_ROWS, _STRIP_ELEMENTS * len(part) // max(part.size, 1))
    for start in range(0, len(part), rows):
        place[start : start + rows] = part[start : start + rows].astype(place.dtype, copy=False)


def constants_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, ops.Constant) and node.type.size]


def weight_bytes(graph: Graph) -> int:
    return sum(node.type.bytes for node in constants_of(graph))


class Weights:
    """Keeps one `Weight` for each layout of each constant, however often the graph is linked."""

    def __init__(self) -> None:
        self._known: dict[tuple[Node, Panels | None], Weight] = {}

    def of(self, node: Node, packing: Panels | None = None) -> Weight:
        assert isinstance(node.op, ops.Constant)
        size = math.prod(packing.shape) * node.dtype.size if packing else node.type.bytes
        read = functools.partial(as_stored, node.op.value, node.type, packing)
        return self._known.setdefault((node, packing), Weight(size, read, node.dtype.size, packing))
