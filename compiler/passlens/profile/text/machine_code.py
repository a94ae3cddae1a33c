"""Puts a candidate's occupancy, waves and main loop into words."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.profile.record import InstructionKind, MainLoop, Occupancy, OccupancyLimit, Waves
from passlens.profile.text import units

_LIMITS = {OccupancyLimit.WARPS: "the number of warps", OccupancyLimit.BLOCKS: "the number of blocks"}


def occupancy(resident: Occupancy) -> str:
    """Returns a text such as "25%: 16 of 64 warps in 2 blocks, limited by registers"."""
    blocks = units.counted(resident.blocks, "block")
    text = f"{resident.share:.0%}: {resident.warps} of {resident.max_warps} warps in {blocks}"
    return text if resident.share >= 1 else f"{text}, limited by {_LIMITS.get(resident.limit, resident.limit)}"


def limit(resident: Occupancy) -> str | None:
    """Names what limits an occupancy, unless it is full."""
    return None if resident.share >= 1 else resident.limit.value


def fullness(share: float) -> str:
    """Formats how full a wave is. One that has any block is never 0%, nor one that lacks any 100%."""
    return "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def waves(launch: Waves) -> str:
    """Returns a text such as "3 on 132 multiprocessors; the last is 12% full"."""
    which, where = "it" if launch.count == 1 else "the last", units.counted(launch.units, "multiprocessor")
    return f"{launch.count:,} on {where}; {which} is {fullness(launch.last)} full"


def instruction_mix(loop: MainLoop) -> str:
    """Returns a text such as "120 instructions: 64 arithmetic, 32 matrix, 24 shared load"."""
    kinds = sorted(loop.mix, key=lambda kind: (kind is InstructionKind.OTHER, -loop.mix[kind]))
    counts = ", ".join(f"{loop.mix[kind]:,}\xa0{kind}" for kind in kinds)
    return f"{units.counted(loop.instructions, 'instruction')}: {counts}"


def load_widths(loads: Mapping[int, int]) -> str:
    """Lists how many loads there are of each width."""
    return ", ".join(f"{count:,}\xa0×\xa0{size}\xa0B" for size, count in loads.items())


def global_loads(loop: MainLoop) -> str:
    """Lists the widths of a loop's loads from global memory, and its TMA copies."""
    copies = loop.mix.get(InstructionKind.TMA)
    return ", ".join(filter(None, [load_widths(loop.global_loads), f"{copies:,}\xa0×\xa0TMA" if copies else ""]))


def loop_spills(loop: MainLoop) -> str:
    """Says how many spill stores and reloads a main loop has."""
    where = "inside the main loop" if loop.is_loop else "in the kernel"
    return f"{loop.spills:,} stores and reloads {where}" if loop.spills else f"none {where}"
