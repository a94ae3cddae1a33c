"""The perf configs of the GPU's reduce schedule, with their heuristic."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

from passlens.descriptions.configs import GPU_REDUCE
from passlens.kernels.code_size import CodeSize, Tiling
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Kernel, Load, Reduction
from passlens.kernels.spaces.base import Space, why_launch_too_large
from passlens.kernels.spaces.gpu.costs import GpuCosts
from passlens.kernels.spaces.gpu.dependent_launch import GpuConfig, Release, with_pdl
from passlens.profile.outcomes import SkipKind, SkipReason

_SHORT_SUM = 64
_UNROLLED_WHOLE, _UNROLLED_AT_ONCE = 64, 8  # loop steps, where each thread reduces whole rows
# The time of Triton's layout passes grows with the square of a block's loads. Where a step has few loads, the limit on
# code size is enough to bound that.
_MANY_LOADS_IN_A_STEP, _MAX_UNROLLED_LOADS = 8, 128
_SPARSE_ROWS = 32  # per multiprocessor; with so few, one thread for each row would leave most of the GPU idle


class ReduceConfig(GpuConfig, frozen=True):
    """A reduction in which a block takes a tile of `rows` by `columns`.

    With `columns` 0, a whole row stays in registers. With 1, each thread reduces whole rows. With a `strip`, a row of
    the tile stands for up to that many neighbouring windows, which share their loads.
    """

    meanings = GPU_REDUCE

    rows: int
    warps: int
    columns: int = 0
    strip: int = 0

    def why_malformed(self) -> str | None:
        sizes = self._not_a_power_of_two(1, "rows", "warps", *(["columns"] if self.columns else []))
        return sizes or self.why_pdl_malformed()

    def width(self, extent: int) -> int:
        """Returns the number of columns in the tile, for rows of this length."""
        return min(self.columns or power_of_two(extent), power_of_two(extent))

    def unrolled_steps(self, extent: int) -> int:
        """Returns how many steps along a row are unrolled, so that their loads are in flight together."""
        if self.width(extent) > 1:
            return 1
        return extent if extent <= _UNROLLED_WHOLE else _UNROLLED_AT_ONCE

    def windows(self, kernel: Kernel) -> int:
        """Returns the windows in each of a line's equal strips, or 0 if the kernel cannot use strips."""
        core = kernel.core
        if not (self.strip and isinstance(core, Reduction) and core.overlapping):
            return 0
        # The last strip overlaps the one before it, so every result must be safe to write twice.
        if kernel.accumulates or any(map(core.is_per_element, kernel.stores)):
            return 0
        return ceil_div(core.overlapping.length, ceil_div(core.overlapping.length, self.strip))


