"""The Overview, which shows a run's headline figures, findings and main charts."""

from __future__ import annotations

from PySide6.QtCore import Qt, QUrl
from PySide6.QtWidgets import QTextBrowser

from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.record import Run
from passlens.profile.text.findings import Finding, findings
from passlens_app.presentation import colours
from passlens_app.presentation.headline import headline
from passlens_app.presentation.inference import layer_times
from passlens_app.presentation.kernels import kernel_times
from passlens_app.presentation.passes import main_compile_figure, stage_shares
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.timeline import timeline
from passlens_app.presentation.tradeoff import tradeoff_figure
from passlens_app.window import idle_queue, theme
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.labels import escaped

_ROOMY = 800  # the height from which there is a second row of charts


class OverviewView(BaseView):
    title = "Overview"
    has_banner = False

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.tiles, self.stages, self.compile, self.inference, self.timeline, self.tradeoff = (
            Chart() for _ in range(6)
        )
        self.text = QTextBrowser(openLinks=False)
        self.text.document().setDocumentMargin(8)
        self.findings: list[Finding] = []
        self._page = ""
        self._more = split(Qt.Orientation.Horizontal, self.timeline, self.tradeoff)
        self.summary.hide()
        for widget in (self.tiles, self.text, self.stages):
            self.body.addWidget(widget)
        self.body.addWidget(split(Qt.Orientation.Horizontal, self.compile, self.inference), 4)
        self.body.addWidget(self._more, 5)
        self.text.document().documentLayout().documentSizeChanged.connect(self._fit)
        self.text.anchorClicked.connect(self._follow)
        self.tiles.picked.connect(document.reveal)
        document.headline_changed.connect(self._show_headline)
        for chart in (self.stages, self.compile, self.timeline):
            chart.picked.connect(lambda key: document.reveal("Passes", key if isinstance(key, Selection) else None))
        self.inference.picked.connect(self._explain)
        self.tradeoff.picked.connect(lambda _: document.reveal("Tradeoff"))

    def show_run(self, run: Run) -> None:
        runs = self.document.profile.runs
        self._show_headline()
        self.stages.show_figure(stage_shares(run))
        self.compile.show_figure(main_compile_figure(run))
        tree = layer_tree(run)  # only the layers have the host's time
        self.inference.show_figure(layer_times(run) if tree.has_modules or tree.hosted else kernel_times(run))
        idle_queue.later(self, self._show_more)
        self.findings = findings(run, runs)
        rows = "".join(_row(number, finding) for number, finding in enumerate(self.findings))
        page = f'<table width="100%" cellpadding="2" cellspacing="0">{rows}</table>' if rows else "No findings yet."
        if page != self._page:
            self._page = page
            self.text.setHtml(page)

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        for chart in (self.compile, self.inference, self.timeline):
            chart.show_key(selection, Selection(problem=selection.problem), Selection(layer=selection.layer))

    def resizeEvent(self, event: object) -> None:
        is_roomy = self.height() >= _ROOMY
        if is_roomy and self._more.isHidden():
            idle_queue.later(self, self._show_more)
        self._more.setVisible(is_roomy)
        self._fit()

    def _show_headline(self) -> None:
        if run := self.document.run:
            self.tiles.show_figure(headline(run))

    def _show_more(self) -> None:
        """Draws the timeline and the tradeoff chart if the window is tall enough. They are the slowest to draw."""
        if (run := self.document.run) and not self._more.isHidden():
            self.timeline.show_figure(timeline(run))
            self.tradeoff.show_figure(tradeoff_figure(tradeoff.comparable(run, self.document.profile.runs)))

    def _fit(self) -> None:
        self.text.setFixedHeight(min(round(self.text.document().size().height()) + 4, max(self.height() * 2 // 5, 60)))

    def _explain(self, selection: Selection) -> None:
        if selection.layer and (layers := self.document.layers):
            self.document.reveal("Layers", layers.completed(selection))
        else:
            self.document.reveal("Kernels", selection)

    def _follow(self, link: QUrl) -> None:
        finding = self.findings[int(link.toString())]
        self.document.reveal(
            finding.evidence or "",
            Selection(finding.span, finding.problem, finding.config, finding.layer, finding.variant),
        )


def _row(number: int, finding: Finding) -> str:
    red = theme.current.tone(colours.RED)
    mark = f'<td width="12" style="color:{red if finding.alarming else theme.current.faint}">•</td>'
    style = f' style="color:{red}; font-weight:600"' if finding.alarming else ""
    link = f'<a href="{number}" style="text-decoration:none">{finding.evidence}&nbsp;›</a>' if finding.evidence else ""
    return f'<tr>{mark}<td{style}>{escaped(finding.text)}</td><td align="right" width="72">{link}</td></tr>'
