"""The Skipped view, which shows the configs that were skipped, the reasons, and their cost."""

from __future__ import annotations

from PySide6.QtCore import Qt

from passlens.profile.analysis import kernels
from passlens.profile.record import Origin, Run, SkipKind
from passlens.profile.text import units
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.skips import SKIPS, skip_rows, skips_by_problem, skips_by_reason, skips_summary
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.table import Table

_WHOLE_REASON_WIDTH = 1100


class SkippedView(BaseView):
    title = "Skipped"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.reasons, self.problems = Chart(), Chart()
        self.table = Table(SKIPS, "Filter by kernel, layer, config, outcome or reason")
        charts = split(Qt.Orientation.Horizontal, self.reasons, self.problems)
        self.arrange(charts, self.table, 0.4)
        self.table.picked.connect(document.select)
        self.problems.picked.connect(self._problem_picked)
        self.reasons.picked.connect(self._filter)
        self.table.filter.textChanged.connect(self._mark_reason)

    def why_empty(self, run: Run) -> str | None:
        if any(candidate.outcome.skipped for _, candidate in run.candidates()):
            return None
        if not run.reports_tuning:
            return f"The tuning of this run is unknown: {run.unknown['tuning problems']}."
        if run.origin is Origin.LOG:
            return "The log shows no skipped config."
        if not run.capabilities.search_space:
            return "No config was skipped."
        tried = units.counted(kernels.candidate_count(run), "candidate")
        hint = "" if run.mode == "max" else "\nMax mode searches every config, and prunes those that cannot win."
        return f"This {run.label} run skipped none of its {tried}.{hint}"

    def show_run(self, run: Run) -> None:
        self.summary.setText(skips_summary(run))
        self.reasons.show_figure(skips_by_reason(run))
        self.problems.show_figure(skips_by_problem(run))
        self.table.set_rows(skip_rows(run))

    def show_selection(self, run: Run) -> None:
        self.table.show_key(self.document.selection)
        self.problems.show_key(*Layers.of(run).problem_keys(self.document.selection))

    def resizeEvent(self, event: object) -> None:
        self.table.set_lines(1 if self.width() > _WHOLE_REASON_WIDTH else 2)

    def _problem_picked(self, selection: Selection) -> None:
        self.document.select(selection)
        if self.document.run and (problem := self.document.run.problem(selection.problem)):
            self._filter(kernels.problem_labels(self.document.run)[problem.id])

    def _mark_reason(self, text: str) -> None:
        self.reasons.show_key(*(kind for kind in SkipKind if kind == text))

    def _filter(self, text: str) -> None:
        """Filters the table by this text, or clears the filter if it already has that text."""
        self.table.filter.setText("" if self.table.filter.text() == text else text)
