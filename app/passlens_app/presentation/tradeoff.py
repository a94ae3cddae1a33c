"""Builds the Tradeoff view's chart and table of compile time against latency."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Run
from passlens.profile.text import facts, side_by_side, tradeoff_advice, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import (
    Bar,
    Bars,
    HorizontalLine,
    Line,
    PlotDot,
    ScatterPlot,
    Swatch,
    SwatchShape,
    fitting_axis,
    time_bars,
    time_unit,
)
from passlens_app.presentation.tables import Column, Row

_OFF_THE_SCALE = 5  # ONNX Runtime's latency is not drawn above this multiple of the highest latency
_FRONT = Swatch("Pareto front", colours.GREY, SwatchShape.LINE)
_ESTIMATE = Swatch("estimate, if tuning stopped early", colours.PINK, SwatchShape.DASHES)


@dataclass(frozen=True)
class PointItem:
    point: tradeoff.Point
    worth: str
    total_s: float | None

    @property
    def name(self) -> str:
        repeats = len(self.point.runs)
        return f"{self.point.name} ×{repeats}" if repeats > 1 else self.point.name


POINTS = (
    Column("Run", lambda item: item.name, csv_title="Mode"),
    Column("Compile", lambda item: item.point.compile_s, 7, units.seconds),
    Column("Latency", lambda item: item.point.latency_us, 7, units.microseconds),
    Column("Noise", lambda item: item.point.noise_us or None, 7, units.microseconds),
    Column(
        "Total",
        lambda item: item.total_s,
        7,
        units.seconds,
        meaning="Compile time plus the time of the inferences given above.",
    ),
    Column(
        "Verified",
        lambda item: facts.outcome_of_check(item.point.worst_verified),
        12,
        colour=lambda item: colours.of_check(item.point.worst_verified),
    ),
    Column(
        "Error",
        lambda item: item.point.error,
        7,
        lambda error: f"{error:.2g}",
        meaning="Relative L2 error against the reference.",
    ),
    Column("When it pays off", lambda item: item.worth, csv_title="Worth it"),
)


def point_rows(measured: Sequence[tradeoff.Point], inferences: float | None) -> list[Row]:
    return [
        Row(number, PointItem(point, worth, None if inferences is None else point.total_s(inferences)))
        for number, (point, worth) in enumerate(tradeoff_advice.worth(measured).items())
    ]


def _mode_swatch(run: Run, shape: SwatchShape) -> Swatch:
    return Swatch(run.compiler.name if run.engine_label else run.mode, colours.of_run(run), shape)


def compile_times(runs: Sequence[Run]) -> Bars:
    """Returns bars of compile time, which replace the tradeoff chart when no latency was measured."""
    bars = [
        Bar(None, name, run.compile_s, _mode_swatch(run, SwatchShape.BOX), units.seconds(run.compile_s))
        for run, name in zip(runs, run_names(runs), strict=True)
        if run.compile_s is not None
    ]
    why = facts.why_untimed(runs[-1])
    return time_bars("Compile time (latency not measured)", "wall time", bars, why, why, are_parts=False)


def tradeoff_figure(runs: Sequence[Run], reference: bool = True, estimate: bool = True) -> ScatterPlot | Bars:
    """Plots compile time against latency. A dot's key is its index among the points."""
    measured = tradeoff.points(runs)
    if not measured:
        return compile_times(runs)
    unit, per_second = time_unit(min(point.latency_us for point in measured) / 1e6)
    factor = per_second / 1e6
    dots = [_dot(number, point, factor) for number, point in enumerate(measured)]
    caption = "Dots are measured. Error bars show the noise in latency and the range of repeated compiles."
    if side_by_side.notes([point.run for point in measured]):
        caption += " These runs were not all timed by the same method on the same device."
    lines, horizontal_lines = [], []
    if len(front := tradeoff.pareto_front(measured)) > 1:
        lines.append(Line(_FRONT, [(point.compile_s, point.latency_us * factor) for point in front]))
    if curve := tradeoff.estimated_curve(measured) if estimate else []:
        lines.append(Line(_ESTIMATE, [(x, y * factor) for x, y in curve]))
        caption += " The dashed curve estimates what stopping the tuning early would give."
    times, latencies = [dot.x for dot in dots] + [x for x, _ in curve[:1]], [dot.y for dot in dots]
    if reference and (peer := next((run.reference_latency for run in runs if run.reference_latency), None)):
        name, level = f"ONNX Runtime on the CPU: {units.microseconds(peer.median)}", peer.median * factor
        if level > _OFF_THE_SCALE * max(latencies):  # drawn, it would flatten the differences between the modes
            lines.append(Line(Swatch(f"{name}, off the scale", colours.ORANGE, SwatchShape.LINE), []))
        else:
            horizontal_lines.append(HorizontalLine(Swatch(name, colours.ORANGE, SwatchShape.LINE), level))
    x, y = fitting_axis("compile time", "s", times), fitting_axis("latency", unit, latencies, from_zero=False)
    return ScatterPlot("Compile time against latency", x, y, dots, lines, horizontal_lines, caption=caption)


def _dot(number: int, point: tradeoff.Point, factor: float) -> PlotDot:
    label = f"{point.name} · {units.microseconds(point.latency_us)} · {facts.verdict(point.worst_verified)}"
    tip = f"{label}\ncompiled in {units.seconds(point.compile_s)}, {units.counted(len(point.runs), 'run')}"
    latency, swatch = point.latency_us * factor, _mode_swatch(point.run, SwatchShape.DOT)
    return PlotDot(
        number, point.compile_s, latency, swatch, label, tip, 6, point.compile_range, point.noise_us * factor
    )
