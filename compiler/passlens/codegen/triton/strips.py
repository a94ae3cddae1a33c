"""The reduce schedule for overlapping windows, as in a depthwise convolution.

A thread computes a strip of neighbouring windows of its channels. The emitter writes equal loads once, so a strip reads
each of its pixels and each filter tap once, where single windows would read them again for every result.
"""

from __future__ import annotations

from passlens.codegen.emitter import Code
from passlens.codegen.reduce_common import reduced_values
from passlens.codegen.triton.language import TritonEmitter
from passlens.ir.index import Index, Var
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Reduction
from passlens.kernels.spaces.gpu import ReduceConfig


def reduce_in_strips(out: TritonEmitter, core: Reduction, config: ReduceConfig) -> int:
    """Writes the reduction with a strip of windows for each thread, and returns the number of blocks."""
    assert core.overlapping
    length, channels, taps = core.overlapping.length, core.overlapping.channels, core.overlapping.taps
    windows = config.windows(out.kernel)
    lines, strips = core.row.extent // (length * channels), ceil_div(length, windows)

    if (limit := out.kernel.outermost_limit(core.row)) and limit.stride % (length * channels) == 0:
        needed = f"{out.needed_of_period(limit)} // {length} * {strips}"
        out.line(f"if {needed} <= block * {config.rows}:  # this block lies beyond the length", "    return")
    # No mask is needed: a line's last strip is moved back to end with the line, and threads past the last line wrap
    # around to the first.
    out.lanes("row", config.rows, None, f"block * {config.rows} + ")
    strip = f"row // {channels} % {strips}"
    overlap = f" - {strip} // {strips - 1} * {-length % windows}" if length % windows else ""
    line = out.derive("line", lines, f"row // {channels * strips} % {lines}")
    first = out.derive("first", length - windows + 1, f"{strip} * {windows}{overlap}")
    channel = out.derive("channel", channels, f"row % {channels}")
    totals: list[dict[int, str]] = [{} for _ in range(windows)]

    def move_to(window: int) -> None:
        out.bind(core.row, (line * length + first + window) * channels + channel)
        for number, name in totals[window].items():
            out.give(number, name, "row")

    step = Var("step", core.column.extent // taps)
    for number, reduced in reduced_values(out.kernel).items():
        identity = out.tensor(Code(out.literal(reduced.reduce_op.identity(reduced.dtype), reduced.dtype)))
        names = [out.fresh(reduced.reduce_op.value) for _ in totals]
        out.line(*(f"{name} = tl.broadcast_to({identity}, ({config.rows},))" for name in names))
        # Unrolling this loop too makes a 7x7 filter ten times as slow to build.
        with out.block([f"for step in range({step.extent}):"], "step"):
            for window, name in enumerate(names):
                move_to(window)
                for tap in range(taps):
                    out.bind(core.column, Index.of(step) * taps + tap)
                    term = out.value(reduced.argument)
                    out.line(f"{name} = {out.apply(reduced.reduce_op.fn, reduced.dtype, [Code(name), term])}")
        for known, name in zip(totals, names, strict=True):
            known[number] = name
    for window in range(windows):
        move_to(window)
        out.store_all(out.kernel.stores)
    return ceil_div(lines * strips * channels, config.rows)
