"""Works out how many blocks of a kernel are resident on a multiprocessor, from the vendors' published limits.

NVIDIA's limits are those of the CUDA toolkit's occupancy calculator. AMD's are those of ROCm's table of GPU
specifications and of LLVM's AMDGPU back end. On RDNA, the multiprocessor is the work-group processor.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from passlens.architecture import KIB, Architecture
from passlens.profile.machine_code import Occupancy, OccupancyLimit, Waves

_PARTITIONS = 4  # every multiprocessor has four schedulers (AMD: SIMDs), each with its own registers


class Limits(Struct, frozen=True):
    """The resources of one multiprocessor, and the steps in which they are allocated."""

    warps: int
    blocks: int
    registers: int  # in each lane of one partition
    register_step: int
    shared_bytes: int
    shared_step: int
    reserved_shared_bytes: int = 0  # what the driver takes beside each block's own
    scalar_registers: int = 0  # in one partition; 0 if they never run out


def _nvidia(warps: int, blocks: int, shared_kib: int) -> Limits:
    return Limits(warps, blocks, 512, 8, shared_kib * KIB, 128, reserved_shared_bytes=KIB)


_CDNA = Limits(32, 16, 512, 8, 64 * KIB, 512, scalar_registers=800)
_RDNA = Limits(64, 32, 1536, 24, 128 * KIB, 1024)
LIMITS = {
    "sm_80": _nvidia(64, 32, 164),
    "sm_86": _nvidia(48, 16, 100),
    "sm_87": _nvidia(48, 16, 164),
    "sm_89": _nvidia(48, 24, 100),
    "sm_90": _nvidia(64, 32, 228),
    **dict.fromkeys(["sm_100", "sm_103"], _nvidia(64, 32, 228)),
    **dict.fromkeys(["sm_120", "sm_121"], _nvidia(48, 24, 100)),
    "gfx908": replace(_CDNA, warps=40, registers=256, register_step=4),
    **dict.fromkeys(["gfx90a", "gfx942"], _CDNA),
    "gfx950": replace(_CDNA, shared_bytes=160 * KIB, shared_step=1280),
    **dict.fromkeys(["gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"], _RDNA),
    **dict.fromkeys(
        ["gfx1102", "gfx1103", "gfx1150", "gfx1152", "gfx1153"], replace(_RDNA, registers=1024, register_step=16)
    ),
}


class Usage(Struct, frozen=True):
    """The resources that one block takes."""

    warps: int
    registers: int  # for each thread
    shared_bytes: int
    scalar_registers: int = 0  # for each warp
    tensor_memory_columns: int = 0
    reserved_registers: int = 0  # LLVM enforces `waves_per_eu` by reserving more registers than a thread uses


def occupancy(usage: Usage, arch: Architecture) -> Occupancy | None:
    """Returns a kernel's occupancy, or None if the GPU's limits are unknown or not even one block fits."""
    if (limits := LIMITS.get(arch.name)) is None:
        return None
    # Of two limits that are reached together, the earlier is named.
    blocks = {OccupancyLimit.WARPS: limits.warps // usage.warps}
    if shared := _rounded_up(usage.shared_bytes + limits.reserved_shared_bytes, limits.shared_step):
        blocks[OccupancyLimit.SHARED_MEMORY] = limits.shared_bytes // shared
    counts = {OccupancyLimit.REGISTERS: usage.registers, OccupancyLimit.WAVES_PER_EU: usage.reserved_registers}
    for limit, count in counts.items():
        if count:
            blocks[limit] = limits.registers // _rounded_up(count, limits.register_step) * _PARTITIONS // usage.warps
    if limits.scalar_registers and usage.scalar_registers:
        warps = limits.scalar_registers // usage.scalar_registers * _PARTITIONS
        blocks[OccupancyLimit.SCALAR_REGISTERS] = warps // usage.warps
    if usage.tensor_memory_columns:
        blocks[OccupancyLimit.TENSOR_MEMORY] = arch.tensor_memory_columns // usage.tensor_memory_columns
    if arch.is_nvidia or usage.warps > 1:  # AMD's limit is on barriers, and a block of one wavefront takes none
        blocks[OccupancyLimit.BLOCKS] = limits.blocks
    limit = min(blocks, key=blocks.__getitem__)
    return Occupancy(blocks[limit] * usage.warps, limits.warps, limit, blocks[limit]) if blocks[limit] else None


def waves(blocks: int, resident: Occupancy, arch: Architecture) -> Waves:
    """Returns how a launch of this many blocks fills the GPU."""
    wave = resident.blocks * arch.units
    full, last = divmod(blocks - 1, wave)
    return Waves(full + 1, (last + 1) / wave, arch.units)


def _rounded_up(size: int, step: int) -> int:
    return size + -size % step
