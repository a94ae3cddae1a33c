"""Builds the Deploy view's chart and table of throughput against latency."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlens.profile.analysis.deployment import Deployment, Offer, quantised_from
from passlens.profile.analysis.prompt import first_token_us
from passlens.profile.record import Run
from passlens.profile.text import deployment_advice, facts, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import (
    Figure,
    Line,
    PlotDot,
    ScatterPlot,
    Swatch,
    SwatchShape,
    fitting_axis,
    latency_limit,
    lines_of,
    time_unit,
)
from passlens_app.presentation.tables import Column, Row

_TITLE = "Throughput against latency"
_PRECISIONS = {"native": colours.BLUE, "tf32": colours.SKY, "fp16": colours.GREEN, "bf16": colours.PINK}
_QUANTISED = Swatch("quantised", colours.ORANGE, SwatchShape.DOT)
_RULED_OUT = Swatch("ruled out", colours.GREY, SwatchShape.DOT)
_MOST_LABELS = 8


@dataclass(frozen=True)
class DeployItem:
    """A row of the Deploy table. A run that has no latency has no `offer`."""

    name: str
    run: Run
    standing: str
    offer: Offer | None = None
    is_best: bool = False


def _measured(figure: Callable[[Offer], Any]) -> Callable[[DeployItem], Any]:
    return lambda item: figure(item.offer) if item.offer else None


def _percentile(percent: int) -> Callable[[DeployItem], float | None]:
    return lambda item: item.run.latency.percentile(percent) if item.run.latency else None


def _with_copies(item: DeployItem) -> float | None:
    return item.run.latency_with_copies.median if item.run.latency_with_copies else None


def _standing_colour(item: DeployItem) -> str:
    if item.is_best:
        return colours.GREEN
    return colours.RED if item.offer is None else ""


DEPLOY_COLUMNS = (
    Column("Run", lambda item: item.name, csv_title="Point"),
    Column(
        "Items/s",
        _measured(lambda offer: offer.throughput),
        10,
        units.significant,
        meaning="Throughput: the batch size divided by the latency.",
    ),
    Column("Latency", _measured(lambda offer: offer.point.latency_us), 7, units.microseconds),
    Column("p90", _percentile(90), 7, units.microseconds, on_screen=False),
    Column("p99", _percentile(99), 7, units.microseconds, meaning="The 99th percentile of the latency."),
    Column("With copies", _with_copies, 7, units.microseconds, on_screen=False),
    Column("Memory", lambda item: item.run.device_bytes, 8, units.size, on_screen=False),
    Column(
        "Error",
        _measured(lambda offer: offer.error),
        7,
        lambda error: f"{error:.2g}",
        meaning="Relative L2 error against the reference, which for a quantised model is its float model.",
    ),
    Column("Compile", _measured(lambda offer: offer.compile_s), 7, units.seconds),
    Column("Assessment", lambda item: item.standing, colour=_standing_colour, csv_title="Standing"),
)


# With a KV cache, an item is a token and the latency is a step's.
GENERATION_COLUMNS = (
    DEPLOY_COLUMNS[0],
    replace(DEPLOY_COLUMNS[1], title="Tokens/s"),
    replace(DEPLOY_COLUMNS[2], title="Step"),
    Column("First token", lambda item: first_token_us(item.run), 10, units.microseconds),
    *DEPLOY_COLUMNS[3:],
)


def deploy_columns(choosing: Deployment) -> Sequence[Column]:
    return GENERATION_COLUMNS if any(run.generation for run in choosing.runs) else DEPLOY_COLUMNS


def deploy_rows(choosing: Deployment) -> list[Row]:
    """Returns the timed runs, then the untimed ones. A row's key is its index."""
    measured = [
        DeployItem(
            offer.name,
            offer.point.timed_run,
            deployment_advice.standing(choosing, offer),
            offer,
            offer is choosing.best,
        )
        for offer in choosing.offers
    ]
    others = [DeployItem(name, run, deployment_advice.why_unmeasured(run)) for name, run in choosing.unmeasured]
    return list(itertools.starmap(Row, enumerate([*measured, *others])))


def deployment_figure(choosing: Deployment) -> Figure:
    if not choosing.offers:
        return Figure(_TITLE, notice="No run has a latency.")
    unit, per_second = time_unit(statistics.median(offer.point.latency_us for offer in choosing.offers) / 1e6)
    rows = sorted((row for row in deploy_rows(choosing) if row.item.offer), key=lambda row: not row.item.is_best)
    dots = [_dot(row, choosing, per_second / 1e6) for row in rows]
    latencies, throughputs = [dot.x for dot in dots], [dot.y for dot in dots]
    lines = []
    if limit := choosing.limits.max_latency:
        swatch = latency_limit(limit)
        lines.append(Line(swatch, [(limit * per_second, y) for y in (0.9 * min(throughputs), 1.1 * max(throughputs))]))
    against = " against the float model" if any(map(quantised_from, choosing.runs)) else ""
    return ScatterPlot(
        _TITLE,
        fitting_axis("latency", unit, latencies),
        fitting_axis("throughput", f"{facts.item_noun(choosing.offers[0].point.run)}/s", throughputs),
        dots,
        lines,
        labelled=_MOST_LABELS if len(dots) > _MOST_LABELS else None,
        caption=f"Labels give each run's relative L2 error{against} and compile time. "
        "Error bars show the noise in its latency. The large dot is the best run.",
    )


def _dot(row: Row, choosing: Deployment, factor: float) -> PlotDot:
    item: DeployItem = row.item
    assert item.offer
    point, precision = item.offer.point, item.run.precision or "unknown"
    swatch = Swatch(precision, _PRECISIONS.get(precision, colours.ORANGE), SwatchShape.DOT)
    if quantised_from(item.run):
        swatch = _QUANTISED
    if item.offer.exclusion or point.latency_us > choosing.limits.latency_us:
        swatch = _RULED_OUT
    error = None if item.offer.error is None else f"error {item.offer.error:.1e}"
    compile_time = None if item.offer.compile_s is None else f"compile {units.seconds(point.compile_s)}"
    label = " · ".join(filter(None, [item.name, error, compile_time]))
    tip = lines_of(*(f"{column.title}: {text}" for column in deploy_columns(choosing) if (text := column.text(item))))
    noise = item.offer.noise_us
    spread = max(point.latency_us - noise, 0.0) * factor, (point.latency_us + noise) * factor
    radius = 9 if item.is_best else 5
    return PlotDot(row.key, point.latency_us * factor, item.offer.throughput, swatch, label, tip, radius, spread)
