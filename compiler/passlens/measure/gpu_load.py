"""Asks a GPU's driver who else uses it, and whether it is throttled. None is what the driver does not tell."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

KFD_PROCESSES = Path("/sys/class/kfd/kfd/proc")
# NVML's reasons for a lower clock: the power cap, a slowdown by the hardware, heat (two), and the power brake.
_THROTTLING = 0x04 | 0x08 | 0x20 | 0x40 | 0x80


class GpuLoad(NamedTuple):
    other_users: int | None = None
    clock: float | None = None  # as a share of its highest; 1 unless it is throttled


def gpu_load(target: str) -> GpuLoad:
    """Call it right after the timing, while one process of the run still holds the GPU."""
    platform, _, architecture = target.partition(":")
    if platform == "hip":
        return GpuLoad(_amd_users())
    if platform == "cuda":
        # A run stands without this, and NVML fails in many ways: no library, an old one, MIG, no permission.
        with contextlib.suppress(Exception):
            return _nvidia(architecture)
    return GpuLoad()


def _nvidia(architecture: str) -> GpuLoad:
    from cuda.bindings import driver, nvml

    from passlens.runtime.gpus import nvidia_gpus

    ordinal = next(gpu.ordinal for gpu in nvidia_gpus() if gpu.arch.name == architecture)
    # NVML numbers the GPUs in its own way, and sees those that CUDA_VISIBLE_DEVICES hides.
    _, bus = driver.cuDeviceGetPCIBusId(32, driver.cuDeviceGet(ordinal)[1])
    nvml.init_v2()
    try:
        gpu = nvml.device_get_handle_by_pci_bus_id_v2(bus.partition(b"\0")[0].decode())
        clock = 1.0
        if nvml.device_get_current_clocks_event_reasons(gpu) & _THROTTLING:
            cores = nvml.ClockType.SM
            clock = round(nvml.device_get_clock_info(gpu, cores) / nvml.device_get_max_clock_info(gpu, cores), 3)
        # Counted, not matched: in a container the process ids are the host's.
        return GpuLoad(max(len(nvml.device_get_compute_running_processes_v3(gpu)) - 1, 0), clock)
    finally:
        nvml.shutdown()


def _amd_users() -> int | None:
    """The processes with a queue on a GPU where this one has one. A container's own ids are not listed."""
    gpus: dict[str, set[str]] = {}
    for path in KFD_PROCESSES.glob("*/queues/*/gpuid"):
        with contextlib.suppress(OSError):
            gpus.setdefault(path.parents[2].name, set()).add(path.read_text())
    own = gpus.pop(str(os.getpid()), None)
    return None if own is None else sum(not own.isdisjoint(theirs) for theirs in gpus.values())
