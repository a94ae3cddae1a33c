"""Builds the chart and the table of latency against size, for a run that was compiled for ranges."""

from __future__ import annotations

import itertools
import statistics

from passlens.profile.record import Run, SizeResult, Verdict
from passlens.profile.text import units
from passlens.profile.text.ranges import sizes_text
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
from passlens_app.presentation.tables import Column

SIZES_TITLE = "Latency against size"
_SERIES = (colours.BLUE, colours.GREEN, colours.ORANGE, colours.PINK, colours.SKY, colours.VIOLET)
_FAILED = Swatch("failed verification", colours.RED, SwatchShape.DOT)

SIZE_COLUMNS = (
    Column("Size", lambda result: sizes_text(result.sizes)),
    Column("Capacity", lambda result: sizes_text(result.capacity), meaning="The sizes that it is padded to."),
    Column("Latency", lambda result: result.latency and result.latency.median, 7, units.microseconds),
    Column("Noise", lambda result: result.latency and result.latency.noise, 7, units.microseconds),
    Column("Error", lambda result: result.verification.error, 7, lambda error: f"{error:.2g}"),
    Column("Verification", lambda result: result.verification.status.replace("_", " ")),
)


def size_figure(run: Run, limit_s: float | None = None) -> Figure:
    """Plots the latency against the dimension that has the most sizes, with a line for each size of the others."""
    if not (timed := [(result, result.latency) for result in run.by_size if result.latency]):
        return Figure(SIZES_TITLE, notice="This run was not timed at several sizes. Give a range, such as 1..512.")
    varied = max(timed[0][0].sizes, key=lambda name: len({result.sizes[name] for result, _ in timed}))
    unit, per_second = time_unit(statistics.median(latency.median for _, latency in timed) / 1e6)
    series: dict[str, list[PlotDot]] = {}
    swatches: dict[str, Swatch] = {}
    palette = itertools.cycle(_SERIES)
    for number, (result, latency) in enumerate(timed):
        name = sizes_text({name: size for name, size in result.sizes.items() if name != varied}) or "latency"
        if name not in swatches:
            swatches[name] = Swatch(name, next(palette), SwatchShape.DOT)
        swatch = _FAILED if result.verification.status is Verdict.FAILED else swatches[name]
        y, noise = (us * per_second / 1e6 for us in (latency.median, latency.noise or 0))
        size = result.sizes[varied]
        series.setdefault(name, []).append(PlotDot(number, size, y, swatch, str(size), _tip(result), y_error=noise))
    lines = [Line(swatches[name], sorted((dot.x, dot.y) for dot in dots)) for name, dots in series.items()]
    dots = [dot for own in series.values() for dot in own]
    if limit_s:
        swatch = latency_limit(limit_s)
        lines.append(Line(swatch, [(x, limit_s * per_second) for x in (0, max(dot.x for dot in dots))]))
    caption = "One program ran all these sizes. Only the dots were measured, and error bars show their noise."
    return ScatterPlot(SIZES_TITLE, Axis(varied), Axis(f"latency ({unit})"), dots, lines, caption=caption)


def _tip(result: SizeResult) -> str:
    return lines_of(*(f"{column.title}: {text}" for column in SIZE_COLUMNS if (text := column.text(result))))
