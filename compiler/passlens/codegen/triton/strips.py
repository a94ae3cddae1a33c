"""The reduce schedule for overlapping windows, as in a depthwise convolution.

A thread computes a strip of neighbouring windows of its channels. The emitter writes equal loads once, so a strip reads
each of its pixels and each filter tap once, where single windows would read them again for every result.

A step is one line of the filter. The steps are a loop, or else a second axis of the tile, which has all their loads in
flight at once. Unrolling the loop would do that too, but makes a 7x7 filter ten times as slow to build.
"""

from __future__ import annotations

from collections.abc import Iterator

from passlens.codegen.emitter import Code
from passlens.codegen.reduce_common import reduced_values
from passlens.codegen.triton.epilogue import load_early, store_results
from passlens.codegen.triton.language import TileRange, TritonEmitter
from passlens.codegen.triton.reduce_tile import reduce_tile
from passlens.ir.index import ZERO, Index, Var
from passlens.kernels.config import ceil_div, power_of_two
from passlens.kernels.description import Reduced, Reduction
from passlens.kernels.spaces.gpu import ReduceConfig


def reduce_in_strips(out: TritonEmitter, core: Reduction, config: ReduceConfig) -> int:
    """Writes the reduction with a strip of windows for each thread, and returns the number of blocks."""
    strips = _Strips(out, core, config)
    at_once = config.takes_whole_windows(out.kernel)
    if at_once:
        size = power_of_two(strips.step.extent)
        out.enter_range(strips.step, TileRange(strips.step.name, ZERO, size), 1, f"tl.arange(0, {size})[:, None]")
    else:
        strips.move_to(0)
        load_early(out, (store.value for store in out.kernel.stores), reduced_values(out.kernel))
    for number, reduced in reduced_values(out.kernel).items():
        names = strips.reduce_at_once(reduced) if at_once else strips.reduce_in_a_loop(reduced)
        for known, name in zip(strips.totals, names, strict=True):
            known[number] = name
    for window in range(len(strips.totals)):
        strips.move_to(window)
        store_results(out, out.kernel.stores)
    return config.blocks(out.kernel)


class _Strips:
    """The strips of a block's threads. `totals` has, for each window, the names of its reduced values by number."""

    def __init__(self, out: TritonEmitter, core: Reduction, config: ReduceConfig) -> None:
        assert core.overlapping
        length, channels, windows = core.overlapping.length, core.overlapping.channels, config.windows(out.kernel)
        lines, strips = core.row.extent // (length * channels), ceil_div(length, windows)
        self._out, self._core, self._rows, self._shape = out, core, config.rows, core.overlapping
        self.step = Var("step", core.column.extent // core.overlapping.taps)
        self.totals: list[dict[int, str]] = [{} for _ in range(windows)]

        if (limit := out.kernel.outermost_limit(core.row)) and limit.stride % (length * channels) == 0:
            needed = f"{out.needed_of_period(limit)} // {length} * {strips}"
            out.line(f"if {needed} <= block * {config.rows}:  # this block lies beyond the length", "    return")
        # No mask is needed: a line's last strip is moved back to end with the line, and threads past the last line
        # wrap around to the first.
        out.lanes("row", config.rows, None, f"block * {config.rows} + ")
        strip = f"row // {channels} % {strips}"
        overlap = f" - {strip} // {strips - 1} * {-length % windows}" if length % windows else ""
        line = out.derive("line", lines, f"row // {channels * strips} % {lines}")
        first = out.derive("first", length - windows + 1, f"{strip} * {windows}{overlap}")
        channel = f"row % {channels}"
        if config.takes_whole_windows(out.kernel):  # wider vectors would spread a window's steps over several threads
            channel = f"tl.max_contiguous({channel}, {config.vector(channels, out.arch.lanes)})"
        self._start = (line * length + first) * channels + out.derive("channel", channels, channel)

    def move_to(self, window: int) -> None:
        self._out.bind(self._core.row, self._start + window * self._shape.channels)
        for number, name in self.totals[window].items():
            self._out.give(number, name, "row")

    def reduce_in_a_loop(self, reduced: Reduced) -> list[str]:
        """Reduces each window one step at a time, and returns the names of the results."""
        out, names = self._out, [self._out.fresh(reduced.reduce_op.value) for _ in self.totals]
        out.line(*(f"{name} = tl.broadcast_to({self._identity(reduced)}, ({self._rows},))" for name in names))
        with out.block([f"for step in range({self.step.extent}):"], "step"):
            for window, name in enumerate(names):
                for term in self._terms(reduced, window):
                    out.line(f"{name} = {out.apply(reduced.reduce_op.fn, reduced.dtype, [Code(name), term])}")
        return names

    def reduce_at_once(self, reduced: Reduced) -> list[str]:
        """Reduces each window as a tile of all its steps, and returns the names of the results."""
        out, names = self._out, [self._out.fresh(reduced.reduce_op.value) for _ in self.totals]
        for window, name in enumerate(names):
            first, *terms = self._terms(reduced, window)
            out.line(f"{name} = tl.broadcast_to({out.tensor(first)}, ({power_of_two(self.step.extent)}, {self._rows}))")
            for term in terms:
                out.line(f"{name} = {out.apply(reduced.reduce_op.fn, reduced.dtype, [Code(name), term])}")
            if inside := out.limit(self.step.name):
                out.line(f"{name} = tl.where({inside}, {name}, {self._identity(reduced)})")
            out.line(f"{name} = {reduce_tile(reduced, name, 0, keep_dims=False)}")
        return names

    def _terms(self, reduced: Reduced, window: int) -> Iterator[Code]:
        """Yields a window's terms in one step."""
        self.move_to(window)
        for tap in range(self._shape.taps):
            self._out.bind(self._core.column, Index.of(self.step) * self._shape.taps + tap)
            yield self._out.value(reduced.argument)

    def _identity(self, reduced: Reduced) -> str:
        return self._out.tensor(Code(self._out.literal(reduced.reduce_op.identity(reduced.dtype), reduced.dtype)))
