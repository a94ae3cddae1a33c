"""Lists and ranks the configs of a GEMM on AMD's matrix cores."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import loads_under
from passlens.kernels.spaces.amd import compute_unit as amd
from passlens.kernels.spaces.gpu.gemv import GemvSpace
from passlens.kernels.spaces.gpu.matmul_configs import MatmulConfig
from passlens.kernels.spaces.gpu.sliced_k import SlicedKSpace
from passlens.occupancy import LIMITS
from passlens.profile.outcomes import SkipReason

# Rows, columns and warps. Each warp has at least one whole matrix instruction, so none repeats another's work.
_TILES = (
    *((16, 16, 1), (16, 32, 2), (16, 64, 4), (16, 128, 4), (32, 16, 2), (32, 32, 4), (32, 64, 4), (32, 128, 4)),
    *((64, 16, 4), (64, 32, 4), (64, 64, 4), (64, 128, 4), (128, 32, 4), (128, 64, 4), (128, 64, 8), (128, 128, 4)),
    *((128, 128, 8), (256, 32, 4), (256, 64, 8), (128, 256, 8), (256, 128, 8)),
)  # fmt: skip
_SPLIT_TILES = (16, 64), (32, 32), (64, 32), (64, 64)
_STEP_BYTES = 64, 128, 256, 512  # of a row of either operand
_SMALL_SIDES = 96  # only a tile with at most this many rows and columns together takes the longest step
_LARGE_AREA = 128 * 64  # from here on, max mode also varies the AMD options one at a time
_OTHER_REGISTERS = 24
_GEMV_PRODUCTS, _GEMV_LOADS = 128, 192  # in registers
_ATOMIC_CLOCKS = 0.25  # for each element that split-K adds


class AmdMatmulSpace(SlicedKSpace):
    """The pipelined GEMM configs of CDNA and RDNA.

    Loads pass through registers on their way to LDS, so two stages need only one buffer there. A third stage takes a
    second buffer, which halves the resident blocks, and is left out.
    """

    @functools.cached_property
    def _unit(self) -> amd.ComputeUnit:
        return amd.compute_unit(self.arch)

    @functools.cached_property
    def _bf16_parts(self) -> int:
        return amd.bf16_parts(self.core.operands, self.arch)

    def configs(self) -> Iterator[MatmulConfig]:
        return itertools.chain(self._usual, self._variations)

    @functools.cached_property
    def _usual(self) -> dict[MatmulConfig, None]:
        """Each tile and step, with the AMD options that suit it."""
        depths = [size // self._element_bytes for size in _STEP_BYTES]
        tiles = itertools.product(_TILES, depths)
        plain = [
            MatmulConfig(m, n, k, warps, self._usual_stages)
            for (m, n, warps), k in tiles
            if (m + n) * k * self._element_bytes <= self.arch.shared_bytes and (k < depths[-1] or m + n <= _SMALL_SIDES)
        ]
        if self._unit.is_cdna:  # with a shorter step, Triton would slice this tile's K too thinly for kpack
            plain.append(MatmulConfig(256, 256, depths[1], 8, self._usual_stages))
        for (m, n), split in itertools.product(_SPLIT_TILES, (2, 4, 8, 32)):
            plain.append(MatmulConfig(m, n, depths[2], 4, self._usual_stages, split))
        return dict.fromkeys(map(self._with_options, plain))

    @property
    def _usual_stages(self) -> int:
        """RDNA has registers for few prefetches beside a convolution's masks, and hides latency with other blocks."""
        return 1 if self._is_gathered and not self._unit.is_cdna else 2

    def _with_options(self, config: MatmulConfig) -> MatmulConfig:
        if not self._unit.is_cdna:
            return config
        packs = self._unit.has_kpack and config.k >= amd.least_depth_for_kpack(self.core.operands, self.arch)
        waves = amd.waves_per_eu(config.warps, self._registers(config), self._lds_bytes(config), self.arch)
        # Renumbering a padded graph's blocks would leave the few that are needed to the first dies.
        dies = self._unit.dies(self.arch)
        dies = 1 if self.kernel.limits or self.blocks(config) <= dies else dies
        return replace(config, nonkdim=amd.INSTRUCTION_SIDE, kpack=1 + packs, waves_per_eu=waves, dies=dies)

    @property
    def _variations(self) -> Iterator[MatmulConfig]:
        for config in self._usual:
            if config.split > 1 or config.k * self._element_bytes > _STEP_BYTES[1]:
                continue
            varied = [replace(config, stages=3 - config.stages)]
            if self._unit.is_cdna and config.m * config.n >= _LARGE_AREA and config.k * self._element_bytes > 64:
                varied += [replace(config, nonkdim=32), replace(config, kpack=1), replace(config, dies=1)]
                varied.append(replace(config, waves_per_eu=0))
            yield from (each for each in varied if each != config)

    @property
    def runners_up(self) -> int:
        return max(super().runners_up, 2)

    def leaner_picks(self, ranked: Sequence[MatmulConfig]) -> list[MatmulConfig]:
        return amd.ever_leaner(ranked, self._registers)

    def estimate(self, config: MatmulConfig) -> float:
        time = super().estimate(replace(config, stages=self._usual_stages))
        return amd.rank(time, self._registers(config), is_variation=config not in self._usual)

    def _estimate_for(self, config: MatmulConfig, share: float) -> float:
        """Estimates one compute unit's clocks: its blocks' work, and the waits that they cannot hide for each other."""
        unit, steps, rows = self._unit, self._steps(config), self.core.m.extent
        blocks = self.blocks(config) // ceil_div(rows, config.m) * ceil_div(math.ceil(share * rows), config.m)
        per_unit = ceil_div(blocks, self.arch.units)
        resident = min(self._resident(config), per_unit)
        busy = min(resident * config.warps / amd.SIMDS, 1)

        multiplying = 2 * config.m * config.n * config.k / unit.flops(self.core.operands, self.arch) / busy
        loading = self._stage_bytes(config) / unit.load_bytes
        through_lds = (self._lds_bytes(config) + config.warps * self._fragment_bytes(config)) / unit.lds_bytes
        step = math.hypot(multiplying, loading, through_lds)
        hidden = step * (resident if config.stages > 1 else resident - 1)
        stall = amd.BARRIER + max(amd.LOAD_LATENCY - hidden, 0)
        epilogue = config.m * config.n * (4 + self._operations) / (amd.SIMDS * amd.INSTRUCTION_SIDE) / busy
        if config.split > 1:
            epilogue += config.m * config.n * _ATOMIC_CLOCKS

        time = per_unit * (steps * step + epilogue) + ceil_div(per_unit, resident) * (steps * stall + amd.BLOCK_START)
        return (time + amd.FURTHER_LAUNCH * (config.split > 1)) * self._build_penalty(config)

    def _fragment_bytes(self, config: MatmulConfig) -> float:
        """Returns what one warp reads from LDS in a step, if its part of the tile is as square as it can be."""
        area = config.m * config.n / config.warps
        side = min(2 ** math.floor(math.log2(area) / 2), config.m, config.n)
        return (side + area / side) * config.k * self._lds_element_bytes * self._unit.operand_copies

    def _lds_bytes(self, config: MatmulConfig) -> int:
        return (config.m + config.n) * config.k * self._lds_element_bytes * max(config.stages - 1, 1)

    @functools.cached_property
    def _lds_element_bytes(self) -> int:
        """An operand that is stored in a wider type is converted only when it is read from LDS."""
        return max(self._element_bytes, *(each.loaded_bytes or 0 for each in self._operand_loads))

    def _registers(self, config: MatmulConfig) -> int:
        """Estimates a lane's registers in the main loop. LLVM can keep about half of a step's fragments at a time."""
        threads, (a, b) = config.warps * self.arch.lanes, self._operand_loads
        accumulators = config.m * config.n / threads * (2 if self._bf16_parts else 1)
        a_elements, b_elements = (side * config.k / threads for side in (config.m, config.n))
        loading = amd.loading_registers(a, a_elements) + amd.loading_registers(b, b_elements)
        if self._steps(config) == config.stages == 2 and not self._unit.is_cdna:
            loading *= 2  # no loop is left, and both steps are loaded at once
        if self._is_computed:  # its elements are also held in float32
            loading += a_elements
        masks = a_elements / 2 if self._is_gathered else 0
        copies = 1 + 0.6 * (self._bf16_parts or self._lds_element_bytes > self._element_bytes)  # converted ones
        fragments = self._fragment_bytes(config) / 4 / self.arch.lanes * copies / 2
        return round(accumulators + loading + masks + fragments) + _OTHER_REGISTERS

    @functools.cached_property
    def _is_computed(self) -> bool:
        """Whether the first operand is computed from several loads, as it is behind a folded batch norm."""
        return len(loads_under(self.kernel, [self.core.a])) > 1

    def _resident(self, config: MatmulConfig) -> int:
        blocks = amd.resident_blocks(config.warps, self._registers(config), self._lds_bytes(config), self.arch)
        return max(min(blocks, config.waves_per_eu * amd.SIMDS // config.warps), 1) if config.waves_per_eu else blocks

    def why_invalid(self, config: MatmulConfig) -> SkipReason | None:
        side = min(config.m, config.n & -config.n)  # a width of 192 is two tiles, of 128 and 64
        return super().why_invalid(config) or amd.why_options_invalid(
            config, side, config.k, self.core.operands, self.arch
        )


class AmdGemvSpace(GemvSpace, AmdMatmulSpace):
    """The GEMV configs, and also all configs that use the matrix cores."""

    def leaner_picks(self, ranked: Sequence[MatmulConfig]) -> list[MatmulConfig]:
        return [] if ranked[0].is_gemv else super().leaner_picks([each for each in ranked if not each.is_gemv])

    def may_not_fit(self, config: MatmulConfig) -> bool:
        if not config.is_gemv:
            return super().may_not_fit(config)
        # A lane holds one step's products in float32, and LLVM issues the loads of all steps at once.
        rows, terms = self.core.m.extent, config.k / (config.warps * self.arch.lanes)
        loaded = (rows + config.n / 2) * terms * self._steps(config)
        share = min(LIMITS[self.arch.name].registers * amd.SIMDS / config.warps / 256, 1)  # of a lane's usual registers
        return rows * config.n * terms > _GEMV_PRODUCTS * share or loaded > _GEMV_LOADS * share
