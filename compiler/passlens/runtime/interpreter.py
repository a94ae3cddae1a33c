"""Triton's interpreter as a device. It checks the results of GPU kernels without a GPU, and is never timed."""

from __future__ import annotations

import atexit
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.errors import DeviceError
from passlens.ir.types import Array
from passlens.runtime.binary import Binary
from passlens.runtime.device import Device, KernelCall, Replay, refuse_after_fork
from passlens.system.processes import ProcessLost, Service


class InterpreterDevice(Device):
    """A device that forwards each call to an interpreter process.

    The process is separate because Triton chooses between compiling and interpreting when it is imported.
    """

    def __init__(self) -> None:
        self._service = Service("passlens.codegen.triton.interpreter_process", {"TRITON_INTERPRET": "1"})
        self._opened_in = os.getpid()
        atexit.register(self._stop)

    def _stop(self) -> None:
        if os.getpid() == self._opened_in:  # a forked child must leave its parent's interpreter alone
            self._service.close()

    @property
    def usable(self) -> bool:
        return self._service.alive

    def request(self, method: str, *arguments: object) -> Any:
        refuse_after_fork(self._opened_in)
        try:
            return self._service.call(method, *arguments)
        except ProcessLost as error:
            raise DeviceError(f"The interpreter stopped: {error}. Compile the model again.") from None

    def allocate(self, size: int) -> int:
        return int(self.request("allocate", size))

    def free(self, address: int) -> None:
        self._service.post("free", address)

    def upload(self, address: int, array: Array) -> None:
        self.request("upload", address, np.frombuffer(array.tobytes(), np.uint8))

    def download(self, address: int, array: Array) -> None:
        array.reshape(-1).view(np.uint8)[:] = self.request("read", address, array.nbytes)

    def fill(self, address: int, byte: int, size: int) -> None:
        self.request("fill", address, byte, size)

    def copy(self, destination: int, source: int, size: int) -> None:
        self.request("copy", destination, source, size)

    def load(self, binary: Binary) -> int:
        return 0  # there is nothing to load: each call carries its kernel's source

    def unload(self, handle: int) -> None:
        pass

    def record(self, calls: Sequence[KernelCall]) -> Replay:
        return _InterpretedReplay(self, calls)


class _InterpretedReplay(Replay):
    def __init__(self, device: InterpreterDevice, calls: Sequence[KernelCall]) -> None:
        self._device, self._calls = device, calls

    def run(self) -> None:
        self._device.request("interpret", self._calls)

    def time(self, count: int) -> list[float]:
        raise DeviceError("The interpreter is never timed.")

    def time_launches(self, count: int) -> list[list[float]]:
        raise DeviceError("The interpreter is never timed.")

    def close(self) -> None:
        pass
