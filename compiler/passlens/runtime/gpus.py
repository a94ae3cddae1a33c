"""Finds the machine's GPUs that Passlens can use, or says why there are none."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
from dataclasses import dataclass

from passlens.architecture import AMD_GPUS, AMD_KIN, Architecture, amd_architecture, nvidia_architecture
from passlens.errors import DeviceError, GpuAbsent, GpuUnusable, TargetError
from passlens.runtime import cuda_driver, hip_library


@dataclass(frozen=True)
class Gpu:
    ordinal: int  # the driver's number for it, among the visible GPUs
    name: str
    arch: Architecture
    memory_bytes: int
    driver: str


def may_have_amd() -> bool:
    """Returns whether an AMD GPU may be present. This is quick, unlike importing the bindings."""
    return hip_library.is_worth_trying()


def may_have_nvidia() -> bool:
    """Returns whether NVIDIA's driver is installed."""
    try:
        return bool(cuda_driver.library())
    except GpuAbsent:
        return False


def amd_gpus() -> list[Gpu]:
    """Returns the usable AMD GPUs. Raises TargetError if there are none."""
    try:
        from passlens.runtime import hip

        present = hip.properties()
    except ImportError:
        raise GpuUnusable("The hip target needs hip-python: run `pip install 'hip-python>=10,<11'`.") from None
    except DeviceError as error:
        if os.access("/dev/kfd", os.F_OK) and not os.access("/dev/kfd", os.R_OK | os.W_OK):
            remedy = "You may not open /dev/kfd: join the group that owns it (render), and log in again."
            raise GpuUnusable(f"No AMD GPU was found: {error} {remedy}") from None
        raise _not_found("AMD", error) from None
    usable = []
    for ordinal, gpu in enumerate(present):
        if known := amd_architecture(gpu.arch):
            cluster = known.max_cluster if gpu.launches_clusters else 1
            arch = dataclasses.replace(known, units=gpu.compute_units, shared_bytes=gpu.lds_bytes, max_cluster=cluster)
            usable.append(Gpu(ordinal, gpu.name, arch, gpu.memory_bytes, gpu.runtime))
    if not usable:
        found = " and the ".join(dict.fromkeys(f"{gpu.name} is {gpu.arch}" for gpu in present))
        raise GpuUnusable(f"The {found}; Passlens needs {', '.join(AMD_GPUS)} or a related GPU ({', '.join(AMD_KIN)}).")
    return usable


def nvidia_gpus() -> list[Gpu]:
    """Returns the usable NVIDIA GPUs. Raises TargetError if there are none."""
    try:
        present = cuda_driver.properties()
    except DeviceError as error:
        raise _not_found("NVIDIA", error) from None
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")):
        raise GpuUnusable("The cuda target needs cuda-bindings: run `pip install 'cuda-bindings>=13,<14'`.")
    usable = []
    for ordinal, gpu in enumerate(present):
        if known := nvidia_architecture(gpu.capability):
            arch = dataclasses.replace(known, units=gpu.multiprocessors, shared_bytes=gpu.shared_bytes)
            usable.append(Gpu(ordinal, gpu.name, arch, gpu.memory_bytes, gpu.driver))
    if not usable:
        found = " and the ".join(dict.fromkeys(f"{gpu.name} is sm_{gpu.capability}" for gpu in present))
        raise GpuUnusable(f"The {found}; Passlens needs sm_80 or later.")
    return usable


def _not_found(vendor: str, error: DeviceError) -> TargetError:
    kind = TargetError if isinstance(error, GpuAbsent) else GpuUnusable
    return kind(f"No {vendor} GPU was found: {error}")
