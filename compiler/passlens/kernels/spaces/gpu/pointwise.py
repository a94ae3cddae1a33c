"""The perf configs of the GPU's pointwise schedule."""

from __future__ import annotations

import math
from collections.abc import Iterator

from passlens.descriptions.configs import GPU_POINTWISE
from passlens.kernels.code_size import Tiling
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Elements
from passlens.kernels.spaces.base import Space, why_launch_too_large
from passlens.kernels.spaces.gpu.costs import GpuCosts
from passlens.kernels.spaces.gpu.dependent_launch import GpuConfig, Release, with_pdl
from passlens.profile.outcomes import SkipKind, SkipReason


class PointwiseConfig(GpuConfig, frozen=True):
    meanings = GPU_POINTWISE

    block: int
    warps: int

    def why_malformed(self) -> str | None:
        return self._not_a_power_of_two(1, "block", "warps") or self.why_pdl_malformed()


class PointwiseSpace(Space[Elements, PointwiseConfig, GpuCosts]):
    config_type = PointwiseConfig

    def configs(self) -> Iterator[PointwiseConfig]:
        for block, warps in ((128, 4), (256, 2), (256, 4), (512, 2), (512, 4), (1024, 4), (2048, 4), (2048, 8)):
            yield PointwiseConfig(block, warps)

    def pdl_configs(self, config: PointwiseConfig) -> list[PointwiseConfig]:
        return with_pdl(config, [Release.AT_THE_START])

    def estimate(self, config: PointwiseConfig) -> float:
        # Aim for several blocks on each multiprocessor, and then for up to one 16-byte vector in each thread.
        wanted = min(max(self.core.element.extent / (4 * self.arch.units), 128), 1024)
        return abs(math.log2(config.block / wanted)) + abs(config.warps - 4) / 16

    def code_size(self, config: PointwiseConfig) -> int:
        return self._code.with_tiling(Tiling(config.warps * self.arch.lanes, {self.core.element: config.block}))

    def why_pruned(self, config: PointwiseConfig) -> SkipReason | None:
        size = self.core.element.extent
        if config.block >= 2 * max(size, 128):
            return SkipReason(SkipKind.TILE_TOO_LARGE, f"a block of {config.block} is over twice the {size} elements")
        return why_launch_too_large(ceil_div(size, config.block), config.warps * self.arch.lanes, self.arch)
