"""Brings constants into the type and the layout that kernels read."""

from __future__ import annotations

import functools
import math

import numpy as np

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.joined import Joined
from passlens.ir.types import Array, TensorType
from passlens.runtime.image import Weight
from passlens.runtime.panels import Panels


def as_stored(value: Array | Joined, stored: TensorType, packing: Panels | None = None) -> Array:
    """The tensor's elements in memory order."""
    with np.errstate(over="ignore"):
        if isinstance(value, Joined):
            result = np.empty([stored.shape[axis] for axis in stored.axes], stored.dtype.numpy)
            for place, part in value.places(result.transpose(np.argsort(stored.axes))):
                place[...] = part.astype(result.dtype, copy=False)
        else:
            # Converting first reads the large array in its own order, and leaves half as much to transpose.
            result = value.astype(stored.dtype.numpy, copy=False).transpose(stored.axes)
    return np.ascontiguousarray(result) if packing is None else packing.pack(result)


class Weights:
    """Gives one Weight for each form of each constant, however often it is linked."""

    def __init__(self) -> None:
        self._known: dict[tuple[Node, Panels | None], Weight] = {}

    def of(self, node: Node, packing: Panels | None = None) -> Weight:
        assert isinstance(node.op, ops.Constant)
        size = math.prod(packing.shape) * node.dtype.size if packing else node.type.bytes
        read = functools.partial(as_stored, node.op.value, node.type, packing)
        return self._known.setdefault((node, packing), Weight(size, read, node.dtype.size, packing))
