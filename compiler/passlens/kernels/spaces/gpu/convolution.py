"""Lists, ranks and prunes the configs with which TMA loads a convolution's image, in its im2col mode."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from passlens.ir.ops import SKINNY_GEMM_ROWS
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Apply
from passlens.kernels.im2col import Im2colOperands, im2col_operands
from passlens.kernels.spaces.gpu.matmul import MatmulSpace
from passlens.kernels.spaces.gpu.matmul_configs import IM2COL_CONFIGS, MatmulConfig, Schedule, for_8_bit_operands
from passlens.kernels.spaces.gpu.tiles import MIN_TILE, Tma
from passlens.profile.outcomes import SkipKind, SkipReason

_LINE, _HALF_LINE = 128, 64  # bytes
_SHORT_SUM = 1536  # with few results and a longer K, split-K is faster
_OTHER_TILES = 3  # how many balanced mode tries besides the pick
# Peeling pays for a 1x1 convolution with this long a K, so few waves, and so small a share of its rows left over.
_LONG_SUM, _FEW_WAVES, _FEW_ROWS = 512, 2, 0.05
_SINGLE_STEP = MatmulConfig(64, 32, 256, 4, 3)
_PEELED = MatmulConfig(128, 128, 64, 8, 3, tma=Tma.ALL, peel=1)


class ConvolutionSpace(MatmulSpace):
    """The pipelined GEMM configs, and also the im2col ones for a convolution whose image is no plain matrix."""

    @functools.cached_property
    def _im2col(self) -> Im2colOperands | None:
        return im2col_operands(self.kernel, self.core) if self.arch.has_im2col else None

    @functools.cached_property
    def _suits_im2col(self) -> bool:
        """Returns whether a step can take whole lines, or half lines, of a pixel. TMA is slow to fill a part of one."""
        if not self._im2col or self._tma_operand_count == 2:
            return False
        return self._im2col.channels * self._element_bytes % _HALF_LINE == 0

    @functools.cached_property
    def _prefers_im2col(self) -> bool:
        needs_a_split = super().size_class == "small" and self.core.k.extent > _SHORT_SUM
        is_skinny = self.core.m.extent <= SKINNY_GEMM_ROWS
        return self._suits_im2col and self.core.operands.dtype.is_half and not (needs_a_split or is_skinny)

    @functools.cached_property
    def _single_step(self) -> MatmulConfig | None:
        """The config that takes all of K at once, for a few filters whose taps would straddle the steps of a loop.

        A loop must then work out the tap of each vector at every step, which takes longer than the loads.
        """
        core, operands = self.core, self._im2col
        if not operands or operands.taps == 1 or operands.channels % MIN_TILE == 0 or not core.operands.dtype.is_half:
            return None
        fits = _SINGLE_STEP.k // 2 < core.k.extent <= _SINGLE_STEP.k and MIN_TILE < core.n.extent <= _SINGLE_STEP.n
        return _SINGLE_STEP if fits and super().size_class != "small" else None

    def configs(self) -> Iterator[MatmulConfig]:
        yield from super().configs()
        if self._suits_im2col:
            configs = for_8_bit_operands(IM2COL_CONFIGS) if self.core.operands.are_8_bit else IM2COL_CONFIGS
            takes_teams = self._suits_warp_specialisation(im2col=1)
            yield from (each for each in configs if not each.why_malformed() and (takes_teams or not each.teams))

    @property
    def size_class(self) -> str:
        return "im2col" if self._prefers_im2col else super().size_class

    def other_picks(self) -> list[MatmulConfig]:
        if self._single_step:
            return self.best_where(lambda x: x != self._single_step)
        if not self._suits_im2col:
            return super().other_picks() + self._peeled_pick()
        if not self._prefers_im2col:
            return self.best_where(lambda x: x.im2col)
        tiles = self.best_of_each(lambda x: x.tiling if x.im2col else None, 1 + _OTHER_TILES)
        return tiles + self.best_where(lambda x: not x.im2col)

    @functools.cached_property
    def _has_prologue(self) -> bool:
        """Returns whether a convolution of many pixels computes its first operand, as after a batch norm."""
        core = self.core
        is_computed = core.convolution is not None and isinstance(self.kernel.values[core.a], Apply)
        return is_computed and core.operands.dtype.is_half and super().size_class != "small"

    def _peeled_pick(self) -> list[MatmulConfig]:
        """Returns a config that peels off the few pixels by which a 1x1 convolution spills into another wave."""
        core = self.core
        if not (
            core.convolution and self.arch.has_im2col and core.operands.dtype.is_half and core.k.extent >= _LONG_SUM
        ):
            return []
        waves = self.blocks(_PEELED) // (self._resident(_PEELED) * self.arch.units)
        pays = waves <= _FEW_WAVES and 0 < self.peeled_rows(_PEELED) <= _FEW_ROWS * core.m.extent
        return [_PEELED] if pays and self._all_by_tma(_PEELED) else []

    def precedence(self, config: MatmulConfig) -> int:
        if config.im2col:
            return Schedule.PREFERRED_CONVOLUTION if self._prefers_im2col else Schedule.IM2COL
        return Schedule.PREFERRED_CONVOLUTION if config == self._single_step else Schedule.PIPELINED

    def estimate(self, config: MatmulConfig) -> float:
        if self._has_prologue:
            costs = self.costs.matmul
            penalty = 1 + costs.prologue_columns / config.n
            return super().estimate(config) * penalty * (costs.prologue_groups_penalty if config.warps > 4 else 1)
        if not (config.im2col and self._im2col):
            return super().estimate(config)
        return self._over_lengths([self.core.m], functools.partial(self._im2col_time, config, self._im2col))

    def expected_gain(self, config: MatmulConfig, pick: MatmulConfig) -> float:
        if config.im2col and pick.im2col:  # these costs err less
            return super().expected_gain(config, pick) / 2
        return super().expected_gain(config, pick)

    def _im2col_time(self, config: MatmulConfig, operands: Im2colOperands, share: float) -> float:
        """Estimates the time of the full waves of blocks and the last one. `share` is the part of the rows computed."""
        costs, rows = self.costs.im2col, self.core.m.extent
        peeled, stays = self.peeled_rows(config) / rows, bool(config.persist or config.teams)
        kept_rows = math.ceil(share * rows) - self.peeled_rows(config)
        blocks = self.blocks(config) // ceil_div(rows, config.m) * ceil_div(max(kept_rows, 1), config.m)
        resident = self._resident(config)
        full_waves, rest = divmod(blocks / self.arch.units, resident)

        steps = self._steps(config) * (1 if stays else 1 - costs.skipped_weight * operands.skipped_share(config.m))
        weight = 1 + costs.operation_weight * self._operations + costs.operand_weight * self._tile_operands
        epilogue = config.m * config.n * weight
        start = costs.block_start + costs.stage_start * min(config.stages, self._steps(config))

        def wave(mean_blocks: float) -> float:
            alone = 0 if config.takes_turns else epilogue * costs.warp_element / config.all_warps
            shared = math.ceil(mean_blocks) * epilogue * costs.element
            return steps * self._wave_step(config, mean_blocks) + shared + alone + (costs.next_tile if stays else start)

        time = (full_waves * wave(resident) + (wave(rest) if rest else 0)) * (1 + costs.peeled_penalty * peeled)
        if stays:
            time += start + (costs.specialised_start if config.teams else 0)
        if peeled:
            time += costs.peeled_launch + costs.peeled_term * self.core.k.extent
        return time

    def _wave_step(self, config: MatmulConfig, mean_blocks: float) -> float:
        """Estimates one step of all blocks on a multiprocessor. It is a soft maximum of what may limit them."""
        costs, blocks, depth = self.costs.im2col, math.ceil(mean_blocks), config.k * self._element_bytes
        copying = (config.m + config.n) * (costs.half_line if depth < _LINE else costs.line * depth / _LINE)
        multiplying = 2 * config.m * config.n * config.k / costs.flop_rate
        if config.n % 3 == 0:
            multiplying *= costs.two_dots_penalty
        multiplying += config.m * depth * costs.shared_byte
        if config.warps > 4:
            multiplying *= costs.two_groups_penalty
        in_cache = mean_blocks * self._stage_bytes(config) * costs.cache_byte
        issuing = costs.specialised_issue if config.teams else costs.issue
        issuing += costs.load_latency / max(config.stages - 1, 0.5) ** 2
        return math.cbrt(sum(time**3 for time in (blocks * copying, blocks * multiplying, in_cache, issuing)))

    def why_invalid(self, config: MatmulConfig) -> SkipReason | None:
        if config.im2col and not self._im2col:
            reason = (
                "im2col needs an sm_90 GPU, and a convolution of a channels-last image that TMA can copy: one that is "
                "stored in 16 or 8 bits, with pixels of a multiple of 16 bytes, read at strides of up to 8"
            )
            return SkipReason(SkipKind.DOES_NOT_APPLY, reason)
        return super().why_invalid(config)

    def why_pruned(self, config: MatmulConfig) -> SkipReason | None:
        if config.im2col and self._im2col:
            channels = self._im2col.channels
            if channels % config.k:
                return SkipReason(SkipKind.POOR_FIT, f"steps of {config.k} do not divide the {channels} channels")
            if config.k * self._element_bytes < _LINE and channels * self._element_bytes % _LINE == 0:
                return SkipReason(SkipKind.POOR_FIT, f"steps of {config.k} channels would use half of each cache line")
        return super().why_pruned(config)

    def _steps(self, config: MatmulConfig) -> int:
        return self._im2col.steps(config.k) if config.im2col and self._im2col else super()._steps(config)

    def _operands_by_tma(self, config: MatmulConfig) -> int:
        return 2 if config.im2col else super()._operands_by_tma(config)
