"""What runs, and what did tuning buy?"""

from __future__ import annotations

from PySide6.QtCore import Qt

from passlens.profile import kernels, units
from passlens.profile.record import Problem, Run, RunState
from passlens_app.presentation.kernels import (
    CANDIDATES,
    KERNELS,
    candidate_rows,
    candidates,
    kernel_rows,
    kernel_times,
    roofline_figure,
    tuning_return,
)
from passlens_app.presentation.selection import Selection
from passlens_app.window.document import Document
from passlens_app.window.views.base import SPREAD_HEIGHT, View, split
from passlens_app.window.widgets.charts import BarChart, Chart
from passlens_app.window.widgets.gallery import Gallery
from passlens_app.window.widgets.table import Table


class KernelsView(View):
    title = "Kernels"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.times, self.candidates, self.returns, self.roofline = BarChart(), BarChart(), Chart(), Chart()
        self.table, self.configs = (
            Table(KERNELS, "Filter kernels"),
            Table(CANDIDATES, "Filter configs"),
        )
        self._analyses = split(Qt.Orientation.Horizontal, self.returns, self.roofline)
        pages = {
            "Times and candidates": split(Qt.Orientation.Horizontal, self.times, self.candidates),
            "Tuning and roofline": self._analyses,
        }
        self.charts = Gallery(pages, SPREAD_HEIGHT)
        self.tables = Gallery({"All kernels": self.table, "Candidates of the selected kernel": self.configs})
        self.arrange(self.charts, self.tables)
        for source in (self.table, self.configs, self.times, self.candidates, self.returns, self.roofline):
            source.picked.connect(document.select)
        self._costliest: Problem | None = None
        self._listed: Problem | None = None

    def why_empty(self, run: Run) -> str | None:
        if run.problems:
            return None
        if run.source:
            return "The log names no kernels. The Overview lists the settings that would record them."
        return (
            "The model computes nothing." if run.state is RunState.FINISHED else "This run has not come to its kernels."
        )

    def show_run(self, run: Run) -> None:
        rows, total = kernel_rows(run), kernels.kernel_sum_us(run)
        self._costliest = next((row for row in rows if row.item.problem.candidates), rows[0]).item.problem
        self._listed = None
        launches = units.counted(len(run.launches), "launch", "launches")
        text = f"{units.counted(len(rows), 'kernel')}{f', {launches}' * bool(run.launches)}."
        if total is not None and run.latency:
            text += f" Their times add up to {units.microseconds(total)};"
            text += f" a whole inference takes {units.microseconds(run.latency.median)}."
        elif run.hardware and run.hardware.device is None and not run.source:
            text += f" Only compiled for {run.target}: build times and resources are real, and nothing was run."
        self.summary.setText(text)
        self.times.show_figure(kernel_times(run))
        self.returns.show_figure(tuning_return(run))
        self.roofline.show_figure(roofline_figure(run, self.document.profile.runs))
        self.charts.offer(self._analyses, not (self.returns.figure.notice and self.roofline.figure.notice))
        self.table.set_rows(rows)

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        problem = run.problem(selection.problem) or self._costliest
        assert problem
        for widget in (self.table, self.times, self.returns, self.roofline):
            widget.show_key(Selection(problem=problem.id))
        if problem is not self._listed:
            self._listed = problem
            self.candidates.show_figure(candidates(run, problem))
            self.configs.set_rows(candidate_rows(problem))
        self.candidates.show_key(selection)
        self.configs.show_key(selection)
