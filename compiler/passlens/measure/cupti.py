"""Reads the start and end of each kernel on an NVIDIA GPU's own clock, from CUPTI's activity records.

It uses the library in Triton's wheel. The constants and the record's layout are those of that wheel's headers.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
from collections.abc import Iterator
from typing import Any, NamedTuple

from passlens.errors import DeviceError

LIBRARY = "triton/backends/nvidia/lib/cupti/libcupti.so.12"
CONCURRENT_KERNEL = 10  # the kind of activity that leaves kernels free to overlap
FLUSH_FORCED = 1
_BUFFER_BYTES = 1 << 22

_Address, _Size = ctypes.c_void_p, ctypes.c_size_t
_BufferRequest = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Address), ctypes.POINTER(_Size), ctypes.POINTER(_Size))
_BufferReturn = ctypes.CFUNCTYPE(None, _Address, ctypes.c_uint32, _Address, _Size, _Size)


class KernelRecord(ctypes.Structure):
    """The start of CUpti_ActivityKernel9, with the fields that are not read as padding."""

    _fields_ = (
        ("kind", ctypes.c_uint32),
        ("settings", ctypes.c_uint8 * 12),
        ("start", ctypes.c_uint64),
        ("end", ctypes.c_uint64),
        ("launch", ctypes.c_uint8 * 72),
        ("name", ctypes.c_char_p),
    )


class Execution(NamedTuple):
    """One execution of a kernel, in nanoseconds. Both times are 0 if CUPTI could not take them."""

    start: int
    end: int
    name: str


class _Tracer:
    """The library, and the buffers that it fills. CUPTI keeps its callbacks, so there is one tracer in a process."""

    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise DeviceError(f"CUPTI cannot be loaded: {error}") from None
        self.executions: list[Execution] = []
        self._buffers: dict[int, Any] = {}
        self._callbacks = _BufferRequest(self._lend), _BufferReturn(self._read)
        self.call("cuptiActivityRegisterCallbacks", *self._callbacks)

    def call(self, symbol: str, *arguments: Any) -> None:
        if status := self._library[symbol](*arguments):
            name = ctypes.c_char_p()
            self._library.cuptiGetResultString(status, ctypes.byref(name))
            raise DeviceError(f"{symbol} failed with {name.value.decode() if name.value else status}")

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()  # records are aligned to 8 bytes
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _read(self, context: int | None, stream: int, address: int, size: int, filled: int) -> None:
        buffer, record = self._buffers.pop(address), ctypes.POINTER(KernelRecord)()
        while not self._library.cuptiActivityGetNextRecord(buffer, _Size(filled), ctypes.byref(record)):
            if (kernel := record.contents).kind == CONCURRENT_KERNEL:
                self.executions.append(Execution(kernel.start, kernel.end, (kernel.name or b"").decode()))


_tracer_of = functools.cache(_Tracer)


def library_path() -> str:
    return str(importlib.metadata.distribution("triton").locate_file(LIBRARY))


@contextlib.contextmanager
def tracing() -> Iterator[list[Execution]]:
    """Yields a list that holds, after the block, every kernel that this process ran in it.

    The block must wait for its kernels. Raises DeviceError if CUPTI is missing or does not support the GPU.
    """
    tracer = _tracer_of(library_path())
    tracer.executions = []
    tracer.call("cuptiActivityEnable", CONCURRENT_KERNEL)
    try:
        yield tracer.executions
    finally:
        tracer.call("cuptiActivityDisable", CONCURRENT_KERNEL)
        tracer.call("cuptiActivityFlushAll", FLUSH_FORCED)
