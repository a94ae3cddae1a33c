"""Which mode should I use?"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pyqtgraph as pg

from passlens.profile import tradeoff, units
from passlens.profile.record import Run
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.views.base import View
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.table import Table
from passlens_app.window.widgets.table_model import Column, Row

_COLUMNS = (
    Column("Mode", lambda run: run.mode),
    Column("Target", lambda run: run.target, 11),
    Column("Precision", lambda run: run.options.get("precision"), 9),
    Column("Compile time", lambda run: run.compile_s, 12, units.seconds, missing=units.NOT_MEASURED),
    Column("Latency", lambda run: run.latency_us, 12, units.microseconds, missing=units.NOT_MEASURED),
    Column("Noise", lambda run: run.latency and run.latency.noise, 8, units.microseconds),
    Column("Verification", lambda run: run.verification.status.replace("_", " "), 11),
)


class TradeoffView(View):
    title = "Tradeoff"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.chart = Chart()
        self.chart.plot.showGrid(True, True, 0.15)
        self.chart.set_axis("bottom", "compile time (s)")
        self.chart.set_axis("left", "latency (ms)")
        self.table = Table(_COLUMNS, "Filter runs")
        self.arrange(self.chart, self.table)
        self.table.picked.connect(lambda number: document.show_run(document.profile.runs[number]))
        self.points: list[tradeoff.Point] = []

    def why_empty(self, run: Run) -> str | None:
        if tradeoff.points(self.document.profile.runs):
            return None
        return "No run has a measured latency yet. Press Sweep, with a target that this machine can run."

    def show_run(self, run: Run) -> None:
        runs = self.document.profile.runs
        self.points = tradeoff.points(runs)
        front = tradeoff.pareto_front(self.points)
        self.summary.setText(_advice(self.points, front))
        self.table.set_rows([Row(number, each) for number, each in enumerate(runs)])
        self.table.show_key(next(number for number, each in enumerate(runs) if each is run))

        chart = self.chart
        chart.begin("Compile time against latency")
        x, y, noise = (
            np.array(values)
            for values in zip(*((p.compile_s, p.latency_us / 1e3, p.noise_us / 1e3) for p in self.points), strict=True)
        )
        chart.plot.plot(
            [p.compile_s for p in front], [p.latency_us / 1e3 for p in front], pen=pg.mkPen(theme.GREY, width=1.5)
        )
        chart.plot.addItem(pg.ErrorBarItem(x=x, y=y, height=2 * noise, pen=theme.current.text))
        colours = [theme.MODES.get(point.run.mode, theme.GREY) for point in self.points]
        pens = [pg.mkPen(theme.current.text, width=2) if point.run is run else pg.mkPen(None) for point in self.points]
        dots = pg.ScatterPlotItem(x, y, size=13, brush=colours, pen=pens)
        dots.sigClicked.connect(self._clicked)
        chart.plot.addItem(dots)
        for number, point in enumerate(self.points):
            verdict = point.run.verification.status.replace("_", " ")
            text = f"{point.run.mode} · {units.microseconds(point.latency_us)} · {verdict}"
            chart.add_text(text, x[number], y[number], (-0.04, -0.15 if number % 2 else 1.15))
        chart.plot.setRange(xRange=(0, x.max() * 1.35), yRange=(0, (y + noise).max() * 1.25), padding=0)

    def _clicked(self, _: Any, dots: Any) -> None:
        self.document.show_run(self.points[dots[0].index()].run)


def _advice(points: list[tradeoff.Point], front: list[tradeoff.Point]) -> str:
    if len(points) == 1:
        return "One run is one point. Press Sweep to measure all three modes."
    sentences = [
        f"{slow.run.mode.capitalize()} repays its longer compile over {quick.run.mode} from "
        f"{units.significant(tradeoff.break_even(quick, slow) or 0)} inferences."
        for quick, slow in itertools.pairwise(front)
    ]
    for point in (point for point in points if point not in front):
        wrong = point.run.verification.status == "failed"
        sentences.append(
            f"{point.run.mode.capitalize()} {'failed verification' if wrong else 'buys nothing beyond noise'}."
        )
    return " ".join(sentences)