class ReduceSpace(Space[Reduction, ReduceConfig, GpuCosts]):
    config_type = ReduceConfig
    _MAX_PER_THREAD = 64
    _MAX_SERIAL_STEPS = 512
    _MAX_STRIP_TERMS = 128

    def configs(self) -> Iterator[ReduceConfig]:
        for rows, warps in ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (4, 4), (8, 4), (16, 4), (64, 4), (256, 4)):
            yield ReduceConfig(rows, warps)
        for rows, warps, columns in ((1, 8, 2048), (1, 16, 8192), (4, 4, 512), (16, 8, 256), (64, 8, 64)):
            yield ReduceConfig(rows, warps, columns)
        for rows, warps in ((4, 4), (8, 4), (8, 8)):
            yield ReduceConfig(rows, warps, 256)
        if self._across:
            for rows, warps, columns in ((8, 8, 1024), (8, 16, 2048), (16, 8, 512), (16, 16, 1024), (32, 8, 256)):
                yield ReduceConfig(rows, warps, columns)
        for rows in (128, 512, 1024):
            yield ReduceConfig(rows, 4, 1)
        if self.core.overlapping:
            for strip, rows in itertools.product((2, 4, 8), (128, 256, 512, 1024)):
                yield ReduceConfig(rows, 4, 1, strip)

    @property
    def size_class(self) -> str:
        return "across" if self._across else "along"

    @functools.cached_property
    def _across(self) -> bool:
        """Returns whether neighbours in memory belong to different rows, as in channels-last pooling."""
        load = self.kernel.main_load
        return load is not None and abs(load.index.stride(self.core.row)) == 1

    def pdl_configs(self, config: ReduceConfig) -> list[ReduceConfig]:
        return with_pdl(config, [Release.AT_THE_START])

    def estimate(self, config: ReduceConfig) -> float:
        rows, columns = self.core.row.extent, self.core.column.extent
        width, threads = config.width(columns), config.warps * self.arch.lanes
        per_thread = config.rows * width / threads
        unit = self.costs.multiprocessor
        resident = self.arch.units * min(unit.threads // threads, unit.blocks)
        waves = max(ceil_div(rows, config.rows) / resident, 1)
        if config.windows(self.kernel):
            # Strips rank before all other configs. On an H100, long strips with two channels for each thread were the
            # fastest or close to it.
            return (abs(math.log2(per_thread / 2)) + abs(math.log2(config.strip / 8))) / 16
        if width == 1:
            # Neighbouring threads read neighbouring rows, and the steps of a thread overlap.
            return waves * columns * (0.1 + per_thread / 32) * (1 if self._across else 8) + waves * 1024 / config.rows
        if self._across and (columns > _SHORT_SUM or rows <= _SPARSE_ROWS * self.arch.units):
            # A memory sector holds 16 half-precision rows, and a multiprocessor reads every sector that its blocks
            # touch.
            per_unit = ceil_div(ceil_div(rows, config.rows), self.arch.units)
            sectors = per_unit * width * max(config.rows / 16, 1)
            return ceil_div(columns, width) * (4 * waves + per_thread / 8 + sectors / 128) + math.log2(config.warps)
        contiguous = min(config.rows if self._across else width, 32)
        step = (4 + per_thread * math.sqrt(32 / contiguous) / 2) * (4 if self._across else 1)
        return waves * (ceil_div(columns, width) * step + math.log2(config.warps))

    def effect(self, config: ReduceConfig) -> object:
        return config.rows, config.warps, config.width(self.core.column.extent), config.windows(self.kernel)

    def code_size(self, config: ReduceConfig) -> int:
        row, column, overlapping = self.core.row, self.core.column, self.core.overlapping
        width, windows = config.width(column.extent), config.windows(self.kernel)
        unrolled = (
            {row: windows, column: overlapping.taps}
            if overlapping and windows
            else {column: config.unrolled_steps(column.extent)}
        )
        code = self._code if width >= column.extent else self._code_in_loops
        return code.with_tiling(Tiling(config.warps * self.arch.lanes, {row: config.rows, column: width}, unrolled))

    @functools.cached_property
    def _code_in_loops(self) -> CodeSize:
        return CodeSize.in_loops(self.kernel)

    def why_pruned(self, config: ReduceConfig) -> SkipReason | None:
        rows, columns = self.core.row.extent, self.core.column.extent
        width = config.width(columns)
        per_thread = config.rows * width // (config.warps * self.arch.lanes)
        if config.strip and (why_pruned := self._why_strips_pruned(config)):
            return why_pruned
        if why_pruned := why_launch_too_large(ceil_div(rows, config.rows), config.warps * self.arch.lanes, self.arch):
            return why_pruned
        if config.rows >= 2 * rows:
            return SkipReason(
                SkipKind.TILE_TOO_LARGE, f"a tile of {config.rows} rows is at least twice the problem's {rows}"
            )
        if per_thread > self._MAX_PER_THREAD:
            return SkipReason(
                SkipKind.REGISTERS,
                f"each thread would hold {per_thread} elements; its registers hold about {self._MAX_PER_THREAD}",
            )
        if width == 1 and columns > self._MAX_SERIAL_STEPS:
            return SkipReason(
                SkipKind.LITTLE_PARALLELISM, f"each thread would sum {columns} elements one after another"
            )
        loads = self._loads_in_a_step * config.unrolled_steps(columns)
        if width == 1 and self._loads_in_a_step >= _MANY_LOADS_IN_A_STEP and loads > _MAX_UNROLLED_LOADS:
            reason = f"each thread would unroll {loads} loads; the limit is {_MAX_UNROLLED_LOADS}"
            return SkipReason(SkipKind.TOO_MUCH_CODE, reason)
        return None

    @functools.cached_property
    def _loads_in_a_step(self) -> int:
        return sum(isinstance(x, Load) and self.core.column in x.index.atoms() for x in self.kernel.values)

    def _why_strips_pruned(self, config: ReduceConfig) -> SkipReason | None:
        if not (windows := config.windows(self.kernel)) or not self.core.overlapping:
            return SkipReason(
                SkipKind.DOES_NOT_APPLY, "strips need overlapping windows, as in pooling or a depthwise convolution"
            )
        if (terms := windows * self.core.overlapping.taps) > self._MAX_STRIP_TERMS:
            return SkipReason(
                SkipKind.REGISTERS, f"a strip would unroll {terms} terms; the limit is {self._MAX_STRIP_TERMS}"
            )
        return None
