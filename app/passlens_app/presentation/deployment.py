"""Throughput against latency: the figure and the table."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from passlens.profile import deployment, units
from passlens.profile.deployment import Deployment, Offer
from passlens.profile.record import Run
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Axis, Dot, Figure, Line, Scatter, Shape, Swatch, lines_of, time_unit
from passlens_app.presentation.tables import Column, Row

_TITLE = "Throughput against latency"
_WIDE = 5  # the ratio between an axis's ends from which it is logarithmic
_PRECISIONS = {"native": colours.BLUE, "tf32": colours.SKY, "fp16": colours.GREEN, "bf16": colours.PINK}
_RULED_OUT = Swatch("ruled out", colours.GREY, Shape.DOT)
_MOST_LABELS = 8


@dataclass(frozen=True)
class Choice:
    """A row: an offer, or a run that has no latency."""

    name: str
    run: Run
    standing: str
    offer: Offer | None = None
    is_best: bool = False


def _measured(figure: Callable[[Offer], Any]) -> Callable[[Choice], Any]:
    return lambda choice: figure(choice.offer) if choice.offer else None


def _percentile(percent: int) -> Callable[[Choice], float | None]:
    return lambda choice: choice.run.latency.percentile(percent) if choice.run.latency else None


def _with_copies(choice: Choice) -> float | None:
    return choice.run.latency_with_copies.median if choice.run.latency_with_copies else None


def _standing_colour(choice: Choice) -> str:
    if choice.is_best:
        return colours.GREEN
    return colours.RED if choice.offer is None else ""


CHOICES = (
    Column("Point", lambda choice: choice.name),
    Column("Items/s", _measured(lambda offer: offer.throughput), 10, units.significant),
    Column("Latency", _measured(lambda offer: offer.point.latency_us), 7, units.microseconds),
    Column("p90", _percentile(90), 7, units.microseconds, on_screen=False),
    Column("p99", _percentile(99), 7, units.microseconds),
    Column("With copies", _with_copies, 7, units.microseconds, on_screen=False),
    Column("Memory", lambda choice: choice.run.device_bytes, 8, units.size, on_screen=False),
    Column("Error", _measured(lambda offer: offer.point.error), 7, lambda error: f"{error:.2g}"),
    Column("Compile", _measured(lambda offer: offer.point.compile_s), 7, units.seconds),
    Column("Standing", lambda choice: choice.standing, colour=_standing_colour),
)


def choice_rows(choosing: Deployment) -> list[Row]:
    """An offer's key is its place among the offers."""
    measured = [
        Choice(offer.name, offer.point.run, choosing.standing(offer), offer, offer is choosing.best)
        for offer in choosing.offers
    ]
    others = [Choice(name, run, deployment.why_unmeasured(run)) for name, run in choosing.unmeasured]
    return list(itertools.starmap(Row, enumerate([*measured, *others])))


def deployment_figure(choosing: Deployment) -> Figure:
    if not choosing.offers:
        return Figure(_TITLE, notice="No run has a latency.")
    unit, per_second = time_unit(statistics.median(offer.point.latency_us for offer in choosing.offers) / 1e6)
    rows = sorted((row for row in choice_rows(choosing) if row.item.offer), key=lambda row: not row.item.is_best)
    dots = [_dot(row, choosing, per_second / 1e6) for row in rows]
    latencies, throughputs = [dot.x for dot in dots], [dot.y for dot in dots]
    lines = []
    if limit := choosing.limits.max_latency:
        swatch = Swatch(f"latency limit, {units.seconds(limit)}", colours.RED, Shape.DASHES)
        lines.append(Line(swatch, [(limit * per_second, y) for y in (0.9 * min(throughputs), 1.1 * max(throughputs))]))
    return Scatter(
        _TITLE,
        _axis(f"latency ({unit})", latencies),
        _axis("items/s", throughputs),
        dots,
        lines,
        labelled=_MOST_LABELS if len(dots) > _MOST_LABELS else None,
        caption="Labels have each point's relative L2 error and compile time. The large dot measured best.",
    )


def _dot(row: Row, choosing: Deployment, factor: float) -> Dot:
    choice: Choice = row.item
    assert choice.offer
    point, precision = choice.offer.point, choice.run.precision or "unknown"
    swatch = Swatch(precision, _PRECISIONS.get(precision, colours.ORANGE), Shape.DOT)
    if choice.offer.objection or point.latency_us > choosing.limits.latency_us:
        swatch = _RULED_OUT
    error = None if point.error is None else f"error {point.error:.1e}"
    label = " · ".join(filter(None, [choice.name, error, units.seconds(point.compile_s)]))
    tip = lines_of(*(f"{column.title}: {text}" for column in CHOICES if (text := column.text(choice))))
    spread = (point.latency_us - point.noise_us) * factor, (point.latency_us + point.noise_us) * factor
    radius = 9 if choice.is_best else 5
    return Dot(row.key, point.latency_us * factor, choice.offer.throughput, swatch, label, tip, radius, spread)


def _axis(title: str, values: list[float]) -> Axis:
    if min(values) > 0 and max(values) > _WIDE * min(values):
        return Axis(f"{title}, log scale", log=True)
    return Axis(title)
