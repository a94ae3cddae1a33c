"""Pinned host memory for results, into which a GPU copies several times faster than into any other."""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref

import numpy as np
from msgspec import Struct

from passlens.errors import DeviceError
from passlens.ir.types import Array, TensorType
from passlens.runtime.device import Device
from passlens.system.forks import ProcessLock

_LEAST_BYTES, _MOST_BYTES = 64 << 10, 32 << 20
_BLOCKS_OF_A_SIZE = 4  # a caller that keeps more results gets plain arrays for the rest


class _Block(Struct):
    memory: mmap.mmap
    address: int
    user: weakref.ref[Array]  # the array that every view of its latest result refers to


class PinnedArrays:
    """Hands out NumPy arrays in pinned memory, and uses the memory again once its array has been dropped.

    The memory is this process's own, and is only registered with the driver. So an array outlives the pool.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks: dict[int, list[_Block]] = {}  # by size
        self._can_pin, self._lock = bool(device.dlpack_type), ProcessLock()
        _POOLS.add(self)

    def empty(self, tensor: TensorType) -> Array:
        """Returns an array that is not initialised. It is a plain one if pinning does not pay, or is not possible."""
        with self._lock:  # any thread may fork
            flat = self._flat(tensor.bytes) if self._can_pin and _LEAST_BYTES <= tensor.bytes <= _MOST_BYTES else None
        if flat is None:
            return np.empty(tensor.shape, tensor.dtype.numpy)
        return flat.view(tensor.dtype.numpy).reshape(tensor.shape)

    def unpin(self) -> None:
        """Makes all the memory plain again, and leaves it to the arrays that use it."""
        with self._lock:
            held, self._blocks = self._blocks, {}
        for block in (block for blocks in held.values() for block in blocks):
            with contextlib.suppress(DeviceError):  # a device that has faulted has been reported already
                self._device.unpin(block.address)
            block.memory.madvise(mmap.MADV_DOFORK)

    def _flat(self, size: int) -> Array | None:
        blocks = self._blocks.setdefault(size, [])
        if block := next((block for block in blocks if block.user() is None), None):
            block.user = weakref.ref(flat := np.frombuffer(block.memory, np.uint8))
            return flat
        if len(blocks) >= _BLOCKS_OF_A_SIZE:
            return None
        flat = np.frombuffer(memory := mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
        self._can_pin = self._device.pin(flat.ctypes.data, size)
        if self._can_pin:
            blocks.append(_Block(memory, flat.ctypes.data, weakref.ref(flat)))
        return flat


_POOLS: weakref.WeakSet[PinnedArrays] = weakref.WeakSet()


def _unpin_all() -> None:
    """Runs before a fork. The driver keeps pinned memory from a child, which would crash on reading a result."""
    for pool in list(_POOLS):
        pool.unpin()


os.register_at_fork(before=_unpin_all)
