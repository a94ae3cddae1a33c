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

_SHORT_SUM, _SMALL_WINDOW = 64, 9
_BLOCK_START = 0.8  # an H100 starts a block on a multiprocessor every 0.1 us, which limits a norm of short rows
_UNROLLED_WHOLE, _STORED_WHOLE, _UNROLLED_AT_ONCE = 64, 16, 8  # loop steps, where each thread reduces whole rows
# The time of Triton's layout passes grows with the square of a block's loads. Where a step has few loads, the limit on
# code size is enough to bound that.
_MANY_LOADS_IN_A_STEP, _MAX_UNROLLED_LOADS = 8, 128
_SPARSE_ROWS = 32  # per multiprocessor; with so few, one thread for each row would leave most of the GPU idle


class ReduceConfig(GpuConfig, frozen=True):
    """A reduction in which a block takes a tile of `rows` by `columns`.

    With `columns` 0, a whole row stays in registers. With 1, each thread reduces whole rows. With a `strip`, a row of
    the tile stands for up to that many neighbouring windows, which share their loads. `columns` then says whether a
    thread loads whole windows at once (0), or one line of them at a time (1).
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
        if self.strip:
            return 1
        return min(self.columns or power_of_two(extent), power_of_two(extent))

    def unrolled_steps(self, extent: int, stores: bool = False) -> int:
        """Returns how many steps along a row are unrolled, so that their loads are in flight together.

        A loop that `stores` is unrolled less. Triton's layout passes visit the whole sum again for each store.
        """
        if self.width(extent) > 1:
            return 1
        return extent if extent <= (_STORED_WHOLE if stores else _UNROLLED_WHOLE) else _UNROLLED_AT_ONCE

    def windows(self, kernel: Kernel) -> int:
        """Returns the windows in each of a line's equal strips, or 0 if the kernel cannot use strips."""
        core = kernel.core
        if not (self.strip and isinstance(core, Reduction) and core.overlapping):
            return 0
        # The last strip overlaps the one before it, so every result must be safe to write twice.
        if kernel.accumulates or any(map(core.is_per_element, kernel.stores)):
            return 0
        return ceil_div(core.overlapping.length, ceil_div(core.overlapping.length, self.strip))

    def takes_whole_windows(self, kernel: Kernel) -> bool:
        """Returns whether a strip loads all lines of its windows at once."""
        core = kernel.core
        has_lines = isinstance(core, Reduction) and core.overlapping and core.column.extent > core.overlapping.taps
        return bool(has_lines and self.windows(kernel) and not self.columns)

    def vector(self, channels: int, lanes: int) -> int:
        """Returns how many neighbouring channels a thread of a strip loads together."""
        return math.gcd(channels, max(self.rows // (self.warps * lanes), 1))

    def blocks(self, kernel: Kernel) -> int:
        core = kernel.core
        assert isinstance(core, Reduction)
        if core.overlapping and (windows := self.windows(kernel)):
            length = core.overlapping.length
            return ceil_div(core.row.extent // length * ceil_div(length, windows), self.rows)
        return ceil_div(core.row.extent, self.rows)


class ReduceSpace(Space[Reduction, ReduceConfig, GpuCosts]):
    config_type = ReduceConfig
    _MAX_PER_THREAD = 64
    _MAX_SERIAL_STEPS = 512
    _MAX_STRIP_TERMS, _MAX_WHOLE_STRIP_TERMS = 128, 800  # the second counts each of a thread's channels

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
            for rows, strip in ((256, 8), (256, 4), (512, 4), (1024, 2)):
                yield ReduceConfig(rows, 4, 0, strip)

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

    def precedence(self, config: ReduceConfig) -> int:
        return -1 if config.windows(self.kernel) else 0

    def estimate(self, config: ReduceConfig) -> float:
        rows, columns = self.core.row.extent, self.core.column.extent
        width, threads = config.width(columns), config.warps * self.arch.lanes
        per_thread = config.rows * width / threads
        unit = self.costs.multiprocessor
        resident = self.arch.units * min(unit.threads // threads, unit.blocks)
        waves = max(ceil_div(rows, config.rows) / resident, 1)
        if config.windows(self.kernel):
            return self._distance_from_best_strips(config)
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
        # Without a store for each element, as in the tail of split-KV attention, taller tiles were slower on an H100.
        is_norm = any(map(self.core.is_per_element, self.kernel.stores))
        starts = _BLOCK_START * ceil_div(rows, config.rows if is_norm else min(config.rows, 8)) / self.arch.units
        return waves * (ceil_div(columns, width) * step + math.log2(config.warps)) + starts

    def _distance_from_best_strips(self, config: ReduceConfig) -> float:
        """On an H100, long strips with two channels for each thread were the fastest or close to it.

        Whole windows were better if small, with a stride, and with too few blocks to hide the latency of each step.
        With still fewer blocks, shorter strips were.
        """
        assert self.core.overlapping
        blocks = ReduceConfig(2 * 4 * self.arch.lanes, 4, 1, 8).blocks(self.kernel) / self.arch.units
        is_small = self.core.column.extent <= _SMALL_WINDOW
        at_once = self.arch.is_nvidia and (is_small or self.core.overlapping.stride > 1 or blocks <= 2.5)
        channels, strip = config.rows / (config.warps * self.arch.lanes), 4 if at_once and blocks < 0.5 else 8
        other_kind = at_once == bool(config.columns)
        return abs(math.log2(channels / 2)) + abs(math.log2(config.strip / strip)) + other_kind / 2

    def other_picks(self) -> list[ReduceConfig]:
        """Returns the best of each kind of strip. Windows with a stride share little, and may be best without any."""
        if not (self.core.overlapping and self.arch.is_nvidia):
            return []
        kinds = [(True, 0), (True, 1), *([(False, 1)] if self.core.overlapping.stride > 1 else [])]
        return self.best_of_each(lambda x: kind if (kind := (bool(x.strip), x.columns)) in kinds else None, len(kinds))

    def effect(self, config: ReduceConfig) -> object:
        strips = config.windows(self.kernel), config.takes_whole_windows(self.kernel)
        return config.rows, config.warps, config.width(self.core.column.extent), strips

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
        has_short_steps = self.core.overlapping and self._loads_in_a_step < _MANY_LOADS_IN_A_STEP
        if width > 1 and has_short_steps and rows > _SPARSE_ROWS * self.arch.units:
            return SkipReason(SkipKind.POOR_FIT, "threads would share each window, although there are enough for all")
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
        if (
            config.takes_whole_windows(self.kernel)
            and config.vector(self.core.overlapping.channels, self.arch.lanes) < 2
        ):
            return SkipReason(SkipKind.POOR_FIT, "whole windows need an even number of channels in each thread")
        terms, limit = windows * self.core.overlapping.taps, self._MAX_STRIP_TERMS
        if config.takes_whole_windows(self.kernel):
            terms = windows * self.core.column.extent
            limit = self._MAX_WHOLE_STRIP_TERMS // config.vector(self.core.overlapping.channels, self.arch.lanes)
        if self._loads_in_a_step >= _MANY_LOADS_IN_A_STEP and terms * self._loads_in_a_step > _MAX_UNROLLED_LOADS:
            reason = f"a strip would unroll {terms * self._loads_in_a_step} loads; the limit is {_MAX_UNROLLED_LOADS}"
            return SkipReason(SkipKind.TOO_MUCH_CODE, reason)
        if terms > limit:
            return SkipReason(SkipKind.REGISTERS, f"a strip would unroll {terms} terms; the limit is {limit}")
        return None
