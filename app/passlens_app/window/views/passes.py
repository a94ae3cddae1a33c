"""The Passes view, which shows where the compile time went."""

from __future__ import annotations

from PySide6.QtCore import QSize, Qt

from passlens.profile.record import Origin, Problem, Run
from passlens.profile.text.frame_notes import graph_breaks, recompiles
from passlens_app.presentation import frames, passes
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.timeline import timeline
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.gallery import Gallery
from passlens_app.window.widgets.table import Table


class PassesView(BaseView):
    title = "Passes"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.stages, self.passes, self.back_end, self.problems, self.timeline = (Chart() for _ in range(5))
        self.table = Table(passes.PASSES, "Filter passes and kernels", tree=True)
        self._building = split(Qt.Orientation.Horizontal, self.back_end, self.problems)
        self._building.setSizes([9_000, 11_000])
        self.charts = Gallery(
            {"Building": self._building, "Graph passes": self.passes},
            {"Timeline": self.timeline},
            spread_from=QSize(1100, 440),
        )
        self.frames = Table(frames.FRAMES, "Filter compiles")
        self.tables = Gallery({"Passes": self.table, frames.TITLE: self.frames})
        self.body.addWidget(self.stages)
        self.arrange(self.charts, self.tables, 0.66)
        for table in (self.table, self.frames):
            table.picked.connect(lambda key: document.select(key[0]))
        for chart in (self.stages, self.passes, self.problems, self.timeline):
            chart.picked.connect(document.select)
        self.back_end.picked.connect(self.rank_by)
        self._shown: Run | None = None
        self._opened: Problem | None = None
        self._stage: str | None = None  # the build step by which the kernels are ranked

    def why_empty(self, run: Run) -> str | None:
        if run.spans:
            return None
        if run.origin is Origin.LOG:
            return "The log has no pass times. The Overview names the setting for them."
        return "No pass has run."

    def show_run(self, run: Run) -> None:
        self.summary.setText(passes.passes_summary(run))
        self.stages.show_figure(passes.stage_shares(run))
        self.passes.show_figure(passes.graph_passes(run))
        self._rank(run)
        self.charts.offer(self._building, not self.problems.figure.notice)
        self.timeline.show_figure(timeline(run))
        self.table.set_rows(passes.pass_rows(run))
        self.frames.set_rows(frames.frame_rows(run))
        self.tables.show_tab(self.frames, bool(run.frames))
        if run is not self._shown:
            self._shown = run
            self.tables.turn_to(self.frames if graph_breaks(run) or recompiles(run) else self.table)
        self._open(run, run.problem(self.document.selection.problem))

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        for chart in (self.passes, self.problems, self.timeline):
            chart.show_key(selection, Selection(problem=selection.problem))
        if (problem := run.problem(selection.problem)) is not self._opened:
            self._open(run, problem)
        current = self.table.current
        if not (isinstance(current, tuple) and current[0] == selection):
            self.table.reveal(passes.pass_path(run, selection))

    def rank_by(self, stage: str) -> None:
        """Ranks the kernels by one build step. Choosing it again ranks them by total build time."""
        self._stage = None if stage == self._stage else stage
        if self.document.run:
            self._rank(self.document.run)

    def _rank(self, run: Run) -> None:
        if self._stage and not any(self._stage in candidate.stages for _, candidate in run.candidates()):
            self._stage = None  # it belongs to another target
        self.back_end.show_key(self._stage)
        self.problems.show_figure(passes.build_by_problem(run, self._stage))

    def _open(self, run: Run, problem: Problem | None) -> None:
        """Shows the build steps of the selected problem, or of all problems."""
        self._opened = problem
        self.back_end.show_figure(passes.build_by_stage(run, problem))
