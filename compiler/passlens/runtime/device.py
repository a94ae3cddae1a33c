"""The one interface to whatever runs kernels. Memory is named by address, and loaded kernels by handle."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from passlens.errors import DeviceError
from passlens.ir.types import Array
from passlens.runtime.binary import Binary

# Every bit set: a NaN in each float type, so that an element which no kernel wrote cannot pass for a result.
POISON = 0xFF
# Every buffer that Passlens places starts on such a boundary.
ALIGNMENT = 256


def aligned(size: int) -> int:
    return -(-max(size, 1) // ALIGNMENT) * ALIGNMENT


def refuse_after_fork(opened_in: int) -> None:
    """Raises DeviceError in any other process than the one that opened the device."""
    if os.getpid() != opened_in:
        raise DeviceError(
            "This program's device was opened before the process forked, and only the parent can use it. Compile or "
            "load the program after the fork, or start the process with multiprocessing's 'spawn' method."
        )


@dataclass(frozen=True)
class KernelCall:
    """A launch with its addresses on one device."""

    binary: Binary
    handle: int
    arguments: tuple[int, ...]


class Replay(ABC):
    """A recorded sequence of launches."""

    @abstractmethod
    def run(self) -> None:
        """Runs the sequence, and waits for it."""

    def start(self) -> None:
        """Queues the sequence on a GPU's default stream, without waiting for it."""
        self.run()

    @abstractmethod
    def time(self, count: int) -> list[float]:
        """Runs it `count` times, and gives the microseconds of each."""

    @abstractmethod
    def time_launches(self, count: int) -> list[list[float]]:
        """For each launch, `count` samples of its own microseconds."""

    @abstractmethod
    def close(self) -> None: ...


class Device(ABC):
    dlpack_type = 0  # DLPack's number for its kind of GPU
    ordinal = 0  # as its driver numbers the visible devices
    # The bytes of each cache that could keep weights from one inference to the next. None where that matters little.
    cache_sizes: tuple[int, ...] = ()
    launcher = b""  # the host code that launches its kernels, where no driver does

    @property
    def usable(self) -> bool:
        """False once the device has been lost, so that it is opened anew."""
        return True

    def wait_for_default_stream(self) -> None:  # noqa: B027
        """Waits for the work on a GPU's default stream, which other libraries use too."""

    def wait_for_all_streams(self) -> None:  # noqa: B027
        """Waits for all the work that this process has queued on the GPU, whichever library queued it."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """At least `size` bytes, on a boundary of `ALIGNMENT`."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, array: Array) -> None:
        """The array is C-contiguous, here and in `download`."""

    def send(self, address: int, array: Array) -> None:
        """As `upload`, for memory that no kernel is using. Many threads may be at it, each with a large array."""
        self.upload(address, array)

    @abstractmethod
    def download(self, address: int, array: Array) -> None: ...

    @abstractmethod
    def fill(self, address: int, byte: int, size: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None: ...

    @abstractmethod
    def load(self, binary: Binary) -> int: ...

    @abstractmethod
    def unload(self, handle: int) -> None: ...

    @abstractmethod
    def record(self, calls: Sequence[KernelCall]) -> Replay: ...

    def launch_and_wait(self, call: KernelCall) -> None:
        """For a kernel that is no part of an inference."""
        with contextlib.closing(self.record([call])) as replay:
            replay.run()


class Resources:
    """What one user has taken from a device, to be given back together."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._releases = contextlib.ExitStack()
        self._handles: dict[tuple[str, bytes], int] = {}

    def allocate(self, size: int) -> int:
        address = self.device.allocate(size)
        self._releases.callback(self.device.free, address)
        return address

    def put(self, array: Array) -> int:
        address = self.allocate(array.nbytes)
        self.device.send(address, array)
        return address

    def load(self, binary: Binary) -> int:
        key = binary.name, binary.code
        if key not in self._handles:
            self._handles[key] = self.device.load(binary)
            self._releases.callback(self.device.unload, self._handles[key])
        return self._handles[key]

    def call(self, binary: Binary, arguments: Sequence[int]) -> KernelCall:
        return KernelCall(binary, self.load(binary), tuple(arguments))

    def record(self, calls: Sequence[KernelCall]) -> Replay:
        replay = self.device.record(calls)
        self._releases.callback(replay.close)
        return replay

    def on_release(self, release: Callable[[], None]) -> None:
        self._releases.callback(release)

    def release(self) -> None:
        self._handles.clear()
        self._releases.close()
