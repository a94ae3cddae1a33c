"""Device memory for the results of a sequence's calls, which may be queued far ahead of the GPU."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Mapping

from passlens.errors import DeviceError
from passlens.ir.types import TensorType
from passlens.runtime.device import Device, aligned
from passlens.runtime.device_tensors import Block, DeviceTensor

_CALLS_AHEAD = 16  # the host waits for the GPU once in so many calls
_LARGEST_KEPT = 16 << 20  # bytes; a step's results are smaller, and a prompt's rarely have the same size again
_MOST_KEPT = 2 * _CALLS_AHEAD


class ResultPool:
    """Hands out blocks for results, and keeps the caller's inputs alive while queued work may read them.

    A caller may drop a result while work on some stream still reads it. So a block is reused only after all streams
    have been waited for. Doing that in every call would leave the GPU idle while Python prepares the next.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self._sizes: dict[int, int] = {}  # of each block, by address
        self._dropped: collections.deque[int] = collections.deque()  # a finalizer may add to it on any thread
        self._spare: list[int] = []
        self._borrowed: list[object] = []
        self._closed = False

    def wait_if_far_ahead(self) -> None:
        """Waits for the GPU if many calls are queued. It idles least if the next launch follows at once."""
        if len(self._borrowed) >= _CALLS_AHEAD:
            self._wait()

    def take(self, types: Mapping[str, TensorType], inputs: object) -> dict[str, tuple[DeviceTensor, int]]:
        """Returns a tensor of each type with its address, for a call that reads these inputs."""
        self._borrowed.append(inputs)
        size = sum(aligned(tensor.bytes) for tensor in types.values())
        if address := next((spare for spare in self._spare if self._sizes[spare] == size), 0):
            self._spare.remove(address)
        else:
            self._sizes[address := self.device.allocate(size)] = size
        block, offset, tensors = Block(self, address, is_reused=False), 0, {}
        for name, tensor in types.items():
            tensors[name] = DeviceTensor(block, offset, tensor), address + offset
            offset += aligned(tensor.bytes)
        return tensors

    def put_back(self, address: int) -> None:
        if not self._closed and self._sizes[address] <= _LARGEST_KEPT:
            self._dropped.append(address)
            return
        with contextlib.suppress(DeviceError):  # a finalizer cannot report an error
            self.device.wait_for_all_streams()
            self._free(address)

    def close(self) -> None:
        self._closed = True
        if self._sizes:
            self._wait()
        while self._spare:
            self._free(self._spare.pop())

    def _wait(self) -> None:
        dropped = [self._dropped.popleft() for _ in range(len(self._dropped))]
        self.device.wait_for_all_streams()
        del self._borrowed[:-1]  # the latest call may not have been queued yet
        self._spare += dropped
        while len(self._spare) > _MOST_KEPT:
            self._free(self._spare.pop(0))

    def _free(self, address: int) -> None:
        del self._sizes[address]
        self.device.free(address)
