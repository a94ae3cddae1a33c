"""The Deploy view, which recommends a run by throughput, within limits on latency and error."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QStackedWidget

from passlens.errors import Error
from passlens.flags.declaration import flags_of
from passlens.profile.analysis import deployment
from passlens.profile.record import Run
from passlens.profile.text import deployment_advice, facts
from passlens_app.presentation.deployment import (
    DEPLOY_COLUMNS,
    GENERATION_COLUMNS,
    deploy_columns,
    deploy_rows,
    deployment_figure,
)
from passlens_app.presentation.generation import step_figure
from passlens_app.presentation.sizes import size_figure
from passlens_app.presentation.tables import Row
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.table import Table

_FLAGS = flags_of(deployment.Limits)
_EXAMPLES = {"max_latency": "such as 5ms", "max_error": "such as 1e-3"}
_HOW_TO_SWEEP = (
    "To compare more runs, give a dimension several sizes (1,8,32) or choose several precisions, and press Sweep."
)


class DeployView(BaseView):
    title = "Deploy"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.chart, self.table, self._stack = Chart(), Table(DEPLOY_COLUMNS), QStackedWidget()
        self._tables = self.table, Table(GENERATION_COLUMNS)
        for table in self._tables:
            table.filter.hide()
            table.set_lines(2)
            self._stack.addWidget(table)
        self.limits = {name: QLineEdit(placeholderText=_EXAMPLES[name]) for name in _FLAGS}
        controls = QHBoxLayout()
        for name, field in self.limits.items():
            field.setFixedWidth(110)
            field.setToolTip(_FLAGS[name].help)
            field.textChanged.connect(self.refresh)
            controls.addWidget(label(_FLAGS[name].title, bold=True))
            controls.addWidget(field)
        controls.addStretch()
        self.body.insertLayout(0, controls)
        self.by_size = Chart()
        self.arrange(split(Qt.Orientation.Horizontal, self.by_size, self.chart), self._stack)
        self._rows: list[Row] = []
        for source in (*self._tables, self.chart):
            source.picked.connect(lambda number: document.show_run(self._rows[number].item.run))

    def why_empty(self, run: Run) -> str | None:
        return None if any(each.latency_us for each in self.shown_runs(run)) else facts.why_untimed(run)

    def shown_runs(self, run: Run) -> list[Run]:
        return list(deployment.around(run, self.document.profile.runs).runs)

    def show_run(self, run: Run) -> None:
        mistake = self._read_limits()
        choosing = deployment.around(run, self.document.profile.runs, self.document.limits)
        advice = deployment_advice.advice(choosing) + ("" if choosing.has_choices else f" {_HOW_TO_SWEEP}")
        self.summary.setText(mistake or advice)
        self._rows = deploy_rows(choosing)
        self.chart.show_figure(deployment_figure(choosing))
        self.by_size.setVisible(bool(run.by_size or run.generation))
        self.by_size.show_figure(
            (step_figure if run.generation else size_figure)(run, self.document.limits.max_latency)
        )
        self.table = self._tables[deploy_columns(choosing) is GENERATION_COLUMNS]
        self._stack.setCurrentWidget(self.table)
        self.table.set_rows(self._rows)
        current = next((row.key for row in self._rows if row.item.run is run), None)
        for widget in (self.table, self.chart):
            widget.show_key(current)

    def _read_limits(self) -> str | None:
        """Stores the typed limits in the document, for the advice and reports. Returns why one is invalid, if it is."""
        texts = {name: text for name, field in self.limits.items() if (text := field.text().strip())}
        try:
            values = {name: _FLAGS[name].read([text], f"'{_FLAGS[name].title}'") for name, text in texts.items()}
        except Error as error:
            self.document.set_limits(deployment.NO_LIMITS)
            return str(error)
        self.document.set_limits(deployment.Limits(**values))
        return None
