"""The Overview, which shows a run's headline figures, its conclusion, what to change, and its main charts."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import Qt

from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.record import Run, RunState
from passlens.profile.text.findings import Finding
from passlens_app.presentation.advice import opening
from passlens_app.presentation.headline import headline
from passlens_app.presentation.inference import layer_times
from passlens_app.presentation.kernels import kernel_times
from passlens_app.presentation.passes import main_compile_figure, stage_shares
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.timeline import timeline
from passlens_app.presentation.tradeoff import tradeoff_figure
from passlens_app.window import idle_queue
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.advice import AdvicePanel
from passlens_app.window.widgets.charts import Chart

_ROOMY = 800  # the height from which there is a second row of charts


class OverviewView(BaseView):
    title = "Overview"
    has_banner = False

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.tiles, self.stages, self.compile, self.inference, self.timeline, self.tradeoff = (
            Chart() for _ in range(6)
        )
        self.advice = AdvicePanel(document)
        self._advised: object = None  # the runs from which the advice was last worked out
        self._more = split(Qt.Orientation.Horizontal, self.timeline, self.tradeoff)
        self.summary.hide()
        for widget in (self.tiles, self.advice, self.stages):
            self.body.addWidget(widget)
        self.body.addWidget(split(Qt.Orientation.Horizontal, self.compile, self.inference), 4)
        self.body.addWidget(self._more, 5)
        self.advice.explained.connect(self._show_evidence)
        self.tiles.picked.connect(self._open_tile)
        document.headline_changed.connect(self._show_headline)
        document.limits_changed.connect(self.refresh)
        for chart in (self.stages, self.compile, self.timeline):
            chart.picked.connect(partial(document.reveal, "Passes"))
        self.inference.picked.connect(self._explain)
        self.tradeoff.picked.connect(lambda _: document.reveal("Tradeoff"))

    def show_run(self, run: Run) -> None:
        self._show_headline()
        self._show_advice(run)
        self.stages.show_figure(stage_shares(run))
        self.compile.show_figure(main_compile_figure(run))
        tree = layer_tree(run)  # only the layers have the host's time
        self.inference.show_figure(layer_times(run) if tree.has_modules or tree.hosted else kernel_times(run))
        idle_queue.later(self, self._show_more)

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        for chart in (self.compile, self.inference, self.timeline):
            chart.show_key(selection, Selection(problem=selection.problem), Selection(layer=selection.layer))

    def resizeEvent(self, event: object) -> None:
        is_roomy = self.height() >= _ROOMY
        if is_roomy and self._more.isHidden():
            idle_queue.later(self, self._show_more)
        self._more.setVisible(is_roomy)
        self.advice.limit_height(max(self.height() * 9 // 20, 60))

    def _show_advice(self, run: Run) -> None:
        """Works out the advice, unless only another run's compile has gone on. For a large run it is slow."""
        runs = self.document.profile.runs
        limits = self.document.limits
        sources = id(run), limits, [(id(each), each.state, each.name) for each in runs]
        if self.document.busy and run.state is not RunState.RUNNING and sources == self._advised:
            self.advice.refresh()
        else:
            self._advised = sources
            self.advice.show_advice(run, opening(run, runs, limits=limits))

    def _show_headline(self) -> None:
        if run := self.document.run:
            self.tiles.show_figure(headline(run))

    def _show_more(self) -> None:
        """Draws the timeline and the tradeoff chart if the window is tall enough. They are the slowest to draw."""
        if (run := self.document.run) and not self._more.isHidden():
            self.timeline.show_figure(timeline(run))
            self.tradeoff.show_figure(tradeoff_figure(tradeoff.comparable(run, self.document.profile.runs)))

    def _open_tile(self, view: str) -> None:
        self.document.show_prompt(view == "Layers")  # only the time to first token leads there
        self.document.reveal(view)

    def _explain(self, selection: Selection) -> None:
        self.document.show_prompt(False)  # this chart is of a step
        if selection.layer and (layers := self.document.layers):
            self.document.reveal("Layers", layers.completed(selection))
        else:
            self.document.reveal("Kernels", selection)

    def _show_evidence(self, finding: Finding) -> None:
        selection = Selection(finding.span, finding.problem, finding.config, finding.layer, finding.variant)
        self.document.reveal(finding.evidence or self.title, selection)
        self.document.chart_wanted.emit(finding.chart or "")
        self.document.said.emit(finding.text)
