"""Finds Nsight Compute's command line, `ncu`, writes its arguments, and reads what it prints."""

from __future__ import annotations

import csv
import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from passlens.errors import CountersError
from passlens.profile.record.counters import Counters

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_DURATION = "gpu__time_duration.sum"
_SECTOR_BYTES = 32
_DRAM_BYTES, _L2_BYTES = "dram__bytes.sum", "lts__t_bytes.sum"
_LOCAL_SECTORS = [f"l1tex__t_sectors_pipe_lsu_mem_local_op_{op}.sum" for op in ("ld", "st")]
# The percentages behind each share of `Counters`. Of several, the largest counts.
_SHARES = {
    "l1_hit_rate": ["l1tex__t_sector_hit_rate.pct"],
    "l2_hit_rate": ["lts__t_sector_hit_rate.pct"],
    "dram_use": [f"dram__throughput{_OF_PEAK}"],
    "l2_use": [f"lts__throughput{_OF_PEAK}"],
    "l1_use": [f"l1tex__throughput{_OF_PEAK}"],
    "tensor_use": [f"sm__pipe_tensor_cycles_active{_OF_PEAK}"],
    "scalar_use": [
        f"{unit}{_OF_PEAK}"
        for unit in ("sm__issue_active", *(f"sm__inst_executed_pipe_{pipe}" for pipe in ("alu", "xu", "fp64")))
    ],
    "active_share": [f"sm__cycles_active{_OF_PEAK}"],
    "achieved_occupancy": ["sm__warps_active.avg.pct_of_peak_sustained_active"],
}
_CYCLES_PER_INSTRUCTION = "smsp__average_warp_latency_per_inst_issued.ratio"
_STALLS = {
    reason: f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"
    for reason in (
        *("barrier", "branch_resolving", "dispatch_stall", "drain", "gmma", "imc_miss", "lg_throttle"),
        *("long_scoreboard", "math_pipe_throttle", "membar", "mio_throttle", "no_instruction", "not_selected"),
        *("short_scoreboard", "sleeping", "wait"),
    )
}
_MAIN_STALLS, _LEAST_STALL = 3, 0.05
_INTEGRATED = (87, 101, 110, 121)  # compute capabilities whose memory is the host's, and has no counters

# Where NVIDIA's installers put it, if it is not on the PATH.
_PLACES = ("usr/local/cuda/bin/ncu", "usr/local/cuda-*/bin/ncu", "opt/nvidia/nsight-compute/*/ncu")
_REMEDIES = {
    "ERR_NVGPUCTRPERM": "The NVIDIA driver lets only administrators read counters. Run as root (in a container, with "
    "--cap-add SYS_ADMIN), or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in /etc/modprobe.d "
    "and reboot.",
    "driver resource was unavailable": "Another program holds the GPU's counters. Stop other profilers, and pause DCGM "
    "with `dcgmi profile --pause`.",
    "not compatible with Nsight Compute": "This Nsight Compute needs a newer NVIDIA driver. Install the one of the "
    "driver's own CUDA version.",
}


def find() -> str:
    """Returns the path of ncu. Raises CountersError if it is not installed."""
    if given := os.environ.get("PASSLENS_NCU"):
        if found := shutil.which(given):
            return found
        raise CountersError("PASSLENS_NCU names a file that cannot be run. Set it to the path of ncu.")
    installed = (path for place in _PLACES for path in sorted(Path("/").glob(place), reverse=True))
    if found := shutil.which("ncu") or next(filter(None, map(shutil.which, installed)), None):
        return found
    raise CountersError(
        "Nsight Compute is not installed. Install it on the GPU's machine, from NVIDIA or with the CUDA toolkit, "
        "and put ncu on the PATH or its path in PASSLENS_NCU."
    )


def metrics(capability: int) -> list[str]:
    """Returns the metrics to collect, without those that this compute capability lacks."""
    shares = [name for names in _SHARES.values() for name in names]
    names = [_DURATION, _DRAM_BYTES, _L2_BYTES, *_LOCAL_SECTORS, *shares, _CYCLES_PER_INSTRUCTION, *_STALLS.values()]
    lacks = {"dram__": capability in _INTEGRATED, "_gmma_": capability != 90, "_imc_miss_": capability >= 100}
    return [name for name in names if not any(part in name for part, lacked in lacks.items() if lacked)]


def flags(capability: int, skipped: int, log: Path) -> list[str]:
    """Returns the flags that profile a program's launches after the first `skipped`, and write the results to `log`.

    Counters take several passes. The whole program runs again for each, so that every kernel finds the caches as the
    kernel before it left them. The GPU's clocks are left alone.
    """
    return [
        *("--config-file", "off", "--replay-mode", "application", "--cache-control", "none", "--clock-control", "none"),
        *("--launch-skip", str(skipped), "--metrics", ",".join(metrics(capability))),
        *("--csv", "--page", "raw", "--print-units", "base", "--log-file", str(log)),
    ]


def failure(printed: str) -> str | None:
    """Returns the cause of the first error that ncu printed, with its remedy if one is known."""
    errors = [line.removeprefix("==ERROR==").strip() for line in printed.splitlines() if line.startswith("==ERROR==")]
    if remedy := next((text for sign, text in _REMEDIES.items() if any(sign in error for error in errors)), None):
        return remedy
    return f"Nsight Compute says: {errors[0]}" if errors else None


def read(printed: str) -> list[tuple[str, Counters]]:
    """Returns the name and the counters of each launch in ncu's raw page, in order.

    A row with no duration, such as that of the units, is no launch's.
    """
    rows = csv.DictReader(line for line in printed.splitlines() if line.startswith('"'))
    try:
        named = [(row.get("Kernel Name"), _numbers(row)) for row in rows]
    except csv.Error as error:
        raise CountersError(f"Nsight Compute's output cannot be read: {error}.") from error
    return [(name, _counters(numbers)) for name, numbers in named if name and _DURATION in numbers]


def _numbers(row: Mapping[str, str]) -> dict[str, float]:
    """Returns a row's metrics. One that was not collected reads "n/a" or "nan", and is left out."""
    numbers = {}
    for name, text in row.items():
        try:
            number = float(text.replace(",", ""))
        except (AttributeError, ValueError):
            continue
        if math.isfinite(number):
            numbers[name] = max(number, 0.0)
    return numbers


def _counters(numbers: Mapping[str, float]) -> Counters:
    def total(*names: str, each: int = 1) -> int | None:
        return round(each * sum(numbers[name] for name in names)) if numbers.keys() >= set(names) else None

    counters = Counters(numbers[_DURATION] / 1000, total(_DRAM_BYTES), total(_L2_BYTES))
    counters.spill_bytes = total(*_LOCAL_SECTORS, each=_SECTOR_BYTES)
    for field, names in _SHARES.items():
        if percentages := [numbers[name] for name in names if name in numbers]:
            setattr(counters, field, _share(max(percentages), 100))
    if cycles := numbers.get(_CYCLES_PER_INSTRUCTION):
        stalls = {reason: _share(numbers.get(name, 0.0), cycles) for reason, name in _STALLS.items()}
        main = sorted(stalls, key=lambda reason: -stalls[reason])[:_MAIN_STALLS]
        counters.stalls = {reason: stalls[reason] for reason in main if stalls[reason] >= _LEAST_STALL}
    return counters


def _share(part: float, whole: float) -> float:
    """Returns a share of at most 1. Its two counts may come from different passes, and so disagree slightly."""
    return round(min(part / whole, 1.0), 4)
