"""Where did compile time go?"""

from __future__ import annotations

from PySide6.QtCore import Qt

from passlens.profile import passes, units
from passlens.profile.record import Run, RunState
from passlens_app.presentation.passes import PASSES, longest_passes, pass_path, pass_rows, stages
from passlens_app.presentation.timeline import timeline
from passlens_app.window.document import Document
from passlens_app.window.views.base import SPREAD_HEIGHT, View, split
from passlens_app.window.widgets.charts import BarChart, Chart
from passlens_app.window.widgets.gallery import Gallery
from passlens_app.window.widgets.table import Table


class PassesView(View):
    title = "Passes"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.stages, self.longest, self.timeline = BarChart(), BarChart(), Chart()
        self.table = Table(PASSES, "Filter passes and problems", tree=True)
        bars = split(Qt.Orientation.Horizontal, self.stages, self.longest)
        bars.setSizes([9_000, 11_000])
        self.charts = Gallery({"Stages and passes": bars, "Timeline": self.timeline}, SPREAD_HEIGHT)
        self.arrange(self.charts, self.table)
        self.table.picked.connect(lambda key: document.select(key[0]))
        for chart in (self.stages, self.longest, self.timeline):
            chart.picked.connect(document.select)

    def why_empty(self, run: Run) -> str | None:
        if run.spans:
            return None
        return (
            "The log has no pass times. The Overview names the setting for them." if run.source else "No pass has run."
        )

    def show_run(self, run: Run) -> None:
        total = passes.elapsed(run)
        if run.source:
            text = f"The passes add up to {units.seconds(total - passes.remainder(run))}."
        else:
            text = f"The {run.label} compile {'has taken' if run.state is RunState.RUNNING else 'took'} "
            text += f"{units.seconds(total)} with a {run.cache} cache."
            text += f" Passes account for {units.percent(1 - passes.remainder(run) / (total or 1))} of it."
        self.summary.setText(text + " The wheel scrolls bars and zooms the timeline.")
        self.stages.show_figure(stages(run))
        self.longest.show_figure(longest_passes(run))
        self.timeline.show_figure(timeline(run))
        self.table.set_rows(pass_rows(run))

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        self.longest.show_key(selection)
        self.timeline.show_key(selection)
        current = self.table.current
        if not (isinstance(current, tuple) and current[0] == selection):
            self.table.reveal(pass_path(run, selection))
