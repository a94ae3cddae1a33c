"""Puts a kernel's hardware counters into words."""

from __future__ import annotations

from passlens.profile.record.counters import Counters
from passlens.profile.text import units

# By their fields of `Counters`.
UNIT_NAMES = {
    "tensor_use": "tensor cores",
    "scalar_use": "scalar pipelines",
    "dram_use": "DRAM",
    "l2_use": "L2 cache",
    "l1_use": "L1 cache and shared memory",
}
# What a warp waits for, by Nsight Compute's name of the stall.
STALLS = {
    "long_scoreboard": "global loads",
    "short_scoreboard": "shared memory or special functions",
    "barrier": "barriers",
    "gmma": "the tensor cores",
    "math_pipe_throttle": "a busy arithmetic pipeline",
    "mio_throttle": "the shared memory queue",
    "lg_throttle": "the global memory queue",
    "wait": "an earlier instruction's result",
    "not_selected": "their turn to issue",
    "no_instruction": "instruction fetches",
    "imc_miss": "constants",
    "branch_resolving": "branches",
    "dispatch_stall": "the dispatcher",
    "drain": "their last stores",
    "membar": "memory fences",
    "sleeping": "other warps, asleep",
}


def share(fraction: float) -> str:
    """Formats a share in whole percent. One that is not zero is never 0%."""
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:,.0%}"


def stalls(counters: Counters, named: bool = True) -> str:
    """Returns a text such as "global loads 62% (long scoreboard)". `named` adds Nsight Compute's names."""
    return ", ".join(
        f"{STALLS.get(reason, reason)} {share(part)}" + (f" ({reason.replace('_', ' ')})" if named else "")
        for reason, part in counters.stalls.items()
    )


def main_stall(counters: Counters) -> str | None:
    """Returns a clause on what the warps mostly wait for."""
    reason = max(counters.stalls, key=counters.stalls.__getitem__, default=None)
    return reason and f"warps wait for {STALLS.get(reason, reason)} {share(counters.stalls[reason])} of the time"


def entries(counters: Counters) -> list[tuple[str, str]]:
    """Returns the counters as titled lines, without those that were not read."""

    def listed(*parts: tuple[str, str | None]) -> str:
        return ", ".join(f"{name} {text}".replace(" ", "\xa0") for name, text in parts if text)

    def size(count: int | None) -> str | None:
        return None if count is None else units.size(count)

    def part(fraction: float | None) -> str | None:
        return None if fraction is None else share(fraction)

    spills = size(counters.spill_bytes or None)
    lines = [
        ("Traffic", listed(("DRAM", size(counters.dram_bytes)), ("L2", size(counters.l2_bytes)), ("spills", spills))),
        ("Hit rate", listed(("L1", part(counters.l1_hit_rate)), ("L2", part(counters.l2_hit_rate)))),
        ("Busy", listed(*((name, part(getattr(counters, field))) for field, name in UNIT_NAMES.items()))),
        ("Achieved", listed(("occupancy", part(counters.achieved_occupancy)))),
        ("Stalls", stalls(counters)),
    ]
    return [line for line in lines if line[1]]
