"""Lists and initialises NVIDIA GPUs through ctypes, since importing the CUDA bindings would delay a compile."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

from passlens.errors import DeviceError, GpuAbsent

_OLDEST_DRIVER = 12000
# Constants from cuda.h: one CUresult, and several CUdevice_attributes.
_NO_DEVICE = 100
_MULTIPROCESSORS, _L2_BYTES, _MAJOR, _MINOR, _SHARED_BYTES = 16, 38, 75, 76, 97


@dataclass(frozen=True)
class Properties:
    name: str
    capability: int
    multiprocessors: int
    shared_bytes: int
    cache_bytes: int
    memory_bytes: int
    driver: str


@functools.cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise GpuAbsent("the NVIDIA driver (libcuda) is not installed.") from None


def call(symbol: str, *arguments: Any) -> None:
    """Calls a driver function by name. Raises DeviceError if it fails."""
    if status := library()[symbol](*arguments):
        name = ctypes.c_char_p()
        library().cuGetErrorName(status, ctypes.byref(name))
        kind = GpuAbsent if status == _NO_DEVICE else DeviceError
        raise kind(f"{symbol.removesuffix('_v2')} failed with {name.value.decode() if name.value else status}.")


def _query(symbol: str, *arguments: Any, answer: Any = ctypes.c_int) -> int:
    """Calls a driver function that returns its result through its first argument."""
    call(symbol, ctypes.byref(found := answer()), *arguments)
    return int(found.value)


@functools.cache
def version() -> int:
    """Returns the driver's CUDA version, such as 12080 for CUDA 12.8."""
    found = ctypes.c_int()
    library().cuDriverGetVersion(ctypes.byref(found))
    return found.value


def properties() -> list[Properties]:
    """Returns the properties of each visible GPU. Raises DeviceError if there is none."""
    if 0 < version() < _OLDEST_DRIVER:
        raise DeviceError(f"the driver has {_driver_name()}, and Passlens needs 12.0. Install driver 525 or later.")
    call("cuInit", 0)
    if not (count := _query("cuDeviceGetCount")):
        raise GpuAbsent("the driver sees no device.")
    return [_properties_of(_query("cuDeviceGet", ordinal)) for ordinal in range(count)]


def primary_context(ordinal: int) -> int:
    """Returns the GPU's primary context, which other libraries in the process share. The first call is slow."""
    return _query("cuDevicePrimaryCtxRetain", _query("cuDeviceGet", ordinal), answer=ctypes.c_size_t)


def _driver_name() -> str:
    return f"CUDA {version() // 1000}.{version() % 1000 // 10}"


def _properties_of(device: int) -> Properties:
    def attribute(number: int) -> int:
        return _query("cuDeviceGetAttribute", number, device)

    name = ctypes.create_string_buffer(128)
    call("cuDeviceGetName", name, len(name), device)
    return Properties(
        name.value.decode(errors="replace").strip(),
        attribute(_MAJOR) * 10 + attribute(_MINOR),
        attribute(_MULTIPROCESSORS),
        attribute(_SHARED_BYTES),
        attribute(_L2_BYTES),
        _query("cuDeviceTotalMem_v2", device, answer=ctypes.c_size_t),
        _driver_name(),
    )
