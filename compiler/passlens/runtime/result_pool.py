"""Reuses the device memory of results that stay on the GPU, since allocating is slow."""

from __future__ import annotations

import contextlib
import math
import weakref

from passlens.errors import DeviceError
from passlens.runtime.device import Device


class Block:
    """The device memory of one call's results. It returns to its pool when the last result is dropped."""

    def __init__(self, pool: ResultPool, address: int, may_be_read: bool) -> None:
        self.device, self.address = pool.device, address
        self.may_be_read = may_be_read  # by work that was queued for its last results
        weakref.finalize(self, pool.put_back, address).atexit = False


class ResultPool:
    """Hands out blocks for results, and keeps up to `most_kept` dropped ones of at most `largest_kept` bytes.

    A caller may drop a result while work that reads it is still queued, and DLPack does not say on which streams. So a
    block is neither written again nor freed until all streams have been waited for.
    """

    def __init__(self, device: Device, most_kept: int, largest_kept: float = math.inf) -> None:
        self.device, self._most_kept, self._largest_kept = device, most_kept, largest_kept
        self._sizes: dict[int, int] = {}  # of each block, by address
        self._dropped: list[int] = []  # a finalizer may append to it on any thread
        self._spare: list[int] = []  # those that were dropped before the last `wait`

    def take(self, size: int) -> Block:
        """Returns a block that may be written at once."""
        return self._take(size, self._spare, may_be_read=False)

    def take_latest(self, size: int) -> Block:
        """Returns the block that was dropped last, or a new one, so that a loop sees few addresses.

        If the block `may_be_read`, the caller must wait for all streams before writing it.
        """
        return self._take(size, self._dropped, may_be_read=True)

    def wait(self) -> None:
        """Waits for all streams, after which `take` reuses the blocks that have been dropped."""
        count = len(self._dropped)
        self.device.wait_for_all_streams()
        self._spare += self._dropped[:count]
        del self._dropped[:count]
        while len(self._spare) > self._most_kept:
            self._free(self._spare.pop(0))

    def put_back(self, address: int) -> None:
        """Takes back a block whose last result has been dropped."""
        if len(self._dropped) < self._most_kept and self._sizes[address] <= self._largest_kept:
            self._dropped.append(address)
            return
        with contextlib.suppress(DeviceError):  # a finalizer cannot report an error
            self.device.wait_for_all_streams()
            self._free(address)

    def close(self) -> None:
        """Waits for all streams, and frees the kept blocks. The others are freed when their results are dropped."""
        self._most_kept = 0
        if self._sizes:
            with contextlib.suppress(DeviceError):  # a device that has faulted has been reported already
                self.wait()

    def _take(self, size: int, kept: list[int], may_be_read: bool) -> Block:
        for address in reversed(kept):
            if self._sizes[address] == size:
                kept.remove(address)
                return Block(self, address, may_be_read)
        self._sizes[address := self.device.allocate(size)] = size
        return Block(self, address, may_be_read=False)

    def _free(self, address: int) -> None:
        del self._sizes[address]
        self.device.free(address)
