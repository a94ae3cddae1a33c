"""Compile time against latency: the figure and the table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile import facts, tradeoff, units
from passlens.profile.record import (
    Run,
)
from passlens_app.presentation import colours
from passlens_app.presentation.figures import (
    Axis,
    Bar,
    Bars,
    Dot,
    Line,
    Scatter,
    time_bars,
    time_unit,
)
from passlens_app.presentation.tables import Column, Row

_WIDE = 5  # the ratio between an axis's ends from which it is logarithmic


@dataclass(frozen=True)
class PointItem:
    point: tradeoff.Point
    worth: str
    total_s: float


POINTS = (
    Column("Mode", lambda item: item.point.name + f" ×{len(item.point.runs)}" * (len(item.point.runs) > 1), 18),
    Column("Compile", lambda item: item.point.compile_s, 8, units.seconds),
    Column("Latency", lambda item: item.point.latency_us, 8, units.microseconds),
    Column("Noise", lambda item: item.point.noise_us or None, 7, units.microseconds),
    Column("Total", lambda item: item.total_s, 8, units.seconds),
    Column("Verified", lambda item: item.point.verdict.replace("_", " "), 7),
    Column("Worth it", lambda item: item.worth),
)


def point_rows(measured: Sequence[tradeoff.Point], inferences: float) -> list[Row]:
    return [
        Row(number, PointItem(point, worth, point.total_s(inferences)))
        for number, (point, worth) in enumerate(tradeoff.worth(measured).items())
    ]


def compile_times(runs: Sequence[Run]) -> Bars:
    """All that is left of the tradeoff where no latency was measured."""
    bars = [
        Bar(None, name, run.compile_s, colours.MODES.get(run.mode, colours.GREY), units.seconds(run.compile_s))
        for run, name in zip(runs, facts.run_names(runs), strict=True)
        if run.compile_s is not None
    ]
    why = facts.why_untimed(runs[-1])
    return time_bars("Compile time (latency not measured)", "wall time", bars, why, why)


def tradeoff_figure(runs: Sequence[Run], reference: bool = True, estimate: bool = True) -> Scatter | Bars:
    """A dot's key is its place among the points."""
    measured = tradeoff.points(runs)
    if not measured:
        return compile_times(runs)
    unit, factor = time_unit(min(point.latency_us for point in measured) / 1e6)
    factor /= 1e6
    dots = []
    for number, point in enumerate(measured):
        text = f"{point.name} · {units.microseconds(point.latency_us)} · {facts.verdict(point.verdict)}"
        tip = f"{text}\ncompiled in {units.seconds(point.compile_s)}, {units.counted(len(point.runs), 'run')}"
        colour, place = colours.MODES.get(point.run.mode, colours.GREY), (point.compile_s, point.latency_us * factor)
        dots.append(Dot(number, *place, colour, tip, text, 6, point.compile_range, point.noise_us * factor))
    lines = []
    if len(front := tradeoff.pareto_front(measured)) > 1:
        lines.append(Line("Pareto front", [(p.compile_s, p.latency_us * factor) for p in front], colours.GREY))
    if curve := tradeoff.estimated_curve(measured) if estimate else []:
        lines.append(
            Line("estimate, from the tuner's history", [(x, y * factor) for x, y in curve], colours.PINK, True)
        )
    times, latencies = [dot.x for dot in dots] + [x for x, _ in curve[:1]], [dot.y for dot in dots]
    if reference and (peer := next((run.reference_latency for run in runs if run.reference_latency), None)):
        name, level = f"ONNX Runtime on the CPU: {units.microseconds(peer.median)}", peer.median * factor
        if level > _WIDE * max(latencies):  # drawn, it would flatten the differences between the modes
            lines.append(Line(f"{name}, off the scale", [], colours.ORANGE))
        else:
            lines.append(Line(name, [(min(times) * 0.9, level), (max(times) * 1.1, level)], colours.ORANGE))
    wide, tall = (max(values) > _WIDE * min(values) for values in (times, latencies))
    return Scatter(
        "Compile time against latency",
        Axis(f"compile time (s{', log scale' * wide})", wide),
        Axis(f"latency ({unit}{', log scale' * tall})", tall, from_zero=False),
        dots,
        lines,
        caption="Dots are measured; whiskers are the latency's noise, and the range of repeated compiles."
        + " The dashed curve is an estimate of tuning that stops early." * bool(curve),
    )
