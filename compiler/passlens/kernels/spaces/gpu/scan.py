"""The perf configs of a pointwise recurrence on a GPU. They have the fields of any pointwise kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

from passlens.architecture import Architecture
from passlens.kernels.code_size import Tiling
from passlens.kernels.config import power_of_two
from passlens.kernels.description import Kernel, Load, Scan
from passlens.kernels.spaces.gpu.pointwise import PointwiseConfig, PointwiseSpace
from passlens.profile.outcomes import SkipKind, SkipReason

# The loop loads several steps ahead, as far as a thread's registers and the time to build it allow.
_MOST_STEPS, _MOST_LOADED, _MOST_VALUES = 16, 64, 512
_RESIDENT_BLOCKS = 16  # on each multiprocessor; beyond that, a thread takes more elements


def unrolled_steps(kernel: Kernel, core: Scan, config: PointwiseConfig, arch: Architecture) -> int:
    """Returns how many steps are written out in the loop."""
    elements = max(max(config.block, power_of_two(core.width)) // (config.warps * arch.lanes), 1)
    loads = sum(isinstance(value, Load) and core.step in value.index.atoms() for value in kernel.values)
    most = min(_MOST_LOADED // max(loads, 1), _MOST_VALUES // len(kernel.values)) // elements
    return min(1 << max(most.bit_length() - 1, 0), _MOST_STEPS, core.step.extent)


class ScanSpace(PointwiseSpace):
    core: Scan

    def configs(self) -> Iterator[PointwiseConfig]:
        return (PointwiseConfig(self.arch.lanes * elements, 1) for elements in (1, 2, 4))

    def estimate(self, config: PointwiseConfig) -> float:
        return abs(math.log2(config.block * _RESIDENT_BLOCKS * self.arch.units / self.core.element.extent))

    def code_size(self, config: PointwiseConfig) -> int:
        steps = {self.core.step: unrolled_steps(self.kernel, self.core, config, self.arch)}
        return self._code.with_tiling(Tiling(config.warps * self.arch.lanes, {self.core.element: config.block}, steps))

    def why_pruned(self, config: PointwiseConfig) -> SkipReason | None:
        if config.warps > 1:
            return SkipReason(SkipKind.POOR_FIT, "the warps of a scan could have to wait for each other in every step")
        return super().why_pruned(config)
