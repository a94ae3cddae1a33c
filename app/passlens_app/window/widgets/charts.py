"""Charts: a plain plot in the window's style, and ranked horizontal bars."""

from __future__ import annotations

import html
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QStackedLayout, QVBoxLayout, QWidget

from passlens_app.window import theme
from passlens_app.window.widgets.labels import label


class Chart(QWidget):
    """A title above a plot, or above a sentence that says why there is nothing to plot."""

    def __init__(self) -> None:
        super().__init__()
        self.title = label(bold=True, wrap=True)
        self.notice = label(faint=True, wrap=True)
        self.notice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.notice.setMargin(16)
        self.plot = pg.PlotWidget(enableMenu=False)
        self.plot.hideButtons()
        self.plot.getPlotItem().layout.setContentsMargins(4, 8, 12, 4)
        for side in ("left", "bottom"):
            axis = self.plot.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setStyle(maxTextLevel=0, maxTickLevel=0)
        self._pages = QStackedLayout()
        self._pages.addWidget(self.plot)
        self._pages.addWidget(self.notice)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.title)
        layout.addLayout(self._pages, 1)

    def begin(self, title: str, notice: str = "") -> None:
        """Empties the chart. With a notice, that is shown in place of the plot."""
        self.title.setText(title)
        self.notice.setText(notice)
        self.plot.clear()
        self._pages.setCurrentWidget(self.notice if notice else self.plot)

    def set_axis(self, side: str, text: str) -> None:
        self.plot.setLabel(side, html.escape(text))

    def add_text(self, text: str, x: float, y: float, anchor: tuple[float, float], colour: str | None = None) -> Any:
        item = pg.TextItem(text, colour or theme.current.text, anchor=anchor)
        item.setPos(x, y)
        self.plot.addItem(item, ignoreBounds=True)
        return item


@dataclass(frozen=True)
class Bar:
    key: Hashable
    name: str
    value: float
    colour: str
    caption: str
    error: float = 0.0


class BarChart(Chart):
    """Shows as many of its bars as have room for their names, from the first down."""

    picked = Signal(object)
    _ROW_PIXELS, _AXIS_PIXELS = 19, 56

    def __init__(self) -> None:
        super().__init__()
        self.bars: Sequence[Bar] = ()
        self._shown: Sequence[Bar] = ()
        self._title, self._empty = "", ""
        self._selected: Hashable = None
        self.plot.setMouseEnabled(False, False)
        self.plot.invertY(True)
        self.plot.getAxis("left").setStyle(tickLength=0, tickTextOffset=6)
        self.plot.getAxis("left").setTextPen(theme.current.text)
        self.plot.scene().sigMouseClicked.connect(self._clicked)

    def set_bars(self, title: str, axis: str, bars: Sequence[Bar], when_empty: str = "") -> None:
        self._title, self.bars, self._empty = title, bars, when_empty
        self.set_axis("bottom", axis)
        self._draw()

    def show_key(self, key: Hashable) -> None:
        if key != self._selected:
            self._selected = key
            self._draw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._draw()

    def _draw(self) -> None:
        room = max((self.height() - self.title.height() - self._AXIS_PIXELS) // self._ROW_PIXELS, 1)
        shown = self._shown = self.bars[:room]
        cut = f" (first {len(shown)} of {len(self.bars)})" * (len(shown) < len(self.bars))
        self.begin(self._title + cut, "" if shown else self._empty or " ")
        if not shown:
            return
        metrics, rows = self.fontMetrics(), np.arange(len(shown))
        values = np.array([bar.value for bar in shown])
        names = [metrics.elidedText(bar.name, Qt.TextElideMode.ElideRight, self.width() // 2) for bar in shown]
        names_width = max(map(metrics.horizontalAdvance, names)) + 14
        self.plot.getAxis("left").setWidth(names_width)
        self.plot.getAxis("left").setTicks([list(enumerate(names))])
        pens = [pg.mkPen(theme.current.text, width=2) if bar.key == self._selected else pg.mkPen(None) for bar in shown]
        self.plot.addItem(
            pg.BarGraphItem(x0=0, y=rows, width=values, height=0.68, brushes=[bar.colour for bar in shown], pens=pens)
        )
        errors = np.array([bar.error for bar in shown])
        if errors.any():
            self.plot.addItem(pg.ErrorBarItem(x=values, y=rows, width=2 * errors, pen=theme.current.text))
        for row, bar in enumerate(shown):
            self.add_text(bar.caption, bar.value + bar.error, row, (0, 0.5))
        # Each caption needs room between its bar's end and the chart's.
        pixels = max(self.width() - names_width - 20, 1)
        reach = max(
            (bar.value + bar.error) / max(1 - (metrics.horizontalAdvance(bar.caption) + 12) / pixels, 0.2)
            for bar in shown
        )
        self.plot.setRange(xRange=(0, reach or 1), yRange=(-0.6, max(len(shown), min(room, 5)) - 0.4), padding=0)

    def _clicked(self, event: Any) -> None:
        row = round(self.plot.getViewBox().mapSceneToView(event.scenePos()).y())
        if 0 <= row < len(self._shown):
            self.picked.emit(self._shown[row].key)
