"""Builds the chart and the table of step time against position, for a run with a KV cache."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from passlens.profile.record import Run, StepTime
from passlens.profile.text import facts, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import (
    Axis,
    Figure,
    Line,
    PlotDot,
    ScatterPlot,
    Swatch,
    SwatchShape,
    latency_limit,
    lines_of,
    time_unit,
)
from passlens_app.presentation.tables import Column, Listing

STEPS_TITLE = "Step time against position"
_STEP = Swatch("step", colours.BLUE, SwatchShape.DOT)
_PROFILED = Swatch("the step whose kernels were timed", colours.GREEN, SwatchShape.DOT)


@dataclass(frozen=True)
class StepItem:
    step: StepTime
    batch: int


STEP_COLUMNS = (
    Column("Position", lambda item: item.step.position, 8, "{:,}".format, meaning="The tokens in the KV cache."),
    Column("Step", lambda item: item.step.latency.median, 7, units.microseconds),
    Column("Noise", lambda item: item.step.latency.noise, 7, units.microseconds),
    Column("Tokens/s", lambda item: item.batch * 1e6 / (item.step.latency.median or 1), 9, units.significant),
)


def step_listing(run: Run) -> Listing:
    generation = run.generation
    items = [StepItem(step, generation.batch) for step in generation.steps] if generation else []
    return Listing(STEPS_TITLE, STEP_COLUMNS, items)


def step_figure(run: Run, limit_s: float | None = None) -> Figure:
    if run.generation is None:
        return Figure(STEPS_TITLE, notice="This run generated no tokens. Profile a decoder with --kv-cache.")
    if not (items := step_listing(run).items):
        return Figure(STEPS_TITLE, notice=facts.why_untimed(run))
    unit, per_second = time_unit(statistics.median(item.step.latency.median for item in items) / 1e6)
    dots = []
    for number, item in enumerate(items):
        position, latency = item.step.position, item.step.latency
        y, noise = (us * per_second / 1e6 for us in (latency.median, latency.noise or 0))
        tip = lines_of(*(f"{column.title}: {text}" for column in STEP_COLUMNS if (text := column.text(item))))
        swatch = _PROFILED if position == run.generation.position else _STEP
        dots.append(PlotDot(number, position, y, swatch, units.microseconds(latency.median), tip, y_error=noise))
    lines = [Line(_STEP, [(dot.x, dot.y) for dot in dots])]
    if limit_s:
        swatch = latency_limit(limit_s)
        lines.append(Line(swatch, [(x, limit_s * per_second) for x in (0, dots[-1].x)]))
    caption = f"The KV cache holds {units.counted(run.generation.capacity, 'token')}. "
    caption += "Only the dots were measured, and error bars show their noise."
    x, y = Axis("position (tokens in the KV cache)"), Axis(f"step time ({unit})")
    dots.sort(key=lambda dot: dot.swatch is not _PROFILED)
    return ScatterPlot(STEPS_TITLE, x, y, dots, lines, labelled=1, caption=caption)
