"""Builds the chart, the tables and the details that say what bounds each kernel, and what its counters read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from passlens.profile.analysis.bounds import Cause, KernelBound, by_saving, kernel_bounds
from passlens.profile.record import Run
from passlens.profile.record.counters import Counters
from passlens.profile.text import bounds, counters, facts, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Bar, Bars, Swatch, lines_of, time_bars
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row

BOUNDS_TITLE, COUNTERS_TITLE = "What bounds each kernel", "Hardware counters (one use of each kernel)"
_SAVING = "The most that an inference could save: the kernel's time, less that of its work at the measured ceilings."
_COLOURS = {
    Cause.MEMORY: colours.BLUE,
    Cause.ARITHMETIC: colours.GREEN,
    Cause.LATENCY: colours.ORANGE,
    Cause.TOO_FEW_BLOCKS: colours.PINK,
    Cause.SPILLS: colours.RED,
}


def _cause(bound: KernelBound) -> Swatch:
    assert bound.cause
    return Swatch(bounds.cause_name(bound.cause, bound.run), _COLOURS[bound.cause])


def _counted(read: Callable[[Counters], Any]) -> Callable[[KernelBound], Any]:
    return lambda bound: bound.counters and read(bound.counters)


def _share(title: str, field: str, meaning: str) -> Column:
    return Column(title, _counted(lambda each: getattr(each, field)), len(title), counters.share, meaning=meaning)


_KERNEL = Column("Kernel", lambda bound: bound.kernel.label)
BOUNDS = (
    _KERNEL,
    Column("Time", lambda bound: bound.kernel.time_us, 8, units.microseconds, meaning="In one inference."),
    Column("Could save", lambda bound: bound.saving_us, 9, units.microseconds, meaning=_SAVING),
    Column("Why", bounds.sentence, tip=bounds.sentence),
)
COUNTERS = (
    _KERNEL,
    Column("DRAM", _counted(lambda each: each.dram_bytes), 8, units.size, meaning="Bytes read and written in DRAM."),
    Column("L2", _counted(lambda each: each.l2_bytes), 8, units.size, meaning="Bytes read and written in L2."),
    _share("L2 hits", "l2_hit_rate", "The L2 cache's hit rate."),
    _share("DRAM use", "dram_use", "The DRAM's throughput, as a share of its peak."),
    _share("Tensor cores", "tensor_use", "How much of the time the tensor cores were busy."),
    _share("Occupancy", "achieved_occupancy", "Achieved occupancy: the share of its warps that a multiprocessor held."),
    Column(
        "Warps wait for",
        _counted(lambda each: counters.stalls(each, named=False) or None),
        tip=lambda bound: counters.stalls(bound.counters) if bound.counters else "",
        meaning="The main stall reasons, as shares of a warp's time.",
    ),
)


def bound_rows(run: Run, listed: Iterable[KernelBound]) -> list[Row]:
    aliases = Layers.of(run).aliases
    return [Row(Selection(problem=(key := x.kernel.problem.id)), x, aliases=aliases[key]) for x in listed]


def with_counters(listed: Iterable[KernelBound]) -> list[KernelBound]:
    return [bound for bound in listed if bound.counters]


def kernel_savings(run: Run, runs: Sequence[Run]) -> Bars:
    """Returns bars of the time that each kernel could save, coloured by what bounds it."""
    bars = [
        Bar(
            Selection(problem=bound.kernel.problem.id),
            bound.kernel.label,
            bound.saving_us / 1e6,
            _cause(bound),
            f"{units.microseconds(bound.saving_us)} of {units.microseconds(bound.kernel.time_us)}",
            tip=lines_of(bound.kernel.label, bounds.sentence(bound)),
        )
        for bound in by_saving(kernel_bounds(run, runs))
        if bound.saving_us
    ]
    if run.latency is None:
        why_empty = facts.why_untimed(run)
    else:
        why_empty = "No kernel is known to be below the device's ceilings, or this run did not measure them."
    caption = f"{_SAVING} A colour says what bounds the kernel."
    return time_bars("Time that could be saved", "at most, per inference", bars, why_empty, caption)


def bound_entries(bound: KernelBound | None) -> list[tuple[str, object]]:
    """Returns a kernel's entries for the Details pane."""
    if bound is None:
        return []
    return [
        ("Why", bounds.sentence(bound)),
        ("Could save", bound.saving_us and f"at most {units.microseconds(bound.saving_us)} of an inference"),
        *(counters.entries(bound.counters) if bound.counters else ()),
    ]
