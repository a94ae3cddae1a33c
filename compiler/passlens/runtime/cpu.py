"""The CPU as a device. Kernels are shared libraries, loaded with ctypes and run by a thread pool in C."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import tempfile
from collections.abc import Sequence

import numpy as np

from passlens.errors import DeviceError
from passlens.ir.types import Array
from passlens.runtime.binary import Binary
from passlens.runtime.device import Device, KernelCall, Replay, aligned
from passlens.runtime.host_memory import HostMemory
from passlens.system import temporary
from passlens.system.forks import ProcessLock


class _Launch(ctypes.Structure):
    _fields_ = (("kernel", ctypes.c_void_p), ("arguments", ctypes.c_void_p), ("tasks", ctypes.c_int64))


def _open_library(code: bytes) -> ctypes.CDLL:
    with (
        temporary.shared_watch() as watch,
        tempfile.NamedTemporaryFile(prefix=watch.prefix.name, suffix=".so", dir=watch.prefix.parent) as file,
    ):
        file.write(code)
        file.flush()
        try:
            return ctypes.CDLL(file.name)
        except OSError as error:
            remedy = "If that folder is mounted noexec, point TMPDIR at another."
            raise DeviceError(f"A kernel cannot be loaded: {error}. {remedy}") from None


class CpuDevice(HostMemory, Device):
    def __init__(self, threads: int, launcher: bytes) -> None:
        """Starts the thread pool. `launcher` is the pool's code, as a shared library."""
        super().__init__()
        ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # kernels call it for the rarer functions
        self.launcher = launcher
        self.threads = self._start_pool(threads)
        self._libraries: dict[int, ctypes.CDLL] = {}
        self._running = ProcessLock()

    def _start_pool(self, threads: int) -> int:
        """Starts the pool's threads, and returns how many the system granted."""
        self._pool, self._started_in = _open_library(self.launcher), os.getpid()
        pointer, count = ctypes.c_void_p, ctypes.c_int64
        self._pool.pool_run.argtypes = [pointer, count, count, pointer, count, pointer]
        return int(self._pool.pool_start(threads))

    def load(self, binary: Binary) -> int:
        library = _open_library(binary.code)
        handle = ctypes.cast(library[binary.name], ctypes.c_void_p).value or 0
        self._libraries[handle] = library
        return handle

    def unload(self, handle: int) -> None:
        _ctypes.dlclose(self._libraries.pop(handle)._handle)

    def record(self, calls: Sequence[KernelCall]) -> Replay:
        return _CpuReplay(self, calls)

    def run(self, launches: ctypes.Array[_Launch], repeats: int, scratch: int, stride: int) -> Array:
        """Runs the launches `repeats` times. Returns the microseconds of each, indexed by repeat and launch."""
        stamps = np.empty(len(launches) * repeats + 1, np.int64)
        with self._running:
            if self._started_in != os.getpid():  # a forked child has no threads, and may have forked mid-launch
                self._start_pool(self.threads)
            self._pool.pool_run(launches, len(launches), repeats, scratch, stride, stamps.ctypes.data)
        return np.diff(stamps).reshape(repeats, len(launches)) / 1000


class _CpuReplay(Replay):
    def __init__(self, device: CpuDevice, calls: Sequence[KernelCall]) -> None:
        self._device = device
        self._arguments = [(ctypes.c_void_p * len(call.arguments))(*call.arguments) for call in calls]
        pairs = zip(calls, self._arguments, strict=True)
        self._launches = (_Launch * len(calls))(
            *(_Launch(c.handle, ctypes.addressof(a), c.binary.grid) for c, a in pairs)
        )
        self._stride = aligned(max((call.binary.shared_bytes for call in calls), default=0))
        self._scratch = device.allocate(self._stride * device.threads)

    def _times(self, count: int) -> Array:
        return self._device.run(self._launches, count, self._scratch, self._stride)

    def run(self) -> None:
        self._times(1)

    def time(self, count: int) -> list[float]:
        return list(map(float, self._times(count).sum(axis=1)))

    def time_launches(self, count: int) -> list[list[float]]:
        return [list(map(float, samples)) for samples in self._times(count).T]

    def close(self) -> None:
        self._device.free(self._scratch)
