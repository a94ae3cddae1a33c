"""The Kernels view, which shows each kernel's time, what bounds it, its candidates, and what tuning gained."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QVBoxLayout, QWidget

from passlens.profile.analysis.bounds import KernelBound, by_saving, kernel_bounds, time_shares
from passlens.profile.analysis.kernels import KernelSummary
from passlens.profile.record import Origin, Run, RunState
from passlens.profile.text import winners
from passlens.profile.text.bounds import sentence, summary
from passlens_app.presentation import bounds, counter_runs, kernels, segments, variants, wins
from passlens_app.presentation.configs import abbreviation_key
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.roofline import roofline_figure
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.views.counter_button import CounterButton
from passlens_app.window.views.phase_list import PhaseList
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.gallery import Gallery
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.table import Table

_ALL_COLUMNS_WIDTH = 1000
# The view's least width for each of these columns. The details pane, which narrows the view, has them all.
_CANDIDATE_WIDTHS = {"Waves": 1300, "Loop": 1200, **dict.fromkeys(["Limited by", "Last wave", "Shared"], 1000)}


class ExplainedTable(QWidget):
    """A table under a sentence that sums it up."""

    def __init__(self, columns: Sequence[Column], filter_hint: str = "") -> None:
        super().__init__()
        self.text, self.table = label(wrap=True), Table(columns, filter_hint)
        self.table.filter.setVisible(bool(filter_hint))
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        column.addWidget(self.text)
        column.addWidget(self.table, 1)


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
        self.bounds = ExplainedTable(bounds.BOUNDS, "Filter by kernel, layer or cause")
        self.bounds.table.set_lines(2)
        self.counters = Table(bounds.COUNTERS, "Filter by kernel, layer or node")
        self.side_by_side = ExplainedTable(wins.SIDE_BY_SIDE)
        self.side_by_side.text.setToolTip("Select a candidate to set it beside the winner.")
        self.tables = Gallery(
            {"All kernels": self.table, "Candidates": self.configs, "Side by side": self.side_by_side},
            {"Bounds": self.bounds, "Counters": self.counters, "Variants of the model": self.variants},
            {"Segments": self.segments, "Segment times": self.segment_times},
        )
        self.phase, heading = PhaseList(document), QHBoxLayout()
        heading.addWidget(self.summary, 1)
        heading.addWidget(self.phase)
        self.body.insertLayout(0, heading)
        self.config_key = label(faint=True, wrap=True)
        self.why, self.ranking, self.read_counters = label(wrap=True), QComboBox(), CounterButton(document)
        self.why.setMinimumHeight(2 * self.why.fontMetrics().lineSpacing())  # so that selecting moves nothing
        self.body.addWidget(self.why)
        self.ranking.addItems(["Rank by time", "Rank by time that could be saved"])
        self.ranking.currentIndexChanged.connect(self._rank)
        self.body.addLayout(row := QHBoxLayout())
        row.addWidget(self.config_key, 1)
        for widget in (self.ranking, self.read_counters):
            row.addWidget(widget, 0, Qt.AlignmentFlag.AlignRight)
        row.insertStretch(1)
        self.arrange(self.charts, self.tables)
        for source in (
            self.table,
            self.configs,
            self.bounds.table,
            self.counters,
            self.variants,
            self.times,
            self.candidates,
            self.returns,
            self.roofline,
        ):
            source.picked.connect(document.select)
        document.chart_wanted.connect(self._turn_to_chart)
        self._kernels: list[KernelSummary] = []
        self._bounds: dict[str, KernelBound] = {}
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

    def alarms(self, run: Run) -> list[str]:
        failure = counter_runs.failure(run, self.document.profile.runs)
        return [*([failure] if failure else []), *super().alarms(run)]

    def show_run(self, run: Run) -> None:
        self.phase.show_run(run)
        recorded, run = run, self.document.phase_of(run)
        rows, runs = kernels.kernel_rows(run), self.document.profile.runs
        self._bounds = kernel_bounds(run, runs)
        can_rank = any(bound.saving_us for bound in self._bounds.values())
        self.ranking.setVisible(can_rank)
        if can_rank and self.ranking.currentIndex():
            judged = by_saving(self._bounds)
            places = {bound.kernel.problem.id: place for place, bound in enumerate(judged)}
            rows.sort(key=lambda row: places.get(row.item.problem.id, len(places)))
            self.times.show_figure(bounds.kernel_savings(run, runs))
        else:
            judged = list(self._bounds.values())
            self.times.show_figure(kernels.kernel_times(run))
        self._kernels = [row.item for row in rows]
        self.summary.setText(kernels.kernels_summary(run))
        counted = bounds.with_counters(judged)
        self.bounds.text.setText(summary(time_shares(self._bounds), run))
        self.bounds.table.set_rows(bounds.bound_rows(run, judged))
        self.counters.set_rows(bounds.bound_rows(run, counted))
        self.tables.show_tab(self.bounds, bool(judged))
        self.tables.show_tab(self.counters, bool(counted))
        self.read_counters.show_run(recorded, bool(counted) or run is not recorded)  # only a step is counted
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
            if name == "savings":
                self.ranking.setCurrentIndex(1)
            chart = {"tuning": self.returns, "roofline": self.roofline}.get(name)
            self.charts.turn_to(self._analyses if chart and not chart.figure.notice else self._timings)

    def _rank(self, is_by_saving: int) -> None:
        self.refresh()
        self.charts.turn_to(self._timings)
        if is_by_saving:
            self.tables.turn_to(self.bounds)

    def resizeEvent(self, event: object) -> None:
        self.table.hide_columns(["Layers"] if self.width() < _ALL_COLUMNS_WIDTH else [])
        self.configs.hide_columns([title for title, width in _CANDIDATE_WIDTHS.items() if self.width() < width])

    def show_selection(self, run: Run) -> None:
        """Shows the selected kernel's candidates, or the costliest kernel's if none is selected."""
        selection, run = self.document.selection, self.document.phase_of(run)
        layers = Layers.of(run)
        for table in (self.table, self.bounds.table, self.counters):
            table.show_key(Selection(problem=selection.problem))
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
        bound = self._bounds.get(kernel.problem.id)
        self.why.setText(f"{kernel.label}. {sentence(bound)}" if bound else "")
        self.why.setVisible(bound is not None)
        other = winners.compared_with(run, kernel.problem, selection.config)
        self.tables.show_tab(self.side_by_side, other is not None)
        if other:
            self.side_by_side.text.setText(winners.why_it_won(run, kernel.problem, other))
            self.side_by_side.table.set_rows(wins.side_by_side(run, kernel.problem, other))
        self.candidates.show_key(selection)
        self.configs.show_key(selection)
        if selection.variant and selection != self.variants.current:
            self.tables.turn_to(self.variants)
        self.variants.show_key(selection)
