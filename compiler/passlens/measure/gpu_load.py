"""Asks a GPU's driver which other processes use the GPU, and whether it is throttled."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

KFD_PROCESSES = Path("/sys/class/kfd/kfd/proc")
# NVML's reasons for a lower clock: the power cap, a slowdown by the hardware, heat (two), and the power brake.
_THROTTLING = 0x04 | 0x08 | 0x20 | 0x40 | 0x80


class GpuLoad(NamedTuple):
    """The other load on a GPU. A field is None if the driver does not report it."""

    other_users: int | None = None
    clock: float | None = None  # as a share of its highest; 1 unless it is throttled


def gpu_load(target: str) -> GpuLoad:
    """Returns the GPU's load. Call it right after the timing, while one process of the run still holds the GPU."""
    platform, _, architecture = target.partition(":")
    if platform == "hip":
        return GpuLoad(_amd_users())
    if platform == "cuda":
        # The run is valid without this, and NVML fails in many ways: no library, an old one, MIG, no permission.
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
        # Processes are only counted, since in a container NVML reports the host's process ids.
        return GpuLoad(max(len(nvml.device_get_compute_running_processes_v3(gpu)) - 1, 0), clock)
    finally:
        nvml.shutdown()


def _amd_users() -> int | None:
    """Counts the other processes with a queue on a GPU that this process uses.

    Returns None in a container, whose own process ids the driver does not list.
    """
    gpus: dict[str, set[str]] = {}
    for path in KFD_PROCESSES.glob("*/queues/*/gpuid"):
        with contextlib.suppress(OSError):
            gpus.setdefault(path.parents[2].name, set()).add(path.read_text())
    own = gpus.pop(str(os.getpid()), None)
    return None if own is None else sum(not own.isdisjoint(theirs) for theirs in gpus.values())
