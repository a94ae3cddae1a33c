"""The facts about an AMD compute unit by which the spaces rank configs.

Rates come from AMD's specifications, and delays are round guesses. Nothing here was fitted to a measurement.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from passlens.architecture import Architecture
from passlens.ir.ops import Operands
from passlens.kernels.config import ceil_div
from passlens.kernels.spaces.gpu.matrix_config import MatrixConfig
from passlens.kernels.spaces.gpu.shared_memory import OperandLoad
from passlens.occupancy import LIMITS, Usage, occupancy
from passlens.profile.outcomes import SkipKind, SkipReason

ConfigT = TypeVar("ConfigT")

SIMDS = 4
INSTRUCTION_SIDE = 16  # of WMMA, and of the MFMA that AMD recommends
_SAFE_REGISTERS = 208  # by an estimate; a lane has 256 before it needs accumulation registers or spills
_LEANER = 0.88  # a config is worth trying after one that spilt if it has at most this share of its registers
# In clocks.
LOAD_LATENCY, BARRIER, BLOCK_START, FURTHER_LAUNCH = 700, 100, 1500, 6000
_UNPROVEN, _SPILLING = 1.05, 1e12
_BF16_PARTS = {"bf16x3": 2, "bf16x6": 3}
_FLOAT32_FLOPS = 256  # for each clock, on every CDNA


class ComputeUnit(Struct, frozen=True):
    """One compute unit of CDNA, or one work-group processor of RDNA. Rates are for each clock."""

    is_cdna: bool
    half_flops: int
    speed_of_8_bits: int  # relative to half precision
    load_bytes: int  # from L2; half of the peak
    lds_bytes: int
    most_registers: int  # by an estimate; a lane that needs more is sure to spill
    has_kpack: bool = False
    operand_copies: int = 1  # RDNA 3's WMMA needs each operand in both halves of the wavefront
    units_per_die: int = 0  # 0 if the GPU has one L2 cache

    def flops(self, operands: Operands, arch: Architecture) -> float:
        if parts := bf16_parts(operands, arch):
            return self.half_flops / (parts * (parts + 1) / 2)
        if operands is Operands.F32:
            return _FLOAT32_FLOPS
        return self.half_flops * (self.speed_of_8_bits if operands.are_8_bit else 2 / operands.dtype.size)

    def dies(self, arch: Architecture) -> int:
        """Returns how many dies share the blocks of a launch. A partitioned GPU reports fewer compute units."""
        return max(ceil_div(arch.units, self.units_per_die), 1) if self.units_per_die else 1


_CDNA = ComputeUnit(True, 1024, 1, 32, 128, 440, has_kpack=True)
_RDNA = ComputeUnit(False, 1024, 1, 48, 256, 240)
_UNITS = {
    "gfx90a": _CDNA,
    "gfx942": replace(_CDNA, half_flops=2048, speed_of_8_bits=2, units_per_die=38),
    "gfx950": replace(_CDNA, half_flops=4096, speed_of_8_bits=2, lds_bytes=256, has_kpack=False, units_per_die=32),
    "gfx1100": replace(_RDNA, operand_copies=2),
    "gfx1201": replace(_RDNA, half_flops=2048, speed_of_8_bits=2),
}


def compute_unit(arch: Architecture) -> ComputeUnit:
    return _UNITS[arch.kin or arch.name]


def bf16_parts(operands: Operands, arch: Architecture) -> int:
    """Returns how many bf16 parts a float32 operand is cut into, or 0 if the matrix cores take it whole."""
    precisions = {Operands.F32: arch.float32_matmuls, Operands.TF32: arch.tf32_matmuls}
    return _BF16_PARTS.get(precisions.get(operands, ""), 0)


def softmax_weight_scale(operands: Operands, arch: Architecture) -> float | None:
    """Returns a power of two by which attention should multiply its weights as it rounds them, or None.

    RDNA rounds a product straight into its half of a register. A plain conversion needs one more instruction to pack.
    """
    return 4.0 if operands is Operands.F16 and not arch.is_nvidia and not compute_unit(arch).is_cdna else None


def rank(clocks: float, registers: int, is_variation: bool = False) -> float:
    """Returns a config's cost. A variation has to win by measurement, and configs that may spill come last."""
    return clocks * (_UNPROVEN if is_variation else 1) + _SPILLING * max(registers - _SAFE_REGISTERS, 0)


def ever_leaner(ranked: Sequence[ConfigT], registers: Callable[[ConfigT], int]) -> list[ConfigT]:
    """Returns the best config that needs clearly fewer registers than the first, then the same for that, and so on."""
    found = [ranked[0]]
    for config in ranked[1:]:
        if registers(config) <= _LEANER * registers(found[-1]):
            found.append(config)
    return found[1:]


def loading_registers(operand: OperandLoad, elements: float) -> float:
    """Estimates the registers in which a lane loads this many elements, with their addresses."""
    if operand.loaded_bytes is None:  # each may have a load of its own
        return 2 * elements
    return elements * operand.loaded_bytes * (1 / 4 + 1 / 16)


def resident_blocks(warps: int, registers: int, lds_bytes: int, arch: Architecture) -> int:
    resident = occupancy(Usage(warps, registers, lds_bytes), arch)
    return resident.blocks if resident else 1


def waves_per_eu(warps: int, registers: int, lds_bytes: int, arch: Architecture) -> int:
    """Returns the wavefronts on each SIMD that a kernel with these needs should be compiled for.

    This tells LLVM how many registers it may use. From 2 on, it also keeps CDNA's accumulators in ordinary registers,
    where they need no copying.
    """
    limits = LIMITS[arch.name]
    with_all_registers = limits.registers // (ceil_div(256, limits.register_step) * limits.register_step)
    fitting = resident_blocks(warps, registers * 5 // 4 + 24, lds_bytes, arch) * warps // SIMDS
    return max(min(fitting, limits.registers // 128), with_all_registers) if registers <= _SAFE_REGISTERS else 0


def least_depth_for_kpack(operands: Operands, arch: Architecture) -> int:
    """Returns the K of two MFMA instructions, which `kpack=2` loads together."""
    return 32 if bf16_parts(operands, arch) else 64 // operands.dtype.size


def why_options_invalid(
    config: MatrixConfig, side: int, depth: int, operands: Operands, arch: Architecture
) -> SkipReason | None:
    """Checks a config's AMD fields, given the shortest side and the shortest depth of its matmuls' tiles."""
    unit, most_waves, reason = compute_unit(arch), LIMITS[arch.name].warps // SIMDS, None
    if config.nonkdim and not unit.is_cdna:
        reason = f"nonkdim chooses an MFMA instruction, and {arch.name} has none"
    elif config.nonkdim > side:
        reason = f"nonkdim={config.nonkdim} needs a tile of at least that many rows and columns"
    elif config.kpack > 1 and not unit.has_kpack:
        reason = f"Triton has no kpack for {arch.name}"
    elif config.kpack > 1 and depth < (least := least_depth_for_kpack(operands, arch)):
        reason = f"kpack=2 needs a step of at least {least} terms"
    elif config.waves_per_eu > most_waves:
        reason = f"a SIMD of {arch.name} holds at most {most_waves} wavefronts"
    return SkipReason(SkipKind.DOES_NOT_APPLY, reason) if reason else None
