"""Memory for devices that compute in this process's own address space."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os

from passlens.errors import DeviceError
from passlens.ir.types import Array

_HUGE_PAGE = 2 << 20


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


class HostMemory:
    """Implements the memory methods of `Device` with anonymous mappings."""

    def __init__(self) -> None:
        self._blocks: dict[int, mmap.mmap] = {}

    def allocate(self, size: int) -> int:
        try:
            block = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise DeviceError(
                f"There is no memory for {size / 2**20:,.0f} MiB more; this machine has "
                f"{physical_bytes() / 2**20:,.0f} MiB. Use smaller dimensions."
            ) from None
        if size >= _HUGE_PAGE:
            with contextlib.suppress(OSError):
                block.madvise(mmap.MADV_HUGEPAGE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        self._blocks.pop(address).close()

    def upload(self, address: int, array: Array) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: Array) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def fill(self, address: int, byte: int, size: int) -> None:
        ctypes.memset(address, byte, size)

    def copy(self, destination: int, source: int, size: int) -> None:
        ctypes.memmove(destination, source, size)
