"""An NVIDIA GPU as a device, through the driver API. Launches are captured once and replayed as one CUDA graph."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cuda.bindings import driver

from passlens.errors import DeviceError
from passlens.ir.types import Array, DType
from passlens.runtime import cuda_driver, dlpack
from passlens.runtime.binary import Binary, TensorMap
from passlens.runtime.device import Device, KernelCall, Replay, refuse_after_fork
from passlens.system.gc_pause import no_collections

_SCRATCH_ARGUMENTS = (0, 0)  # Triton adds two pointers to every kernel, which these kernels do not use
_MAP_TYPES = {DType.F16: "FLOAT16", DType.BF16: "BFLOAT16", DType.F32: "FLOAT32"}
# Timing launches in place replays the whole model twice for each launch. If launches times latency, or the number of
# launches, exceeds these limits, only the launch and the one before it are replayed.
_IN_PLACE_MICROSECONDS, _IN_PLACE_LAUNCHES = 500_000, 400
_STAGING_BUFFERS, _STAGING_BYTES = 16, 1 << 22
_PDL_IN_GRAPHS = 12030  # the first driver whose graphs support programmatic dependent launch (PDL)
_NEW_ELAPSED_TIME = 12080  # the bindings call only the version of cuEventElapsedTime that this driver added


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # the driver lacks this function
        raise DeviceError(f"{function.__name__} cannot be called ({error}). Install a newer NVIDIA driver.") from None
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed with {status.name}.")
    return results[0] if len(results) == 1 else results


def _microseconds_between(start: Any, end: Any) -> float:
    if cuda_driver.version() >= _NEW_ELAPSED_TIME:
        return float(_call(driver.cuEventElapsedTime, start, end) * 1000)
    milliseconds, events = ctypes.c_float(), (ctypes.c_void_p(int(event)) for event in (start, end))
    cuda_driver.call("cuEventElapsedTime", ctypes.byref(milliseconds), *events)
    return milliseconds.value * 1000


def _new_stream() -> Any:
    return _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


class CudaDevice(Device):
    dlpack_type = dlpack.CUDA

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.cache_sizes = ordinal, (cuda_driver.properties()[ordinal].cache_bytes,)
        self._context = driver.CUcontext(cuda_driver.primary_context(ordinal))
        self._modules: dict[int, Any] = {}
        self._events: list[Any] = []
        self._lock, self._opened_in = threading.RLock(), os.getpid()
        # A pinned buffer and a stream for each thread that is sending, made when it is first needed.
        self._staging: queue.LifoQueue[tuple[int, Any] | None] = queue.LifoQueue()
        for _ in range(_STAGING_BUFFERS):
            self._staging.put(None)
        with self.current():
            self.stream = _new_stream()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes the context current and locks the stream for the block. Afterwards it restores the old context."""
        refuse_after_fork(self._opened_in)
        with self._lock, self._in_context():
            yield

    @contextlib.contextmanager
    def _in_context(self) -> Iterator[None]:
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def complete(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Queues an operation on the stream, and waits for it."""
        with self.current():
            _call(function, *arguments, self.stream)
            _call(driver.cuStreamSynchronize, self.stream)

    def wait_for_default_stream(self) -> None:
        with self.current():
            _call(driver.cuStreamSynchronize, driver.CU_STREAM_LEGACY)

    def wait_for_all_streams(self) -> None:
        with self.current():
            _call(driver.cuCtxSynchronize)

    def events(self, count: int) -> list[Any]:
        """Returns `count` timing events, which are reused between calls."""
        self._events += [_call(driver.cuEventCreate, 0) for _ in range(count - len(self._events))]
        return self._events[:count]

    def allocate(self, size: int) -> int:
        with self.current():
            status, address = driver.cuMemAlloc(max(size, 1))
            if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                free, total = (amount / 2**20 for amount in _call(driver.cuMemGetInfo))
                raise DeviceError(
                    f"The GPU has {free:,.0f} of {total:,.0f} MiB free, and {size / 2**20:,.0f} MiB more are needed. "
                    "Use smaller dimensions or fp16."
                )
            if status != driver.CUresult.CUDA_SUCCESS:
                raise DeviceError(f"cuMemAlloc failed with {status.name}.")
        return int(address)

    def free(self, address: int) -> None:
        with self.current():
            _call(driver.cuMemFree, address)

    def upload(self, address: int, array: Array) -> None:
        self.complete(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes)

    def send(self, address: int, array: Array) -> None:
        """Uploads a large array through a pinned staging buffer, one for each sending thread.

        The driver copies pageable memory at the speed of one core, however many threads call it.
        """
        if array.nbytes < _STAGING_BYTES // 4:
            return self.upload(address, array)
        staging, start = self._staging.get(), array.ctypes.data
        try:
            with self._in_context():
                pinned, stream = staging = staging or (
                    int(_call(driver.cuMemHostAlloc, _STAGING_BYTES, 0)),
                    _new_stream(),
                )
                for done in range(0, array.nbytes, _STAGING_BYTES):
                    size = min(array.nbytes - done, _STAGING_BYTES)
                    ctypes.memmove(pinned, start + done, size)
                    _call(driver.cuMemcpyHtoDAsync, address + done, pinned, size, stream)
                    _call(driver.cuStreamSynchronize, stream)
        finally:
            self._staging.put(staging)

    def download(self, address: int, array: Array) -> None:
        self.complete(driver.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes)

    def fill(self, address: int, byte: int, size: int) -> None:
        self.complete(driver.cuMemsetD8Async, address, byte, size)

    def copy(self, destination: int, source: int, size: int) -> None:
        self.complete(driver.cuMemcpyDtoDAsync, destination, source, size)

    def queue_upload(self, address: int, array: Array) -> None:
        with self.current():  # the driver has copied pageable memory by the time that it returns
            _call(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, driver.CU_STREAM_LEGACY)

    def queue_copy(self, destination: int, source: int, size: int) -> None:
        with self.current():
            _call(driver.cuMemcpyDtoDAsync, destination, source, size, driver.CU_STREAM_LEGACY)

    def pin(self, address: int, size: int) -> bool:
        with self.current():
            (status,) = driver.cuMemHostRegister(address, size, 0)
        return bool(status == driver.CUresult.CUDA_SUCCESS)

    def unpin(self, address: int) -> None:
        with self.current():
            _call(driver.cuMemHostUnregister, address)

    def load(self, binary: Binary) -> int:
        with self.current():
            module = _call(driver.cuModuleLoadData, binary.code)
            try:
                function = _call(driver.cuModuleGetFunction, module, binary.name.encode())
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _call(driver.cuFuncSetAttribute, function, limit, binary.shared_bytes)
            except DeviceError:
                driver.cuModuleUnload(module)
                raise
        self._modules[int(function)] = module
        return int(function)

    def unload(self, handle: int) -> None:
        with self.current():
            _call(driver.cuModuleUnload, self._modules.pop(handle))

    def record(self, calls: Sequence[KernelCall]) -> Replay:
        return _GraphReplay(self, calls)

    def launch_and_wait(self, call: KernelCall) -> None:
        with self.current():
            self.launch(call)
            _call(driver.cuStreamSynchronize, self.stream)

    def launch(self, call: KernelCall) -> None:
        binary, config = call.binary, driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = binary.grid * binary.cluster, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = binary.block, 1, 1
        config.sharedMemBytes, config.hStream = binary.shared_bytes, self.stream
        attributes = []
        if binary.overlaps_launch and cuda_driver.version() >= _PDL_IN_GRAPHS:
            attributes.append(pdl := driver.CUlaunchAttribute())
            pdl.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            pdl.value.programmaticStreamSerializationAllowed = 1
        if binary.cluster > 1:
            attributes.append(cluster := driver.CUlaunchAttribute())
            cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = binary.cluster, 1, 1
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        arguments: list[tuple[Any, Any]] = [(value, ctypes.c_void_p) for value in call.arguments]
        for each in binary.maps:
            arguments.append((_encoded(each, call.arguments[each.pointer], binary.arguments[each.pointer]), None))
            arguments += [(extent, ctypes.c_int32) for extent in each.shape]
            arguments += [(stride, ctypes.c_int64) for stride in each.strides]
        arguments += [(value, ctypes.c_void_p) for value in _SCRATCH_ARGUMENTS]
        _call(driver.cuLaunchKernelEx, config, call.handle, tuple(zip(*arguments, strict=True)), 0)


@functools.lru_cache(maxsize=256)  # a tuner records the same launch dozens of times
def _encoded(tensor_map: TensorMap, address: int, dtype: DType) -> Any:
    """Encodes a TMA descriptor. The driver takes axes innermost first, and byte strides for all but the first."""
    rank, box = len(tensor_map.shape), tensor_map.box[::-1]
    if path := tensor_map.im2col:
        encode, steps = driver.cuTensorMapEncodeIm2col, (1, *path.steps, 1)
        copied = [path.lower[::-1], path.upper[::-1], *box[:2]]
    else:
        encode, steps = driver.cuTensorMapEncodeTiled, (1,) * rank
        copied = [[driver.cuuint32_t(side) for side in box]]
    return _call(
        encode,
        getattr(
            driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{'UINT8' if dtype.size == 1 else _MAP_TYPES[dtype]}"
        ),
        rank,
        address + tensor_map.offset * dtype.size,
        [driver.cuuint64_t(extent) for extent in tensor_map.shape[::-1]],
        [driver.cuuint64_t(stride * dtype.size) for stride in tensor_map.strides[-2::-1]],
        *copied,
        [driver.cuuint32_t(step) for step in steps[::-1]],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle(tensor_map.swizzle),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


class _GraphReplay(Replay):
    def __init__(self, device: CudaDevice, calls: Sequence[KernelCall], marks: Mapping[int, Any] | None = None) -> None:
        """Captures the calls as a graph. `marks` maps a number of finished calls to an event to record then."""
        self._device, self._calls = device, calls
        # The finalizer of a collected result waits for all streams, which would invalidate the capture.
        with no_collections(), device.current():
            _call(driver.cuStreamBeginCapture, device.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                for done in range(len(calls) + 1):
                    if marks and done in marks:
                        inside_graph = driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
                        _call(driver.cuEventRecordWithFlags, marks[done], device.stream, inside_graph)
                    if done < len(calls):
                        device.launch(calls[done])
            except DeviceError:
                driver.cuStreamEndCapture(device.stream)
                raise
            graph = _call(driver.cuStreamEndCapture, device.stream)
            try:
                self._graph = _call(driver.cuGraphInstantiate, graph, 0)
            finally:
                _call(driver.cuGraphDestroy, graph)

    def run(self) -> None:
        self._device.complete(driver.cuGraphLaunch, self._graph)

    def start(self) -> None:
        with self._device.current():
            _call(driver.cuGraphLaunch, self._graph, driver.CU_STREAM_LEGACY)

    def time(self, count: int) -> list[float]:
        """Times each replay with events. An extra first replay keeps the GPU busy while the rest are queued."""
        stream = self._device.stream
        with self._device.current():
            events = self._device.events(count + 1)
            for event in events:
                _call(driver.cuGraphLaunch, self._graph, stream)
                _call(driver.cuEventRecord, event, stream)
            _call(driver.cuStreamSynchronize, stream)
            return [_microseconds_between(events[at], events[at + 1]) for at in range(count)]

    def time_launches(self, count: int) -> list[list[float]]:
        """Times each launch in its place in the model, with the cache as the model leaves it.

        Events around a single launch would add microseconds of their own. So a launch's time is the difference of two
        windows: one around the previous launch and this one, and one around the previous launch alone.
        """
        total = len(self._calls)
        in_place = total <= _IN_PLACE_LAUNCHES and total * min(self.time(2)) <= _IN_PLACE_MICROSECONDS
        samples = []
        for number in range(total):
            # The first launch follows the last one of the inference before.
            calls = [self._calls[(number + step) % total] for step in range(-1, max(total - 1, 1) if in_place else 1)]
            both, before = (self._window(calls, length, count) for length in (2, 1))
            samples.append([max(a - b, 0.0) for a, b in zip(sorted(both), sorted(before), strict=True)])
        return samples

    def _window(self, calls: Sequence[KernelCall], length: int, count: int) -> list[float]:
        """Replays the calls, and returns `count` samples of the microseconds that the first `length` take."""
        with self._device.current():
            start, end = self._device.events(2)
            with contextlib.closing(_GraphReplay(self._device, calls, {0: start, length: end})) as replay:
                times = []
                for _ in range(count + 1):
                    replay.run()
                    times.append(_microseconds_between(start, end))
        return times[1:]

    def close(self) -> None:
        with self._device.current():
            _call(driver.cuGraphExecDestroy, self._graph)
