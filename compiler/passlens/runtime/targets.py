"""Resolves a target's name to an architecture, and opens its device if this machine has one."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.architecture import (
    GPUS,
    INTERPRETER,
    Architecture,
    Platform,
    cpu_architecture,
)
from passlens.errors import DeviceError, GpuUnusable, TargetError
from passlens.runtime import cuda_driver, gpus
from passlens.system.forks import ProcessLock
from passlens.system.processes import usable_cores

if TYPE_CHECKING:
    from passlens.profile.record import Hardware
    from passlens.runtime.device import Device

NAMES = ("auto", "hip", "cuda", "cpu", "interpreter", *(f"{arch.platform}:{name}" for name, arch in GPUS.items()))
_GPU_FINDERS = {Platform.HIP: gpus.amd_gpus, Platform.CUDA: gpus.nvidia_gpus}  # in the order that `auto` tries


@dataclass(frozen=True)
class Target:
    """The architecture to compile for, and the hardware that this machine has for it."""

    arch: Architecture
    hardware: Hardware
    passed_over: tuple[str, ...] = ()  # why GPUs that the machine seems to have are not used

    @property
    def name(self) -> str:
        platform = self.arch.platform
        return platform.value if platform in (Platform.CPU, Platform.INTERPRETER) else f"{platform}:{self.arch.name}"

    @property
    def compile_only(self) -> bool:
        """Whether this machine lacks the device, so that nothing can be run."""
        return self.hardware.device is None

    @property
    def timed(self) -> bool:
        """Whether kernels can be timed on this target."""
        return not self.compile_only and self.arch.platform is not Platform.INTERPRETER


def needs_triton(name: str) -> bool:
    """Returns whether a target will probably compile for a GPU. This is quick, unlike finding the device."""
    if name == "auto":
        return gpus.may_have_amd() or gpus.may_have_nvidia()
    return name not in ("cpu", "interpreter")


def start_driver(name: str) -> None:
    """Initialises NVIDIA's driver, which is slow but needs no imports. `find_target` reports any failure."""
    if name.partition(":")[0] == Platform.CUDA or (name == "auto" and not gpus.may_have_amd()):
        with contextlib.suppress(DeviceError):
            cuda_driver.call("cuInit", 0)


def start_hip(name: str) -> None:
    """Makes the first HIP call on this thread. `find_target` reports any failure.

    HIP 6.3 crashes at exit if the main thread has used it but another thread called it first.
    """
    if name == Platform.HIP or (name.partition(":")[0] in (Platform.HIP, "auto") and gpus.may_have_amd()):
        with contextlib.suppress(TargetError):
            gpus.amd_gpus()


def find_target(name: str, threads: int | None = None) -> Target:
    """Returns the target of this name. Raises TargetError if it is unknown, or asks for a missing GPU.

    A named architecture, such as `cuda:sm_90`, needs no GPU: without one, the target is compile-only.
    """
    if sys.platform != "linux":
        raise TargetError("Passlens compiles on Linux only. Profiles made there open here.")
    if name in _GPU_FINDERS:
        try:
            return _on_gpu(find_gpus(Platform(name))[0])
        except TargetError as error:
            example = "hip:gfx942" if name == Platform.HIP else "cuda:sm_90"
            remedy = f"Use --target cpu, or name an architecture such as {example} to compile without running."
            raise TargetError(f"{error} {remedy}") from None
    if name == "cpu":
        return _on_cpu(threads)
    if name == "interpreter":
        return Target(INTERPRETER, dataclasses.replace(_host(), device="Triton's interpreter"))
    if name == "auto":
        present, passed_over = _look_for_gpus(list(_GPU_FINDERS))
        return _on_gpu(present[0]) if present else dataclasses.replace(_on_cpu(threads), passed_over=passed_over)
    vendor, _, arch_name = name.partition(":")
    if vendor in _GPU_FINDERS:
        present, passed_over = _look_for_gpus([Platform(vendor)])
        for gpu in present:
            if gpu.arch.name == arch_name:
                return _on_gpu(gpu)
        if name in NAMES:
            return Target(GPUS[arch_name], _host(), passed_over)
    raise TargetError(f"There is no target '{name}'. Use one of: {', '.join(NAMES)}.")


def find_gpus(vendor: Platform) -> list[gpus.Gpu]:
    """Returns a vendor's usable GPUs. Raises TargetError if there are none."""
    return _GPU_FINDERS[vendor]()


def _look_for_gpus(vendors: Sequence[Platform]) -> tuple[list[gpus.Gpu], tuple[str, ...]]:
    """Returns the usable GPUs of the first vendor that has any, or else the reasons why none can be used."""
    reasons = []
    for vendor in vendors:
        if vendor is Platform.HIP and not gpus.may_have_amd():
            continue
        try:
            return find_gpus(vendor), ()
        except GpuUnusable as error:
            reasons.append(str(error))
        except TargetError:
            continue
    return [], tuple(reasons)


_devices: dict[tuple[int, Architecture], Device] = {}
_opening = ProcessLock()


def open_device(arch: Architecture, launcher: Callable[[], bytes] = bytes) -> Device:
    """Returns the device of an architecture. Each is opened once in a process, and shared by its programs.

    `launcher` returns the code of the CPU's thread pool.
    """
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

            return HipDevice(ordinal_of(arch), arch.infinity_cache_bytes)
        case Platform.CUDA:
            from passlens.runtime.cuda import CudaDevice

            return CudaDevice(ordinal_of(arch))
        case Platform.CPU:
            from passlens.runtime.cpu import CpuDevice

            return CpuDevice(arch.units, launcher())
        case Platform.INTERPRETER:
            from passlens.runtime.interpreter import InterpreterDevice

            return InterpreterDevice()


def ordinal_of(arch: Architecture) -> int:
    """Returns the number of the first GPU with this architecture, which is the one that `find_target` takes."""
    return next(gpu.ordinal for gpu in find_gpus(arch.platform) if gpu.arch == arch)


def _on_gpu(gpu: gpus.Gpu) -> Target:
    found = dataclasses.replace(
        _host(), device=gpu.name, units=gpu.arch.units, memory_bytes=gpu.memory_bytes, driver=gpu.driver
    )
    return Target(gpu.arch, found)


def _on_cpu(threads: int | None) -> Target:
    arch = cpu_architecture(cpu_features(), threads or usable_cores())
    return Target(arch, dataclasses.replace(_host(), device=cpu_name(), units=arch.units))


def _host() -> Hardware:
    from passlens.profile.record import Hardware  # imported late: builders import this module, and need no record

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
