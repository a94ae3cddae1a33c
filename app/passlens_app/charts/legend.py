"""Draws a figure's legend, using one pyqtgraph legend per line."""

from __future__ import annotations

import html
from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from passlens_app.charts.fonts import LINE, SIZE, font
from passlens_app.charts.marks import line_style
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Swatch, SwatchShape

_GAP, _SPACE = 4, 12  # between a sample and its text, and before the next sample
_WIDE = (SwatchShape.LINE, SwatchShape.DASHES, SwatchShape.STRIPES)


def _sample_width(swatch: Swatch) -> int:
    return 21 if swatch.shape in _WIDE else 9


def width_of(swatches: Sequence[Swatch]) -> float:
    return sum(_sample_width(each) + _GAP + font().width(each.meaning) + _SPACE for each in swatches) - _SPACE


class _Sample(pg.ItemSample):
    def __init__(self, swatch: Swatch, theme: colours.Theme) -> None:
        super().__init__(None)
        self._swatch, self._theme = swatch, theme
        self.setFixedWidth(_sample_width(swatch))
        self.setFixedHeight(LINE)

    def paint(self, painter: QPainter, *_: object) -> None:
        colour, width, middle = QColor(self._theme.tone(self._swatch.colour)), self.width(), LINE / 2
        box = QRectF(0, middle - 4.5, width, 9)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        match self._swatch.shape:
            case SwatchShape.BOX:
                painter.fillRect(box, colour)
            case SwatchShape.DOT:
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(colour)
                painter.drawEllipse(box)
            case SwatchShape.LINE | SwatchShape.DASHES:
                painter.setPen(QPen(colour, 1.5, line_style(self._swatch)))
                painter.drawLine(QPointF(0, middle), QPointF(width, middle))
            case SwatchShape.CROSS:
                box.adjust(1, 1, -1, -1)
                painter.setPen(QPen(colour, 2))
                painter.drawLines([QLineF(box.topLeft(), box.bottomRight()), QLineF(box.topRight(), box.bottomLeft())])
            case SwatchShape.STRIPES:
                box.setWidth(width / len(colours.PROBLEMS))
                for number, stripe in enumerate(colours.PROBLEMS):
                    painter.fillRect(box.translated(number * box.width(), 0), QColor(stripe))

    def mouseClickEvent(self, event: object) -> None:
        """Ignores the click, which in pyqtgraph would hide the marks of this colour."""


class _Line(pg.LegendItem):
    def __init__(self, swatches: Sequence[Swatch], theme: colours.Theme) -> None:
        size = width_of(swatches) + _SPACE, LINE
        super().__init__(
            size,
            horSpacing=_GAP,
            frame=False,
            colCount=len(swatches),
            labelTextColor=theme.faint,
            labelTextSize=f"{SIZE}px",
        )
        self.setFlag(self.GraphicsItemFlag.ItemIgnoresTransformations, False)
        self.layout.setContentsMargins(0, 0, 0, 0)
        for swatch in swatches:
            self.addItem(_Sample(swatch, theme), html.escape(swatch.meaning))
            label = self.items[-1][1]
            label.item.document().setDocumentMargin(0)
            label.item.setFont(font().qt)
            label.updateMin()
            label.setFixedWidth(font().width(swatch.meaning) + _SPACE - _GAP)
        self.resize(*size)
        self.layout.activate()

    def hoverEvent(self, event: object) -> None:
        """Ignores hovering, so that the legend cannot be dragged."""

    def mouseDragEvent(self, event: object) -> None:
        pass


class Legend(pg.ItemGroup):
    def __init__(self) -> None:
        super().__init__()
        self._lines: list[_Line] = []
        self._shown: object = None

    def arrange(self, swatches: Sequence[Swatch], theme: colours.Theme, width: float) -> float:
        """Wraps the entries into lines of this width, and returns the legend's height."""
        rows: list[list[Swatch]] = []
        for swatch in swatches:
            fitted = swatch._replace(meaning=font().fitted(swatch.meaning, width - _sample_width(swatch) - _GAP))
            if rows and width_of([*rows[-1], fitted]) <= width + 1:
                rows[-1].append(fitted)
            else:
                rows.append([fitted])
        if (rows, theme) != self._shown:
            self._shown = rows, theme
            for line in self._lines:
                line.hide()
                line.deleteLater()
            self._lines = [_Line(row, theme) for row in rows]
            for number, line in enumerate(self._lines):
                line.setParentItem(self)
                line.setPos(0, number * LINE)
        return len(rows) * LINE
