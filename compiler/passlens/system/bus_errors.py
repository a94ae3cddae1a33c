"""Maps files so that truncating one does not kill the process.

Reading a mapped page that the file no longer has raises SIGBUS, often inside NumPy or a driver. The handler here
replaces that mapping with zeros and marks it as lost, so the read continues. Its owner then discards what was read.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import signal
import weakref
from typing import Any

_MAP_FIXED, _SA_SIGINFO = 0x10, 4
_MAP_FAILED = ctypes.c_void_p(-1).value


class _Action(ctypes.Structure):
    """Linux's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _Fault(ctypes.Structure):
    """The start of Linux's `siginfo_t`."""

    _fields_ = (("signal", ctypes.c_int), ("errno", ctypes.c_int), ("code", ctypes.c_int), ("address", ctypes.c_size_t))


_sizes: dict[int, int] = {}  # the size of each mapping, by its address
_lost: set[int] = set()
_earlier_action = _Action()


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes, libc.mmap.restype = [pointer, size, number, number, number, ctypes.c_long], pointer
    libc.munmap.argtypes, libc.madvise.argtypes = [pointer, size], [pointer, size, number]
    return libc


class GuardedMapping:
    """A read-only mapping of a whole file. It lasts as long as any view of `contents` does."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._address, _sizes[address] = address, size
        memory = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, _unmap, address).atexit = False
        self.contents = memoryview(memory).cast("B").toreadonly()
        install_handler()

    @property
    def is_lost(self) -> bool:
        """Whether a read hit a truncated part of the file, so that the mapping now holds zeros."""
        return self._address in _lost

    def release(self, start: int, size: int) -> None:
        """Takes these pages out of the process's memory. They are read again when they are needed."""
        before = start % mmap.PAGESIZE
        size = min(size, len(self.contents) - start)
        _libc().madvise(self._address + start - before, before + size, mmap.MADV_DONTNEED)


def _unmap(address: int) -> None:
    _lost.discard(address)
    _libc().munmap(address, _sizes.pop(address))


def install_handler() -> None:
    """Installs the handler in front of any other, such as faulthandler's, which still gets every other SIGBUS."""
    global _earlier_action
    ours, earlier = _Action(ctypes.cast(_handler, ctypes.c_void_p), flags=_SA_SIGINFO), _Action()
    _libc().sigaction(signal.SIGBUS, ctypes.byref(ours), ctypes.byref(earlier))
    if earlier.handler != ours.handler:
        _earlier_action = earlier


def _on_bus_error(number: int, details: Any, _context: int) -> None:
    """Handles SIGBUS on the thread that faulted, which repeats its read when this returns."""
    global _earlier_action
    fault = details.contents
    was_sent = fault.code <= 0
    for address, size in _sizes.copy().items():
        if not was_sent and address <= fault.address < address + size:
            _lost.add(address)
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            if _libc().mmap(address, size, mmap.PROT_READ, flags, -1, 0) == address:
                return
    _libc().sigaction(number, ctypes.byref(_earlier_action), None)
    _earlier_action = _Action()  # the default one, in case that handler passes the signal back
    if was_sent:
        signal.raise_signal(number)


# The handlers of Python's signal module run only after the faulting instruction, which would never complete.
_handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Fault), ctypes.c_void_p)(_on_bus_error)
