"""The Kernels view, which shows each kernel's time, its candidates, and what tuning gained."""

from __future__ import annotations

from PySide6.QtCore import QSize, Qt

from passlens.profile.analysis.kernels import KernelSummary
from passlens.profile.record import Origin, Run, RunState
from passlens_app.presentation import kernels, segments, variants
from passlens_app.presentation.configs import abbreviation_key
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.roofline import roofline_figure
from passlens_app.presentation.selection import Selection
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.gallery import Gallery
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.table import Table

_ALL_COLUMNS_WIDTH = 1000


class KernelsView(BaseView):
    title = "Kernels"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.times, self.candidates, self.returns, self.roofline = (Chart() for _ in range(4))
        self.table = Table(kernels.KERNELS, "Filter by kernel, layer or node")
        self.configs = Table(kernels.CANDIDATES, "Filter configs")
        self._analyses = split(Qt.Orientation.Horizontal, self.returns, self.roofline)
        self._timings = split(Qt.Orientation.Horizontal, self.times, self.candidates)
        self.charts = Gallery(
            {"Times and candidates": self._timings},
            {"Tuning and roofline": self._analyses},
            spread_from=QSize(0, 470),
        )
        self.segments, self.segment_times = Table(segments.SEGMENTS, "Filter segments and their nodes"), Chart()
        self.variants = Table(variants.VARIANTS, "Filter variants")
        self.tables = Gallery(
            {"All kernels": self.table, "Candidates": self.configs, "Variants of the model": self.variants},
            {"Segments": self.segments, "Segment times": self.segment_times},
        )
        self.config_key = label(faint=True, wrap=True)
        self.body.addWidget(self.config_key)
        self.arrange(self.charts, self.tables)
        for source in (
            self.table,
            self.configs,
            self.variants,
            self.times,
            self.candidates,
            self.returns,
            self.roofline,
        ):
            source.picked.connect(document.select)
        document.chart_wanted.connect(self._turn_to_chart)
        self._kernels: list[KernelSummary] = []
        self._listed: KernelSummary | None = None

    def why_empty(self, run: Run) -> str | None:
        if run.problems:
            return None
        if run.segments and run.state is RunState.FINISHED:
            return "No kernel was compiled: ONNX Runtime runs all of this model."
        if run.origin is Origin.LOG:
            return "The log names no kernels. The Overview lists the settings that would record them."
        if run.state is RunState.FINISHED:
            return "The model computes nothing."
        return "This run has not reached its kernels."

    def show_run(self, run: Run) -> None:
        rows = kernels.kernel_rows(run)
        self._kernels = [row.item for row in rows]
        self.summary.setText(kernels.kernels_summary(run))
        self.times.show_figure(kernels.kernel_times(run))
        self.returns.show_figure(kernels.tuning_gains(run))
        self.roofline.show_figure(roofline_figure(run, self.document.profile.runs))
        self.charts.offer(self._analyses, not (self.returns.figure.notice and self.roofline.figure.notice))
        self.table.set_rows(rows)
        self.variants.set_rows(variants.variant_rows(run))
        self.tables.show_tab(self.variants, bool(run.variants))
        self.segments.set_rows(segments.segment_rows(run.segments))
        self.segment_times.show_figure(segments.segment_times(run))
        for page in (self.segments, self.segment_times):
            self.tables.show_tab(page, bool(run.segments))

    def _turn_to_chart(self, name: str) -> None:
        if self.isVisible():
            chart = {"tuning": self.returns, "roofline": self.roofline}.get(name)
            self.charts.turn_to(self._analyses if chart and not chart.figure.notice else self._timings)

    def resizeEvent(self, event: object) -> None:
        self.table.hide_columns(["Layers"] if self.width() < _ALL_COLUMNS_WIDTH else [])

    def show_selection(self, run: Run) -> None:
        """Shows the selected kernel's candidates, or the costliest kernel's if none is selected."""
        selection = self.document.selection
        layers = Layers.of(run)
        self.table.show_key(Selection(problem=selection.problem))
        for chart in (self.times, self.returns, self.roofline):
            chart.show_key(*layers.problem_keys(selection))
        costliest = next((kernel for kernel in self._kernels if kernel.problem.candidates), self._kernels[0])
        kernel = next((kernel for kernel in self._kernels if kernel.problem.id == selection.problem), costliest)
        if kernel is not self._listed:
            self._listed = kernel
            self.candidates.show_figure(kernels.candidates(run, kernel.problem))
            key = abbreviation_key(each.config for each in kernel.problem.candidates)
            self.config_key.setText(f"{key} Hover over one for more.")
            self.config_key.setVisible(bool(key))
            self.configs.set_rows(
                kernels.candidate_rows(run, kernel.problem, kernel.label, layers.aliases[kernel.problem.id])
            )
            self.tables.tabs.setTabText(1, f"Candidates of {kernel.label}".replace("&", "&&"))
        self.candidates.show_key(selection)
        self.configs.show_key(selection)
        if selection.variant and selection != self.variants.current:
            self.tables.turn_to(self.variants)
        self.variants.show_key(selection)
