"""Brings constants into the type and the layout that kernels read, and onto the device."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from passlens.codegen.artifacts import Panels
from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.types import Array, TensorType
from passlens.runtime.device import Holdings


def as_stored(value: Array, stored: TensorType, packing: Panels | None = None) -> Array:
    """The tensor's elements in memory order."""
    with np.errstate(over="ignore"):
        # Converting first reads the large array in its own order, and leaves half as much to transpose.
        value = value.astype(stored.dtype.numpy, copy=False).transpose(stored.axes)
    return np.ascontiguousarray(value) if packing is None else pack(value, packing)


def pack(matrix: Array, packing: Panels) -> Array:
    batch, n, k, width = packing.batch, packing.n, packing.k, packing.width
    matrix, whole = matrix.reshape(batch, n, k), n // width
    panels = np.zeros((batch, -(-n // width), k, width), matrix.dtype)
    panels[:, :whole] = matrix[:, : whole * width].reshape(batch, whole, width, k).swapaxes(2, 3)
    if n % width:
        panels[:, whole, :, : n % width] = matrix[:, whole * width :].swapaxes(1, 2)
    return panels


class Weights:
    """Uploads constants on background threads, each form of each once."""

    def __init__(self, holdings: Holdings, threads: ThreadPoolExecutor) -> None:
        self.holdings, self._threads = holdings, threads
        self._addresses: dict[tuple[Node, Panels | None], Future[int]] = {}

    def request(self, node: Node, packing: Panels | None = None) -> Future[int]:
        """The address that the constant will have."""
        assert isinstance(node.op, ops.Constant)
        value, key = node.op.value, (node, packing)
        if key not in self._addresses:
            self._addresses[key] = self._threads.submit(lambda: self.holdings.put(as_stored(value, node.type, packing)))
        return self._addresses[key]

    def abandon(self) -> None:
        """Gives back all that a compile which failed had taken from the device."""
        wait([upload for upload in self._addresses.values() if not upload.cancel()])
        self.holdings.release()
