"""The perf configs of the GPU's merge sort."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from passlens.descriptions.configs import GPU_SORT
from passlens.kernels.config import PerfConfig
from passlens.kernels.description import Sorting
from passlens.kernels.spaces.base import Space
from passlens.kernels.spaces.gpu.costs import GpuCosts

FIRST_RUN = 32  # the length of the first sorted runs, which are made by comparing all pairs


class SortConfig(PerfConfig, frozen=True):
    meanings = GPU_SORT

    block: int
    ways: int  # runs that one launch merges into one

    def why_malformed(self) -> str | None:
        return self._not_a_power_of_two(2, "block", "ways")


class SortSpace(Space[Sorting, SortConfig, GpuCosts]):
    config_type = SortConfig

    def configs(self) -> Iterator[SortConfig]:
        return itertools.starmap(SortConfig, itertools.product((128, 512), (2, 4, 8)))

    def estimate(self, config: SortConfig) -> float:
        wanted = min(max(self.core.row.extent * self.core.column.extent / (4 * self.arch.units), 128), 512)
        return abs(math.log2(config.block / wanted)) + abs(math.log2(config.ways / 4))

    def effect(self, config: SortConfig) -> object:
        return config if self.core.column.extent > FIRST_RUN else None
