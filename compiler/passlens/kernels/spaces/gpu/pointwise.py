"""The perf configs of the GPU's pointwise schedule."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from passlens.descriptions.configs import GPU_POINTWISE
from passlens.ir.ops import VECTOR_ELEMENTS
from passlens.kernels.code_size import Tiling
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Elements
from passlens.kernels.spaces.base import Space, why_launch_too_large
from passlens.kernels.spaces.gpu.costs import GpuCosts
from passlens.kernels.spaces.gpu.dependent_launch import GpuConfig, Release, with_pdl
from passlens.kernels.transposes import transposed_sides
from passlens.profile.outcomes import SkipKind, SkipReason

_LONG_TILE = 8192  # elements


class PointwiseConfig(GpuConfig, frozen=True):
    """A pointwise kernel in which a block takes `block` elements.

    They are consecutive in the result. With `rows`, they are a tile of a transpose, so that loads are contiguous too.
    """

    meanings = GPU_POINTWISE

    block: int
    warps: int
    rows: int = 1

    def why_malformed(self) -> str | None:
        if self.rows > self.block:
            return "rows must be at most the block"
        return self._not_a_power_of_two(1, "block", "warps", "rows") or self.why_pdl_malformed()


class PointwiseSpace(Space[Elements, PointwiseConfig, GpuCosts]):
    config_type = PointwiseConfig

    def configs(self) -> Iterator[PointwiseConfig]:
        for block, warps in ((128, 4), (256, 2), (256, 4), (512, 2), (512, 4), (1024, 4), (2048, 4), (2048, 8)):
            yield PointwiseConfig(block, warps)
        if self._transposes:
            for block, warps, rows in ((1024, 4, 32), (2048, 4, 32), (4096, 4, 64), (4096, 8, 64)):
                yield PointwiseConfig(block, warps, rows)
        if self._long_rows:
            yield PointwiseConfig(_LONG_TILE, 8, self._long_rows)

    @functools.cached_property
    def _long_rows(self) -> int | None:
        """The rows of a larger tile for a transpose whose loads are unaligned, and so share sectors between tiles."""
        sides = transposed_sides(self.kernel, self.core)
        if not sides or sides[0].extent % VECTOR_ELEMENTS == 0 or sides[0].extent <= 128:
            return None
        return 256 if sides[0].extent <= 256 else 128

    @functools.cached_property
    def _transposes(self) -> bool:
        return transposed_sides(self.kernel, self.core) is not None

    @property
    def runners_up(self) -> int:
        return 2 if self._transposes else 0

    def why_invalid(self, config: PointwiseConfig) -> SkipReason | None:
        if config.rows > 1 and not self._transposes:
            return SkipReason(SkipKind.DOES_NOT_APPLY, "rows needs a kernel that transposes a tensor")
        return None

    def pdl_configs(self, config: PointwiseConfig) -> list[PointwiseConfig]:
        return with_pdl(config, [Release.AT_THE_START])

    def estimate(self, config: PointwiseConfig) -> float:
        # Aim for several blocks on each multiprocessor, and then for up to one 16-byte vector in each thread.
        # A transpose's tile is larger, so that both its sides are whole cache lines.
        largest = _LONG_TILE if self._long_rows else 4096 if self._transposes else 1024
        wanted = min(max(self.core.element.extent / (4 * self.arch.units), 128), largest)
        scattered = 2 if self._transposes and config.rows == 1 else 0
        return abs(math.log2(config.block / wanted)) + abs(config.warps - 4) / 16 + scattered

    def code_size(self, config: PointwiseConfig) -> int:
        return self._code.with_tiling(Tiling(config.warps * self.arch.lanes, {self.core.element: config.block}))

    def why_pruned(self, config: PointwiseConfig) -> SkipReason | None:
        if why_pruned := self.why_invalid(config):
            return why_pruned
        size = self.core.element.extent
        if config.block >= 2 * max(size, 128):
            return SkipReason(SkipKind.TILE_TOO_LARGE, f"a block of {config.block} is over twice the {size} elements")
        return why_launch_too_large(ceil_div(size, config.block), config.warps * self.arch.lanes, self.arch)
