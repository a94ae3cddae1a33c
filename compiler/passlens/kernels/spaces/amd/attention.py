"""Lists and ranks the configs of flash attention on AMD's matrix cores."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from passlens.kernels.attention_masks import with_window_mask_for_tiles
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import loads_under
from passlens.kernels.spaces.amd import compute_unit as amd
from passlens.kernels.spaces.gpu.attention import AttentionConfig, AttentionSpace, head_tile
from passlens.kernels.spaces.gpu.shared_memory import SharedBytes
from passlens.profile.outcomes import SkipReason

# Queries and warps. Triton divides the first matmul among the warps by its rows alone, so a warp with fewer rows than a
# matrix instruction would repeat another's work.
_TILES = (16, 1), (32, 2), (64, 4), (128, 8)
_CDNA_TILES = *_TILES, (128, 4), (256, 8)  # a wavefront of 64 lanes has the registers for 32 queries
# Queries, keys, warps and the slice of a head. Here the warps may also divide the keys, and the width of the values.
_SLICED = (
    *((16, 64, 4, 32), (32, 32, 4, 32), (32, 64, 8, 64)),
    *((64, 32, 8, 16), (64, 32, 8, 32), (64, 32, 8, 64), (64, 64, 8, 32)),
)
_SLICED_FOR_PARTS = (16, 16, 1, 16), (16, 64, 4, 16), (64, 16, 4, 16)  # leaner still, for emulated float32
_SPLITS = 2, 4, 8, 16, 32, 64
_KEYS, _MANY_KEYS = (16, 32, 64), 128
_SCORE_INSTRUCTIONS = 6  # the softmax's work for each score
_STEP_INSTRUCTIONS = 40  # and for each step, besides rescaling the result
_OTHER_REGISTERS, _BIAS_REGISTERS, _ADDRESS_REGISTERS = 28, 1.25, 2
_EMULATED_LOADING, _EMULATED_MASKS = 4, 2  # factors that were fitted to builds of float32 for RDNA
_VECTOR_ELEMENTS = 4
_TRANSPOSED_VALUES = 16  # a lane must load this many values of V to transpose them, or LDS is read two bytes at a time


def _sliced(queries: int, keys: int, warps: int, head: int) -> AttentionConfig:
    return AttentionConfig(queries, keys, warps, 1, head=head)


def _repeats_work(config: AttentionConfig) -> bool:
    return not config.head and config.queries < amd.INSTRUCTION_SIDE * config.warps


class AmdAttentionSpace(AttentionSpace):
    """The attention configs of CDNA and RDNA."""

    most_copied = 128

    @functools.cached_property
    def _unit(self) -> amd.ComputeUnit:
        return amd.compute_unit(self.arch)

    @functools.cached_property
    def _sides(self) -> tuple[int, int]:
        return head_tile(self.core.depth.extent), head_tile(self.core.width.extent)

    @property
    def _is_emulated(self) -> bool:
        return amd.bf16_parts(self.core.operands, self.arch) > 0

    @property
    def _is_emulated_on_rdna(self) -> bool:
        return self._is_emulated and not self._unit.is_cdna

    def configs(self) -> Iterator[AttentionConfig]:
        return itertools.chain(self._usual, self._variations)

    @functools.cached_property
    def _usual(self) -> dict[AttentionConfig, None]:
        """Each tile and pipeline, with the AMD options that suit it."""
        depths = (1,) if self._is_emulated_on_rdna else (1, 2)  # no registers are left to prefetch
        shapes = itertools.product(_CDNA_TILES if self._unit.is_cdna else _TILES, _KEYS, depths)
        plain = [AttentionConfig(queries, keys, warps, stages) for (queries, warps), keys, stages in shapes]
        slicings = (*_SLICED, *(_SLICED_FOR_PARTS if self._is_emulated else ()))
        sliced = [config for shape in slicings if self._suits(config := _sliced(*shape))]
        plain += sliced
        if self._has_few_blocks and not self.core.softmax_qdq:
            queries = min(head_tile(self.core.query.extent), 64)
            for keys, split in itertools.product(_KEYS, _SPLITS):
                plain.append(AttentionConfig(queries, keys, queries // amd.INSTRUCTION_SIDE, 1, split=split))
            plain += (replace(each, split=split) for each in sliced if each.queries == queries for split in _SPLITS)
        return dict.fromkeys(map(self._with_options, plain))

    def _suits(self, sliced: AttentionConfig) -> bool:
        """Returns whether a head has several slices, and each warp gets its own part of both matmuls.

        Triton lets warps share queries only if the depth takes a loop. A lone warp has no barriers, so LLVM would start
        the copies of all slices of a KV cache at once.
        """
        depth, width = self._sides
        shares_queries = sliced.queries < amd.INSTRUCTION_SIDE * sliced.warps
        has_slices = sliced.head < (depth if shares_queries else max(depth, width))
        copies_alone = self._copies and sliced.warps == 1
        return has_slices and sliced.least_side <= width and not copies_alone and not super().why_invalid(sliced)

    def _with_options(self, config: AttentionConfig) -> AttentionConfig:
        waves = amd.waves_per_eu(config.warps, self._registers(config), self._lds_bytes(config), self.arch)
        if not self._unit.is_cdna:
            # RDNA 3 and emulated float32 have no registers to spare, and LLVM spills when it is told to use them all.
            is_full = self._unit.operand_copies > 1 or self._is_emulated
            return replace(config, waves_per_eu=0 if is_full else waves)
        least_depth = amd.least_depth_for_kpack(self.core.operands, self.arch)
        packs = self._unit.has_kpack and min(config.head_slices(self.core)[0], config.keys) >= least_depth
        # Under a causal mask or in a padded graph, the blocks with the most work would all go to the first dies.
        is_uneven = self._has_window or bool(self.kernel.limits)
        dies = 1 if is_uneven or self.core.query.extent <= config.queries else self._unit.dies(self.arch)
        return replace(config, nonkdim=amd.INSTRUCTION_SIDE, kpack=1 + packs, waves_per_eu=waves, dies=dies)

    @functools.cached_property
    def _has_window(self) -> bool:
        return with_window_mask_for_tiles(self.kernel, self.core, _KEYS[0])[1] is not None

    @property
    def _variations(self) -> Iterator[AttentionConfig]:
        for config in self._usual:
            if config.split > 1 and config.warps == 1 and config.keys > _KEYS[0]:
                # More warps repeat the first matmul, but share the loads, which is what a decode step waits for.
                yield self._with_options(replace(config, warps=4))
            if config.queries < 64 or config.keys not in (32, 64) or config.split > 1 or config.head:
                continue
            varied = [replace(config, waves_per_eu=0)]
            if self._unit.is_cdna and config.queries >= 32 * config.warps and self._sides[1] >= 32:
                varied.append(replace(config, nonkdim=32))
            if config.keys == _KEYS[-1]:
                varied.append(replace(config, keys=_MANY_KEYS))
            yield from (each for each in varied if each != config)

    @property
    def runners_up(self) -> int:
        return max(super().runners_up, 2)

    def other_picks(self) -> list[AttentionConfig]:
        repeating = self._sound(filter(_repeats_work, self.configs()))
        return sorted(repeating, key=lambda config: self._estimate_for(config, 1))[:2]

    def leaner_picks(self, ranked: Sequence[AttentionConfig]) -> list[AttentionConfig]:
        return amd.ever_leaner([ranked[0], *itertools.filterfalse(_repeats_work, ranked[1:])], self._registers)

    def estimate(self, config: AttentionConfig) -> float:
        if _repeats_work(config):
            return math.inf
        time = super().estimate(replace(config, keys=min(config.keys, _KEYS[-1])))
        # Slices load the queries again for every tile of keys. That matters little in a decode step.
        is_last_resort = bool(config.head) and self.core.query.extent > amd.INSTRUCTION_SIDE
        cost = amd.rank(time, self._registers(config), is_variation=config not in self._usual)
        return cost + amd.rank(0, self._unit.most_registers) * is_last_resort

    def _estimate_for(self, config: AttentionConfig, share: float) -> float:
        """Estimates one compute unit's clocks: its blocks' work, and the waits that they cannot hide for each other."""
        core, unit, parts = self.core, self._unit, self.kv_splits(config)
        queries, keys = (
            math.ceil(x.extent * (share if self.kernel.limits_of(x) else 1)) for x in (core.query, core.key)
        )
        steps = self._steps(config) if parts > 1 else ceil_div(keys, config.keys)
        per_unit = ceil_div(core.batch.extent * ceil_div(queries, config.queries) * parts, self.arch.units)
        fitting = amd.resident_blocks(config.warps, self._registers(config), self._lds_bytes(config), self.arch)
        resident = min(fitting, per_unit)
        busy = min(resident * config.warps / amd.SIMDS, 1)

        multiplying = 2 * config.queries * config.keys * sum(self._sides) / unit.flops(core.operands, self.arch)
        for_a_lane = config.queries * (config.keys * _SCORE_INSTRUCTIONS + self._sides[1]) / self.arch.lanes
        clocks_of_an_instruction = 4 if unit.is_cdna else 1
        softmax = (for_a_lane + _STEP_INSTRUCTIONS * config.warps) * clocks_of_an_instruction / amd.SIMDS
        loaded = config.keys * sum(self._sides) * core.operands.dtype.size
        depth, width = config.head_slices(core)
        if config.keys * width < _TRANSPOSED_VALUES * config.warps * self.arch.lanes:
            softmax += config.keys * self._sides[1] / self.arch.lanes * config.warps / amd.SIMDS
        through_lds = loaded * (1 + config.warps * unit.operand_copies) / unit.lds_bytes
        if config.head:  # the queries are loaded again, and each matrix instruction reads both its operands from LDS
            loaded += config.queries * self._sides[0] * core.operands.dtype.size
            fragments = 2 * config.queries * config.keys * sum(self._sides) / amd.INSTRUCTION_SIDE
            through_lds = (loaded + fragments * core.operands.dtype.size * unit.operand_copies) / unit.lds_bytes
        step = math.hypot((multiplying + softmax) / busy, loaded / unit.load_bytes, through_lds)
        hidden = step * (resident if config.stages > 1 else resident - 1)
        waits = self._sides[0] // depth + self._sides[1] // width if config.head else 1
        stall = waits * amd.BARRIER * (3 - config.stages) + max(waits * amd.LOAD_LATENCY - hidden, 0)

        if core.softmax_qdq and steps > 1:
            steps *= 2  # it makes two passes over the keys
        time = per_unit * steps * step + ceil_div(per_unit, resident) * (steps * stall + amd.BLOCK_START)
        return time + (amd.FURTHER_LAUNCH + amd.BARRIER * parts / 10 if parts > 1 else 0)

    def shared_bytes(self, config: AttentionConfig) -> SharedBytes:
        """The queries only pass through LDS on their way to registers, so the keys and values reuse their space."""
        if config.head:
            return SharedBytes(0, self._lds_bytes(config))
        usual, queries = super().shared_bytes(config), config.queries * self._sides[0] * self.core.operands.dtype.size
        return SharedBytes(usual.least, max(usual.likely - queries, queries))

    def _lds_bytes(self, config: AttentionConfig) -> int:
        if config.head:
            depth, width = config.head_slices(self.core)
            elements = max((config.queries + config.keys) * depth, (config.queries + width) * config.keys)
            return elements * self.core.operands.dtype.size
        return max(config.keys * sum(self._sides), config.queries * self._sides[0]) * self.core.operands.dtype.size

    @functools.cached_property
    def _mask_registers(self) -> float:
        """The registers that each score takes for its masks and biases."""
        core = self.core
        biases = [each for each in loads_under(self.kernel, [core.score]) if core.key in each.index.atoms()]
        # An element has a load and an address of its own if the rows are not aligned. It always has on RDNA 3, where a
        # lane's scores are not neighbours.
        strides = [stride for each in biases if (stride := dict(each.index.terms).get(core.query))]
        scattered = sum(self._unit.operand_copies > 1 or stride % _VECTOR_ELEMENTS > 0 for stride in strides)
        registers = _BIAS_REGISTERS * len(biases) + _ADDRESS_REGISTERS * scattered + self._has_window
        return registers * (_EMULATED_MASKS if self._is_emulated_on_rdna else 1)

    def _registers(self, config: AttentionConfig) -> int:
        """Estimates a lane's registers in the main loop."""
        if config.head:
            return self._registers_with_slices(config)
        (depth, width), threads = self._sides, config.warps * self.arch.lanes
        # An emulated float32 operand is held as bf16 parts, whose small products briefly have their own accumulators.
        is_emulated = self._is_emulated
        operand_registers = (1.5 if is_emulated else self.core.operands.dtype.size / 4) * self._unit.operand_copies
        rows = config.queries / threads
        held = rows * (width * (1 + is_emulated / 4) + depth * operand_registers)
        scores = rows * config.keys * (1 + operand_registers + self._mask_registers)
        loading = sum(self._loading_registers(config, depth, width))
        if config.stages == 1:  # K and V are not in flight during the softmax
            loading *= 0.75
        # On CDNA, LLVM reads a whole tile from LDS ahead of its matmul.
        read_ahead = max(depth, width) if self._unit.is_cdna else 2 * amd.INSTRUCTION_SIDE
        fragments = read_ahead * max(config.keys, 32) / self.arch.lanes * operand_registers
        return round(held + scores + loading + fragments) + _OTHER_REGISTERS

    def _loading_registers(self, config: AttentionConfig, depth: int, width: int) -> list[float]:
        """Estimates the registers in which a lane loads a tile of K, and one of V."""
        share = config.keys / (config.warps * self.arch.lanes)
        factor = _EMULATED_LOADING if self._is_emulated_on_rdna else 1
        tiles = zip(self._operand_loads, (depth, width), strict=True)
        return [amd.loading_registers(operand, share * side) * factor for operand, side in tiles]

    def _registers_with_slices(self, config: AttentionConfig) -> int:
        (depth, width), threads = config.head_slices(self.core), config.warps * self.arch.lanes
        parts = amd.bf16_parts(self.core.operands, self.arch)
        operand_registers = (parts / 2 or self.core.operands.dtype.size / 4) * self._unit.operand_copies
        held = config.queries * (self._sides[1] + config.keys * (2 + self._mask_registers)) / threads
        loading = max(self._loading_registers(config, depth, width))
        # A warp holds its rows of the weights, and of a slice of Q and K.
        fragments = amd.INSTRUCTION_SIDE * (config.keys + 2 * depth) / self.arch.lanes * operand_registers
        if parts and self._copies and self._steps(config) > 1:  # the addresses of each slice are kept across the loop
            loading *= self._sides[1] // width
        return round(held + loading + fragments) + _OTHER_REGISTERS

    def why_invalid(self, config: AttentionConfig) -> SkipReason | None:
        depth, width = config.head_slices(self.core)
        return super().why_invalid(config) or amd.why_options_invalid(
            config, min(config.queries, config.keys, width), min(depth, config.keys), self.core.operands, self.arch
        )
