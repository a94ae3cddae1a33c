"""A themed pyqtgraph axis with plainly formatted numbers."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from passlens_app.charts.fonts import LINE, font
from passlens_app.presentation.colours import Theme

_Ticks = list[tuple[float, list[float]]]  # for each level, its spacing and its values
_LOG_FACTORS = (8, (1, 2, 3, 5, 7)), (3, (1, 2, 5)), (1, (1,))  # by how many labels a decade has room for
_TEXT_GAP, _OVERHANG = 5, 11


class PlainAxis(pg.AxisItem):
    def __init__(self, side: str) -> None:
        super().__init__(side)
        self.counts = False  # whether ticks are only at whole numbers
        self._look: object = None
        self.enableAutoSIPrefix(False)  # a figure's titles name their units
        self.label.setFont(font().qt)
        self.setStyle(tickFont=font().qt, maxTickLevel=0, tickLength=0, tickAlpha=255, autoExpandTextSpace=False)
        self.setStyle(tickTextOffset=_TEXT_GAP if side == "left" else 3)
        self.setTickDensity(2 if side == "left" else 1.5)

    def apply_theme(self, theme: Theme, title: str = "", names: bool = False) -> None:
        """Sets the colours and the title. An axis of `names` has no grid, and uses the normal text colour."""
        if (theme, title, names) == self._look:
            return
        self._look = theme, title, names
        self.setPen(theme.line if self.orientation == "bottom" else pg.mkPen(None))
        self.setTickPen(pg.mkPen(None) if names else theme.grid)
        self.setTextPen(theme.text if names else theme.faint)
        self.setGrid(False if names else 255)
        self.setLabel(html.escape(title))
        if self.orientation == "bottom":
            self.setHeight(2 * LINE + 1)

    def fit_width(self, texts: Sequence[str] | None = None) -> None:
        """Sets the width to fit these texts, or the tick labels. pyqtgraph would measure them only while painting."""
        if texts is None:
            ticks = self.tickValues(*self.range, self.height())
            texts = [text for spacing, values in ticks for text in self.tickStrings(values, 1, spacing)]
        title = LINE + 2 if self.labelText else 0
        self.setWidth(math.ceil(max(map(font().width, texts), default=0)) + _TEXT_GAP + 2 + title)

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        least = 1 if self.counts else 0
        return [(max(spacing, least), offset) for spacing, offset in super().tickSpacing(low, high, size)]

    def logTickValues(self, low: float, high: float, size: float, decades: _Ticks) -> _Ticks:
        """Returns readable logarithmic ticks. pyqtgraph's nine per decade overlap, and a narrower view may get none."""
        if high - low < 0.8:
            [(step, _)] = self.tickSpacing(10**low, 10**high, size)
            multiples = range(math.ceil(10**low / step), math.floor(10**high / step) + 1)
            return [(step, [math.log10(step * multiple) for multiple in multiples])]
        room = size / (high - low) / (50 if self.orientation == "bottom" else 22)  # labels in a decade
        if room < 1:
            return decades
        factors = next(factors for least, factors in _LOG_FACTORS if room >= least)
        powers = range(math.floor(low), math.ceil(high))
        return [(1, [power + math.log10(factor) for power in powers for factor in factors])]

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        plain = [10**value if self.logMode else round(value * scale, 12) for value in values]
        return [f"{value or 0:,.9g}" for value in plain]

    def boundingRect(self) -> QRectF:
        """Adds room for a tick label at each end, which pyqtgraph would leave out."""
        across, down = (0, LINE / 2) if self.orientation == "left" else (_OVERHANG, 0)
        area: QRectF = super().boundingRect()
        return area.adjusted(-across, -down, across, down)

    def paint(self, painter: QPainter, *_: object) -> None:
        """Paints directly, because pyqtgraph's recorded picture would be rescaled to a PDF's resolution."""
        if specs := self.generateDrawSpecs(painter):
            self.drawPicture(painter, *specs)
