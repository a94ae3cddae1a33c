"""From a target's name to an architecture, and to a device if this machine has one."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import importlib.util
import os
import platform
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.architecture import (
    AMD_GPUS,
    GPUS,
    INTERPRETER,
    NVIDIA_GPUS,
    Architecture,
    Platform,
    amd_architecture,
    cpu_architecture,
)
from passlens.errors import DeviceError, TargetError
from passlens.processes import usable_cores
from passlens.profile.record import Hardware

if TYPE_CHECKING:
    from passlens.runtime.device import Device

NAMES = ("auto", "hip", "cuda", "cpu", "interpreter", *(f"{arch.platform}:{name}" for name, arch in GPUS.items()))
_OLDEST_CAPABILITY = 80
_HIP_LIBRARY = "libamdhip64.so"


@dataclass(frozen=True)
class Target:
    arch: Architecture
    hardware: Hardware

    @property
    def name(self) -> str:
        platform = self.arch.platform
        return platform.value if platform in (Platform.CPU, Platform.INTERPRETER) else f"{platform}:{self.arch.name}"

    @property
    def compile_only(self) -> bool:
        return self.hardware.device is None

    @property
    def timed(self) -> bool:
        return not self.compile_only and self.arch.platform is not Platform.INTERPRETER


def needs_triton(name: str) -> bool:
    """Whether a target will probably compile for a GPU. Known at once, where finding the device takes a while."""
    if name == "auto":
        return _has_hip() or _loads("libcuda.so.1")
    return name not in ("cpu", "interpreter")


def _has_hip() -> bool:
    """Whether hip-python, which is slow to import, has a runtime to find. It looks in these places."""
    rocm = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm"
    if os.access(f"{rocm}/lib/{_HIP_LIBRARY}", os.R_OK):
        return True
    return os.access("/dev/kfd", os.F_OK) and bool(importlib.util.find_spec("rocm_sdk") or _loads(_HIP_LIBRARY))


def _loads(library: str) -> bool:
    try:
        return bool(ctypes.CDLL(library))
    except OSError:
        return False


def find_target(name: str, threads: int | None = None) -> Target:
    if sys.platform != "linux":
        raise TargetError("Passlens compiles on Linux only. Profiles made there open here.")
    family, _, arch_name = name.partition(":")
    if name in ("hip", "cuda"):
        return _hip() if name == "hip" else _cuda()
    for vendor, find in (("hip", _hip), ("cuda", _cuda)):
        if (name == "auto" or family == vendor) and (vendor == "cuda" or _has_hip()):
            with contextlib.suppress(TargetError):
                if (present := find()).arch.name == arch_name or name == "auto":
                    return present
    if name in ("auto", "cpu"):
        arch = cpu_architecture(cpu_features(), threads or usable_cores())
        return Target(arch, dataclasses.replace(_host(), device=_host().host_cpu, units=arch.units))
    if name == "interpreter":
        return Target(INTERPRETER, dataclasses.replace(_host(), device="Triton's interpreter"))
    if name in NAMES:
        return Target(GPUS[arch_name], _host())
    raise TargetError(f"There is no target '{name}'. Use one of: {', '.join(NAMES)}.")


_devices: dict[tuple[int, Architecture], Device] = {}
_opening = threading.Lock()


def open_device(arch: Architecture, launcher: Callable[[], bytes] = bytes) -> Device:
    """Each device is opened once in a process, and shared by its programs. `launcher` gives a CPU's thread pool."""
    key = os.getpid(), arch
    with _opening:
        if key not in _devices or not _devices[key].usable:
            _devices[key] = _new_device(arch, launcher)
        return _devices[key]


def _new_device(arch: Architecture, launcher: Callable[[], bytes]) -> Device:
    # Imported here, since each brings libraries that the other targets do without.
    match arch.platform:
        case Platform.HIP:
            from passlens.runtime.hip import HipDevice

            return HipDevice()
        case Platform.CUDA:
            from passlens.runtime.cuda import CudaDevice

            return CudaDevice()
        case Platform.CPU:
            from passlens.runtime.cpu import CpuDevice

            return CpuDevice(arch.units, launcher())
        case Platform.INTERPRETER:
            from passlens.runtime.interpreter import InterpreterDevice

            return InterpreterDevice()


def _hip() -> Target:
    remedy = "Use --target cpu, or name an architecture such as hip:gfx942 to compile without running."
    try:
        from passlens.runtime import hip

        gpu = hip.properties()
    except ImportError:
        raise TargetError("The hip target needs hip-python. Run: pip install 'hip-python>=10,<11'") from None
    except DeviceError as error:
        if os.access("/dev/kfd", os.F_OK) and not os.access("/dev/kfd", os.R_OK | os.W_OK):
            remedy = "You may not open /dev/kfd: join the group that owns it (render), and log in again."
        raise TargetError(f"No AMD GPU was found: {error} {remedy}") from None
    if (known := amd_architecture(gpu.arch)) is None:
        raise TargetError(
            f"The {gpu.name} is {gpu.arch}; Passlens needs {', '.join(AMD_GPUS)} or their kin. If the machine has "
            f"another GPU, choose it with HIP_VISIBLE_DEVICES. {remedy}"
        )
    max_cluster = known.max_cluster if gpu.launches_clusters else 1
    arch = dataclasses.replace(known, units=gpu.compute_units, shared_bytes=gpu.lds_bytes, max_cluster=max_cluster)
    return _on_gpu(arch, gpu.name, gpu.memory_bytes, gpu.runtime)


def _cuda() -> Target:
    remedy = "Use --target cpu, or name an architecture such as cuda:sm_90 to compile without running."
    try:
        from passlens.runtime import cuda

        gpu = cuda.properties()
    except ImportError:
        raise TargetError("The cuda target needs cuda-bindings. Run: pip install 'cuda-bindings>=13,<14'") from None
    except DeviceError as error:
        raise TargetError(f"No NVIDIA GPU was found: {error} {remedy}") from None
    if gpu.capability < _OLDEST_CAPABILITY:
        raise TargetError(f"The {gpu.name} is sm_{gpu.capability}; Passlens needs sm_80 or later. {remedy}")
    like = GPUS[f"sm_{max(known for name in NVIDIA_GPUS if (known := int(name[3:])) <= gpu.capability)}"]
    arch = dataclasses.replace(like, units=gpu.multiprocessors, shared_bytes=gpu.shared_bytes)
    if like.name != f"sm_{gpu.capability}":
        arch = dataclasses.replace(arch, name=f"sm_{gpu.capability}", kin=like.name)
    return _on_gpu(arch, gpu.name, gpu.memory_bytes, gpu.driver)


def _on_gpu(arch: Architecture, name: str, memory_bytes: int, driver: str) -> Target:
    found = dataclasses.replace(_host(), device=name, units=arch.units, memory_bytes=memory_bytes, driver=driver)
    return Target(arch, found)


def _host() -> Hardware:
    system = f"{platform.system()} {platform.machine()}"
    return Hardware(host_cpu=cpu_name(), host_cores=usable_cores(), system=system)


def cpu_name() -> str:
    return _cpu_field("model name") or platform.machine()


def cpu_features() -> set[str]:
    return set(_cpu_field("flags", "Features").split())


def _cpu_field(*names: str) -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for name, _, value in (line.partition(":") for line in lines):
            if name.strip() in names:
                return value.strip()
    return ""
