"""The Tradeoff view, which compares the modes by compile time and latency."""

from __future__ import annotations

import math

from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit, QWidget

from passlens.errors import Error
from passlens.profile.analysis import tradeoff
from passlens.profile.record import Origin, Run, RunState
from passlens.profile.text import facts, side_by_side, tradeoff_advice
from passlens_app.presentation.tradeoff import POINTS, point_rows, tradeoff_figure
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView
from passlens_app.window.views.experimenting import CurveButton
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.table import Table

_ONE_LINE_WIDTH = 1000  # from this width, a row of the table needs no second line


class TradeoffView(BaseView):
    title = "Tradeoff"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.chart, self.table = Chart(), Table(POINTS)
        self.table.filter.hide()
        self.inferences = QLineEdit(placeholderText="such as 1e6")
        self.inferences.setFixedWidth(110)
        self.inferences.setToolTip(
            "How many times the model runs after each compile. Leave it empty if you compile once and deploy."
        )
        self.reference, self.estimate = QCheckBox("ONNX Runtime on the CPU"), QCheckBox("Estimate")
        self.estimate.setToolTip(
            "Estimates from the tuner's history what stopping early would give. It is not measured."
        )
        self._controls = QWidget()
        row = QHBoxLayout(self._controls)
        row.setContentsMargins(0, 0, 0, 0)
        for widget in (label("Inferences per compile", bold=True), self.inferences):
            row.addWidget(widget)
        row.addStretch()
        for box in (self.estimate, self.reference):
            box.setChecked(True)
            box.toggled.connect(self.refresh)
            row.addWidget(box)
        self.measure = CurveButton(document)
        answer = QHBoxLayout()
        answer.addWidget(self.summary, 1)
        answer.addWidget(self.measure)
        self.body.insertLayout(0, answer)
        self.body.insertWidget(0, self._controls)
        self.same_work = QCheckBox("The logs have the same model and sizes as the other runs")
        self.same_work.clicked.connect(self._declare)
        self.notes = label(faint=True, wrap=True)
        self.body.addWidget(self.same_work)
        self.body.addWidget(self.notes)
        self.arrange(self.chart, self.table, 0.7)
        self.inferences.textChanged.connect(self.refresh)
        for source in (self.table, self.chart):
            source.picked.connect(lambda number: document.show_run(self.points[number].run))
        self.points: list[tradeoff.Point] = []

    def why_empty(self, run: Run) -> str | None:
        if any(each.compile_s is not None for each in self.shown_runs(run)):
            return None
        if run.origin is Origin.LOG:
            return facts.why_untimed(run)
        return "No compile has finished. Sweep measures all three modes."

    def show_run(self, run: Run) -> None:
        runs, count = self.shown_runs(run), self._count()
        self.points = tradeoff.points(runs)
        if not self.points:
            text = facts.why_untimed(run)
        elif len(self.points) == 1:
            remedy = "Open several logs together." if run.origin is Origin.LOG else "Sweep measures all three modes."
            text = f"{tradeoff_advice.advice(self.points)} {remedy}"
        elif count is None and self.inferences.text().strip():
            text = "Type a number of inferences, such as 5000 or 1e6."
        else:
            text = tradeoff_advice.advice(self.points, count)
        others = (each for each in self.document.profile.runs if not any(each is shown for shown in runs))
        if any(each.state is not RunState.RUNNING for each in others):  # a new run has yet to name its work
            text += " Runs of another model, size or device are left out."
        self.summary.setText(text)
        self.notes.setText("\n".join(side_by_side.notes(runs)))
        self.notes.setVisible(bool(self.notes.text()))
        self._offer_same_work(runs)
        self.measure.show_runs(runs)
        self.chart.show_figure(tradeoff_figure(runs, self.reference.isChecked(), self.estimate.isChecked()))
        self.table.set_rows(point_rows(self.points, count))
        for part in (self.table, self._controls):
            part.setVisible(bool(self.points))
        self.reference.setEnabled(any(each.reference_latency for each in runs))
        for widget in (self.table, self.chart):
            widget.show_key(next((number for number, point in enumerate(self.points) if point.holds(run)), None))

    def resizeEvent(self, event: object) -> None:
        self.table.set_lines(1 if self.width() > _ONE_LINE_WIDTH else 2)

    def shown_runs(self, run: Run) -> list[Run]:
        return tradeoff.comparable(run, self.document.profile.runs)

    def _offer_same_work(self, shown: list[Run]) -> None:
        runs = self.document.profile.runs
        logs = [run for run in runs if run.origin is Origin.LOG]
        self.same_work.setChecked(bool(logs) and all(run.declared_work for run in logs))
        self.same_work.setVisible(self.same_work.isChecked() or (bool(logs) and len(runs) > len(shown)))

    def _declare(self, declared: bool) -> None:
        try:
            self.document.declare_same_work(declared)
        except Error as error:
            self.same_work.setChecked(False)
            self.notes.setText(str(error))
            self.notes.show()

    def _count(self) -> float | None:
        try:
            count = float(self.inferences.text().replace(",", "").replace(" ", ""))
        except ValueError:
            return None
        return count if 0 <= count < math.inf else None
