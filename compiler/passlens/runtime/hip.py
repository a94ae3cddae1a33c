"""An AMD GPU as a device, through hip-python. Launches are captured once and replayed as one HIP graph."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hip as bindings
from rocm.bindings.util import paths

from passlens.errors import DeviceError, GpuAbsent
from passlens.ir.types import Array
from passlens.runtime import dlpack, hip_library
from passlens.runtime.binary import Binary
from passlens.runtime.device import Device, KernelCall, Replay, refuse_after_fork
from passlens.system.gc_pause import no_collections

hip: Any = bindings.hip  # its stubs leave most of it untyped, and other platforms have none
_SCRATCH_POINTERS = (0, 0)  # the last arguments of every Triton kernel; ours leave them unused
_CLUSTER_LAUNCH = "hipDrvLaunchKernelEx"
# A hipLaunchAttribute: an id, then a union that holds three sizes. The bindings cannot set that union's fields.
_CLUSTER_ATTRIBUTE = struct.Struct("=I4x3I52x")
_LAUNCHES_PER_SAMPLE = 10
_OLDEST_VERSION = 60_000_000


class HipError(DeviceError):
    def __init__(self, function: str, status: str) -> None:
        super().__init__(function, status)
        self.function, self.status = function, status

    def __str__(self) -> str:
        return f"{self.function} failed with {self.status}."


def _call(function: str, *arguments: Any) -> Any:
    """Calls a HIP function. Returns its one result, or else a list of them. Raises DeviceError if it fails."""
    try:
        status, *results = getattr(hip, function)(*arguments)
    except RuntimeError as error:  # the library, or this function of it, is missing
        raise DeviceError(f"{function} cannot be called ({error}).") from None
    except ValueError as error:  # a runtime that is newer than the bindings
        raise HipError(function, f"an unknown status ({error})") from None
    if status != hip.hipError_t.hipSuccess:
        raise HipError(function, status.name)
    return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Properties:
    name: str
    arch: str
    compute_units: int
    lds_bytes: int
    cache_bytes: int
    memory_bytes: int
    launches_clusters: bool
    runtime: str


@functools.cache
def _open_library() -> None:
    """Makes the bindings open the HIP runtime, under a versioned name if they find no other."""
    own_search = paths.get_library_path
    if own_search("amdhip64") == hip_library.NAME.encode() and (name := hip_library.find()):
        paths.get_library_path = lambda *_: os.fsencode(name)
    try:
        hip.has_symbol("hipGetDeviceCount")  # they look for the library once, at their first call
    finally:
        paths.get_library_path = own_search


def properties() -> list[Properties]:
    """Returns the properties of each visible GPU. Raises DeviceError if there is none."""
    _open_library()
    try:
        count = _call("hipGetDeviceCount")
    except HipError as error:
        if error.status == "hipErrorNoDevice":
            raise GpuAbsent(str(error)) from None
        raise
    except DeviceError as error:
        if f"{hip_library.NAME}: cannot open" in str(error):
            raise GpuAbsent("the HIP runtime is not installed, or ROCM_PATH does not lead to it.") from None
        raise DeviceError(f"{error} Put the libraries that it needs on LD_LIBRARY_PATH.") from None
    if count < 1:
        raise GpuAbsent("the HIP runtime sees no device.")
    version = _call("hipRuntimeGetVersion")
    runtime = f"HIP {version // 10_000_000}.{version // 100_000 % 100}"
    if version < _OLDEST_VERSION:
        raise DeviceError(f"the runtime is {runtime}, and Passlens needs 6.0 or later. Install a newer ROCm.")
    return [_properties_of(ordinal, runtime) for ordinal in range(count)]


def _properties_of(ordinal: int, runtime: str) -> Properties:
    found = _call("hipGetDeviceProperties", ordinal)
    arch = found.gcnArchName.partition(":")[0]  # features follow, as in gfx942:sramecc+:xnack-
    return Properties(
        found.name.strip() or arch,
        arch,
        found.multiProcessorCount,
        found.sharedMemPerBlock,
        found.l2CacheSize,
        found.totalGlobalMem,
        bool(found.clusterLaunch) and hip.has_symbol(_CLUSTER_LAUNCH),
        runtime,
    )


class HipDevice(Device):
    dlpack_type = dlpack.ROCM

    def __init__(self, ordinal: int, infinity_cache_bytes: int) -> None:
        found = properties()[ordinal]
        self.ordinal, self._launches_clusters = ordinal, found.launches_clusters
        self.cache_sizes = tuple(size for size in (found.cache_bytes, infinity_cache_bytes) if size)
        self._modules: dict[int, tuple[Any, bytes]] = {}
        self._events: list[Any] = []
        self._lock, self._opened_in = threading.RLock(), os.getpid()
        with self.selected():
            self.stream = _call("hipStreamCreateWithFlags", hip.hipStreamNonBlocking)

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """Selects this GPU and locks its stream for the block. Afterwards it restores the previous selection."""
        refuse_after_fork(self._opened_in)
        with self._lock, contextlib.ExitStack() as restore:
            if (previous := _call("hipGetDevice")) != self.ordinal:
                _call("hipSetDevice", self.ordinal)
                restore.callback(_call, "hipSetDevice", previous)
            yield

    def wait_for(self, function: str, *arguments: Any) -> None:
        """Queues an operation on the stream, and returns once it is done."""
        with self.selected():
            _call(function, *arguments, self.stream)
            _call("hipStreamSynchronize", self.stream)

    def wait_for_default_stream(self) -> None:
        with self.selected():
            _call("hipStreamSynchronize", None)

    def wait_for_all_streams(self) -> None:
        with self.selected():
            _call("hipDeviceSynchronize")

    def events(self, count: int) -> list[Any]:
        """Returns `count` timing events, which are reused between calls."""
        while len(self._events) < count:
            self._events.append(_call("hipEventCreate"))
        return self._events[:count]

    def allocate(self, size: int) -> int:
        with self.selected():
            try:
                return int(_call("hipMalloc", max(size, 1)))
            except HipError as error:
                # Both names stand for the same status.
                if error.status not in ("hipErrorOutOfMemory", "hipErrorMemoryAllocation"):
                    raise
            free, total = _call("hipMemGetInfo")
        raise DeviceError(
            f"hipMalloc failed with hipErrorOutOfMemory: it was asked for {size / 2**20:,.0f} MiB, with "
            f"{free / 2**20:,.0f} of {total / 2**20:,.0f} MiB free. Use smaller dimensions or fp16."
        )

    def free(self, address: int) -> None:
        with self.selected():
            _call("hipFree", address)

    def upload(self, address: int, array: Array) -> None:
        self._move(address, array.ctypes.data, array.nbytes, hip.hipMemcpyKind.hipMemcpyHostToDevice)

    def download(self, address: int, array: Array) -> None:
        self._move(array.ctypes.data, address, array.nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToHost)

    def copy(self, destination: int, source: int, size: int) -> None:
        self._move(destination, source, size, hip.hipMemcpyKind.hipMemcpyDeviceToDevice)

    def _move(self, destination: int, source: int, size: int, kind: Any) -> None:
        self.wait_for("hipMemcpyAsync", destination, source, size, kind)

    def fill(self, address: int, byte: int, size: int) -> None:
        self.wait_for("hipMemsetAsync", address, byte, size)

    def load(self, binary: Binary) -> int:
        with self.selected():
            module = _call("hipModuleLoadData", binary.code)
            try:
                handle = int(_call("hipModuleGetFunction", module, binary.name.encode()))
            except DeviceError:
                _call("hipModuleUnload", module)
                raise
        self._modules[handle] = module, binary.code  # the runtime may read the code for as long as it is loaded
        return handle

    def unload(self, handle: int) -> None:
        module, _code = self._modules.pop(handle)
        with self.selected():
            _call("hipModuleUnload", module)

    def record(self, calls: Sequence[KernelCall]) -> Replay:
        return _HipGraph(self, calls)

    def launch(self, call: KernelCall) -> None:
        binary = call.binary
        # Pointers and scalars alike are 8 bytes. The runtime takes the address of each, and copies them at once.
        values = (ctypes.c_uint64 * (len(call.arguments) + len(_SCRATCH_POINTERS)))(*call.arguments, *_SCRATCH_POINTERS)
        parameters = [ctypes.addressof(values) + 8 * number for number in range(len(values))]
        if binary.cluster == 1:
            shape = binary.grid, 1, 1, binary.block, 1, 1
            _call("hipModuleLaunchKernel", call.handle, *shape, binary.shared_bytes, self.stream, parameters, None)
            return
        if not self._launches_clusters:
            raise DeviceError(f"A cluster of {binary.cluster} needs {_CLUSTER_LAUNCH} and a GPU that has clusters.")
        kind = int(hip.hipLaunchAttributeID.hipLaunchAttributeClusterDimension)
        attribute = ctypes.create_string_buffer(_CLUSTER_ATTRIBUTE.pack(kind, binary.cluster, 1, 1))
        config = hip.HIP_LAUNCH_CONFIG_st()
        config.gridDimX, config.gridDimY, config.gridDimZ = binary.grid * binary.cluster, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = binary.block, 1, 1
        config.sharedMemBytes, config.hStream = binary.shared_bytes, self.stream
        config.attrs, config.numAttrs = ctypes.addressof(attribute), 1
        _call(_CLUSTER_LAUNCH, config, call.handle, parameters, None)


class _HipGraph(Replay):
    def __init__(self, device: HipDevice, calls: Sequence[KernelCall]) -> None:
        self._device, self._calls = device, calls
        # The finalizer of a collected result waits for all streams, which would invalidate the capture.
        with no_collections(), device.selected():
            _call("hipStreamBeginCapture", device.stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
            try:
                for call in calls:
                    device.launch(call)
            except BaseException:
                with contextlib.suppress(DeviceError):  # report the launch's error, not this one
                    _call("hipGraphDestroy", _call("hipStreamEndCapture", device.stream))
                raise
            graph = _call("hipStreamEndCapture", device.stream)
            try:
                self._executable = _call("hipGraphInstantiateWithFlags", graph, 0)
            finally:
                _call("hipGraphDestroy", graph)

    def run(self) -> None:
        self._device.wait_for("hipGraphLaunch", self._executable)

    def start(self) -> None:
        with self._device.selected():
            _call("hipGraphLaunch", self._executable, None)

    def time(self, count: int) -> list[float]:
        """Times each replay with events. An extra first replay keeps the GPU busy while the rest are queued."""
        device = self._device
        with device.selected():
            events = device.events(count + 1)
            for event in events:
                _call("hipGraphLaunch", self._executable, device.stream)
                _call("hipEventRecord", event, device.stream)
            _call("hipStreamSynchronize", device.stream)
            return [1000 * _call("hipEventElapsedTime", *pair) for pair in itertools.pairwise(events)]

    def time_launches(self, count: int) -> list[list[float]]:
        """Times each launch by repeating it in a graph of its own, so its operands are in the cache."""
        samples = []
        for call in self._calls:
            with contextlib.closing(_HipGraph(self._device, [call] * _LAUNCHES_PER_SAMPLE)) as repeated:
                samples.append([total / _LAUNCHES_PER_SAMPLE for total in repeated.time(count)])
        return samples

    def close(self) -> None:
        with self._device.selected():
            _call("hipGraphExecDestroy", self._executable)
