"""The interface of every device that runs kernels. Memory is named by address, and loaded kernels by handle."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from passlens.errors import DeviceError
from passlens.ir.types import Array
from passlens.runtime.binary import Binary

# Bytes of all ones are a NaN in every float type, so an element that no kernel wrote cannot pass for a result.
POISON = 0xFF
# Every buffer that Passlens places starts at a multiple of this many bytes.
ALIGNMENT = 256


def aligned(size: int) -> int:
    """Rounds a size up to a multiple of `ALIGNMENT`. An empty buffer gets one multiple."""
    return -(-max(size, 1) // ALIGNMENT) * ALIGNMENT


def refuse_after_fork(opened_in: int) -> None:
    """Raises DeviceError unless this is the process that opened the device."""
    if os.getpid() != opened_in:
        raise DeviceError(
            "This program's device was opened before the process forked, and only the parent can use it. Compile or "
            "load the program after the fork, or start the process with multiprocessing's 'spawn' method."
        )


@dataclass(frozen=True)
class KernelCall:
    """A kernel launch whose arguments are resolved to addresses on one device."""

    binary: Binary
    handle: int
    arguments: tuple[int, ...]


class Replay(ABC):
    """A recorded sequence of launches, such as a CUDA or HIP graph."""

    @abstractmethod
    def run(self) -> None:
        """Runs the sequence, and waits for it."""

    def start(self) -> None:
        """Queues the sequence on a GPU's default stream, without waiting for it."""
        self.run()

    @abstractmethod
    def time(self, count: int) -> list[float]:
        """Runs the sequence `count` times, and returns the microseconds of each run."""

    @abstractmethod
    def time_launches(self, count: int) -> list[list[float]]:
        """Times each launch separately. Returns `count` samples for each, in microseconds."""

    @abstractmethod
    def close(self) -> None: ...


class Device(ABC):
    """A GPU, the CPU or the interpreter, with its memory and its loaded kernels."""

    dlpack_type = 0  # DLPack's device type, or 0 if it is not a GPU
    ordinal = 0  # the driver's number for it, among the visible devices
    # The size in bytes of each cache that could keep weights between inferences. Empty where that matters little.
    cache_sizes: tuple[int, ...] = ()
    launcher = b""  # host code that launches the kernels, for a device without a driver

    @property
    def usable(self) -> bool:
        """Whether the device still works. One that has been lost is opened again."""
        return True

    def wait_for_default_stream(self) -> None:  # noqa: B027
        """Waits for the work on a GPU's default stream, which other libraries use too."""

    def wait_for_all_streams(self) -> None:  # noqa: B027
        """Waits for all the work that this process has queued on the GPU, whichever library queued it."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """Allocates at least `size` bytes at a multiple of `ALIGNMENT`, and returns the address."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, array: Array) -> None:
        """Copies an array to the device. The array must be C-contiguous, here and in `download`."""

    def send(self, address: int, array: Array) -> None:
        """Uploads to memory that no kernel is using. Many threads may send large arrays at once."""
        self.upload(address, array)

    @abstractmethod
    def download(self, address: int, array: Array) -> None: ...

    @abstractmethod
    def fill(self, address: int, byte: int, size: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None: ...

    def queue_upload(self, address: int, array: Array) -> None:
        """Uploads after the work on a GPU's default stream, and may not wait for it. The array may then change."""
        self.wait_for_default_stream()
        self.upload(address, array)

    def queue_copy(self, destination: int, source: int, size: int) -> None:
        """Copies after the work on a GPU's default stream, and may not wait for it."""
        self.wait_for_default_stream()
        self.copy(destination, source, size)

    def pin(self, address: int, size: int) -> bool:
        """Pins whole pages of host memory, so that copies to them are faster. Returns whether it could."""
        return False

    def unpin(self, address: int) -> None:  # noqa: B027
        """Undoes `pin`."""

    @abstractmethod
    def load(self, binary: Binary) -> int: ...

    @abstractmethod
    def unload(self, handle: int) -> None: ...

    @abstractmethod
    def record(self, calls: Sequence[KernelCall]) -> Replay: ...

    def launch_and_wait(self, call: KernelCall) -> None:
        """Runs one kernel that is not part of an inference, such as a weight converter."""
        with contextlib.closing(self.record([call])) as replay:
            replay.run()


class Resources:
    """Tracks the memory, kernels and replays that one owner has on a device, to free them together."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.allocated_bytes = 0
        self._releases = contextlib.ExitStack()
        self._handles: dict[tuple[str, bytes], int] = {}

    def allocate(self, size: int) -> int:
        address = self.device.allocate(size)
        self._releases.callback(self.device.free, address)
        self.allocated_bytes += size
        return address

    def put(self, array: Array) -> int:
        """Copies an array into newly allocated memory, and returns the address."""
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
        self.allocated_bytes = 0
        self._handles.clear()
        self._releases.close()
