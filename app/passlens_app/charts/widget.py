"""Draws any kind of figure, on screen or on a report's painter."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, QSizeF
from PySide6.QtGui import QPainter, QResizeEvent

from passlens_app.charts.bars import BarsPanel, SharesPanel
from passlens_app.charts.diagram import DiagramPanel
from passlens_app.charts.panel import Panel
from passlens_app.charts.scatter import ScatterPanel
from passlens_app.charts.tiles import TilesPanel
from passlens_app.charts.timeline import TimelinePanel
from passlens_app.presentation.colours import LIGHT, Theme
from passlens_app.presentation.figures import Bars, Diagram, Figure, ScatterPlot, Shares, Tiles, Timeline

PANELS: dict[type[Figure], type[Panel]] = {
    Figure: Panel,
    Bars: BarsPanel,
    Shares: SharesPanel,
    ScatterPlot: ScatterPanel,
    Timeline: TimelinePanel,
    Tiles: TilesPanel,
    Diagram: DiagramPanel,
}


class FigureWidget(pg.GraphicsView):
    def __init__(self) -> None:
        self._panels: dict[type[Panel], Panel] = {}
        super().__init__(background=None)
        self.figure, self.theme = Figure(""), LIGHT
        self.selected: frozenset[Hashable] = frozenset()

    @property
    def panel(self) -> Panel:
        """The panel for the figure's kind. It is created on first use and then kept."""
        kind = Panel if self.figure.notice else PANELS[type(self.figure)]
        if kind not in self._panels:
            self._panels[kind] = kind()
            self.addItem(self._panels[kind])
            self.panel_added(self._panels[kind])
        return self._panels[kind]

    def panel_added(self, panel: Panel) -> None:
        """Lets a subclass connect to a new panel."""

    def redraw(self, pixel_ratio: float | None = None) -> None:
        current = self.panel
        current.pixel_ratio = pixel_ratio or self.devicePixelRatioF()
        for panel in self._panels.values():
            panel.setVisible(panel is current)
        current.show_figure(self.figure, self.theme, self.selected, QRectF(QPointF(), QSizeF(self.size())))

    def draw_on(self, painter: QPainter, area: QRectF) -> None:
        """Paints the current figure as vectors and real text.

        Do not scale the painter: dots and lines would not follow.
        """
        self.scene().render(painter, area, QRectF(QPointF(), area.size()))

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if self._panels:
            self.resized()

    def resized(self) -> None:
        self.redraw()


@functools.cache
def _hidden_widget() -> FigureWidget:
    return FigureWidget()


def draw_figure(painter: QPainter, area: QRectF, figure: Figure, theme: Theme) -> None:
    view, pixels = _hidden_widget(), area.toRect()
    view.figure, view.theme = figure, theme
    view.resize(pixels.size())
    view.redraw(painter.device().devicePixelRatioF())
    view.draw_on(painter, QRectF(pixels))
