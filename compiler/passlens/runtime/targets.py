"""From a target's name to an architecture, and to a device if this machine has one."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
import platform
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.errors import DeviceError, TargetError
from passlens.kernels.architecture import GPUS, INTERPRETER, NVIDIA_GPUS, Architecture, Platform, cpu_architecture
from passlens.processes import usable_cores
from passlens.profile.record import Hardware

if TYPE_CHECKING:
    from passlens.runtime.device import Device

NAMES = ("auto", "cuda", "cpu", "interpreter", *(f"{arch.platform}:{name}" for name, arch in GPUS.items()))
_OLDEST_CAPABILITY = 80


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
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL("libcuda.so.1"))
    return name not in ("auto", "cpu", "interpreter")


def find_target(name: str, threads: int | None = None) -> Target:
    if sys.platform != "linux":
        raise TargetError("Passlens compiles on Linux only. Profiles made there open here.")
    family, _, arch_name = name.partition(":")
    if name == "auto":
        with contextlib.suppress(TargetError):
            return _cuda()
    if name in ("auto", "cpu"):
        arch = cpu_architecture(cpu_features(), threads or usable_cores())
        return Target(arch, dataclasses.replace(_host(), device=_host().host_cpu, units=arch.units))
    if name == "interpreter":
        return Target(INTERPRETER, dataclasses.replace(_host(), device="Triton's interpreter"))
    if name == "cuda":
        return _cuda()
    if family == "cuda":
        with contextlib.suppress(TargetError):
            if (present := _cuda()).arch.name == arch_name:
                return present
    if name in NAMES:
        return Target(GPUS[arch_name], _host())
    raise TargetError(f"There is no target '{name}'. Use one of: {', '.join(NAMES)}.")


_devices: dict[tuple[int, Architecture], Device] = {}
_opening = threading.Lock()


def open_device(target: Target) -> Device:
    """The target's device. Each is opened once in a process, and shared by its programs."""
    key = os.getpid(), target.arch
    with _opening:
        if key not in _devices or not _devices[key].usable:
            _devices[key] = _new_device(target.arch)
        return _devices[key]


def _new_device(arch: Architecture) -> Device:
    # Imported here, since each brings libraries that the other targets do without.
    match arch.platform:
        case Platform.CUDA:
            from passlens.runtime.cuda import CudaDevice

            return CudaDevice()
        case Platform.CPU:
            from passlens.runtime.cpu import CpuDevice

            return CpuDevice(arch.units)
        case Platform.INTERPRETER:
            from passlens.runtime.interpreter import InterpreterDevice

            return InterpreterDevice()
        case Platform.HIP:
            raise TargetError(f"This machine has no {arch.name} device.")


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
    arch = dataclasses.replace(
        like, name=f"sm_{gpu.capability}", units=gpu.multiprocessors, shared_bytes=gpu.shared_bytes
    )
    found = dataclasses.replace(
        _host(), device=gpu.name, units=arch.units, memory_bytes=gpu.memory_bytes, driver=gpu.driver
    )
    return Target(arch, found)


def _host() -> Hardware:
    system = f"{platform.system()} {platform.machine()}"
    return Hardware(host_cpu=_cpu_field("model name") or platform.machine(), host_cores=usable_cores(), system=system)


def cpu_features() -> set[str]:
    return set(_cpu_field("flags", "Features").split())


def _cpu_field(*names: str) -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for name, _, value in (line.partition(":") for line in lines):
            if name.strip() in names:
                return value.strip()
    return ""
