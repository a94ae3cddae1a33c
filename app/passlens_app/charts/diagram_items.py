"""The pyqtgraph items of a diagram. Each paints all shapes of one kind, in the diagram's own units."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from passlens_app.charts.canvas import CENTRE, RIGHT, Canvas
from passlens_app.charts.fonts import font
from passlens_app.charts.marks import text_colour_on
from passlens_app.presentation import colours
from passlens_app.presentation.colours import Theme
from passlens_app.presentation.figures import Card, Diagram, Rect, SwatchShape
from passlens_app.presentation.graph_layout import HEADER

_LEGIBLE = 0.42  # the zoom below which there is no text
_MOST_DETAILED = 400  # with more shapes in view, they are drawn without detail
_FADED = 0.25


class DiagramLook(NamedTuple):
    figure: Diagram
    theme: Theme
    selected: frozenset[Hashable]
    view: QRectF
    zoom: float


class _Shapes(pg.GraphicsObject):
    def __init__(self) -> None:
        super().__init__()
        self._look = DiagramLook(Diagram(""), colours.LIGHT, frozenset(), QRectF(), 1.0)
        self._corners: NDArray[np.float64] = np.empty((0, 4))  # left, top, right and bottom of each shape

    def load(self, figure: Diagram) -> None:
        raise NotImplementedError

    def draw(self, canvas: Canvas, seen: Sequence[int], detailed: bool) -> None:
        raise NotImplementedError

    def look_at(self, look: DiagramLook) -> None:
        self.prepareGeometryChange()
        self._look = look
        self.update()

    def boundingRect(self) -> QRectF:
        return self._look.view

    def seen(self) -> list[int]:
        """Returns the indices of the shapes that are in view."""
        view, (left, top, right, bottom) = self._look.view, self._corners.T
        across = (right >= view.left() - 8) & (left <= view.right() + 8)
        numbers: list[int] = np.flatnonzero(across & (bottom >= view.top() - 8) & (top <= view.bottom() + 8)).tolist()
        return numbers

    def paint(self, painter: QPainter, *_: object) -> None:
        seen = self.seen()
        canvas = Canvas(painter, self._look.theme)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, len(seen) <= _MOST_DETAILED)
        self.draw(canvas, seen, self._look.zoom >= _LEGIBLE and len(seen) <= _MOST_DETAILED)

    def _load_rects(self, rects: Sequence[Rect]) -> None:
        self._corners = np.array(rects, float).reshape(-1, 4)
        self._corners[:, 2:] += self._corners[:, :2]

    def _pen(self, colour: str, width: float = 1, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QPen:
        """Returns a pen that stays nearly a pixel wide at any zoom."""
        return QPen(QColor(self._look.theme.tone(colour)), max(width, width * 0.8 / self._look.zoom), style)

    def _border(self, card: Card) -> QPen:
        if card.key in self._look.selected:
            return self._pen(self._look.theme.text, 2.2)
        return self._pen(card.remark.colour, 1.8) if card.remark else self._pen(self._look.theme.line)

    def _opacity(self, card: Card) -> float:
        found = self._look.figure.found
        return 1.0 if found is None or found(card.key) else _FADED


class FramesItem(_Shapes):
    def load(self, figure: Diagram) -> None:
        self._load_rects([frame.rect for frame in figure.frames])

    def draw(self, canvas: Canvas, seen: Sequence[int], detailed: bool) -> None:
        painter, theme, figure = canvas.painter, self._look.theme, self._look.figure
        for frame in map(figure.frames.__getitem__, seen):
            area = QRectF(*frame.rect)
            painter.setPen(self._border(frame._replace(remark=None)))
            painter.setBrush(QColor(theme.tone(frame.swatch.colour)))
            painter.drawRoundedRect(area, 6, 6)
            if detailed:
                heading = QRectF(area.left() + 8, area.top() + 2, area.width() - 16, HEADER - 3)
                title, bold = f"▾ {frame.title}", font(bold=True)
                canvas.text(heading, title, face=bold)
                note = figure.note(frame.key)
                if bold.width(title) + font().width(note) + 8 <= heading.width():
                    canvas.text(heading, note, theme.faint, RIGHT)


class EdgesItem(_Shapes):
    def load(self, figure: Diagram) -> None:
        ends = np.array(figure.strokes, float).reshape(-1, 2, 2)
        self._corners = np.hstack([ends.min(1), ends.max(1)])
        self._arrows = np.array(figure.arrows, float).reshape(-1, 2)

    def draw(self, canvas: Canvas, seen: Sequence[int], detailed: bool) -> None:
        painter, view, pen = canvas.painter, self._look.view, self._pen(self._look.theme.faint)
        strokes = [self._look.figure.strokes[at] for at in seen]
        painter.setPen(pen)
        if not detailed:
            painter.setPen(QPen(pen.color(), 0))
            painter.drawLines([QLineF(*stroke) for stroke in strokes])
            return
        path = QPainterPath()
        for x0, y0, x1, y1 in strokes:
            path.moveTo(x0, y0)
            path.cubicTo(x0, y0 + (y1 - y0) * 0.6, x1, y0 + (y1 - y0) * 0.15, x1, y1)
        painter.strokePath(path, pen)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(pen.color())
        for x, y in self._arrows[(self._arrows[:, 1] >= view.top()) & (self._arrows[:, 1] <= view.bottom() + 8)]:
            painter.drawPolygon([QPointF(x, y), QPointF(x - 3.2, y - 6), QPointF(x + 3.2, y - 6)])


class OutlinesItem(_Shapes):
    def load(self, figure: Diagram) -> None:
        self._load_rects(figure.outlines)

    def draw(self, canvas: Canvas, seen: Sequence[int], detailed: bool) -> None:
        figure = self._look.figure
        canvas.painter.setPen(self._pen(figure.outline_colour, 1.3, Qt.PenStyle.DashLine))
        canvas.painter.setBrush(Qt.BrushStyle.NoBrush)
        for at in seen if detailed else ():
            canvas.painter.drawRoundedRect(QRectF(*figure.outlines[at]), 8, 8)


class CardsItem(_Shapes):
    def load(self, figure: Diagram) -> None:
        self._load_rects([card.rect for card in figure.cards])

    def draw(self, canvas: Canvas, seen: Sequence[int], detailed: bool) -> None:
        painter, theme, figure = canvas.painter, self._look.theme, self._look.figure
        for card in map(figure.cards.__getitem__, seen):
            area, fill = QRectF(*card.rect), theme.tone(card.swatch.colour)
            painter.setOpacity(self._opacity(card))
            if detailed or card.remark or card.key in self._look.selected:
                painter.setPen(self._border(card))
                painter.setBrush(QColor(fill))
                painter.drawRoundedRect(area, 5, 5)
            else:
                canvas.fill(area, colours.MUTED if card.swatch.colour == colours.PLAIN else fill)
            if detailed:
                self._write(canvas, card, area, text_colour_on(fill))
        painter.setOpacity(1)
        for rect, name in figure.ports:
            painter.setPen(self._pen(theme.faint))
            painter.setBrush(QColor(theme.base))
            painter.drawRoundedRect(QRectF(*rect), rect.height / 2, rect.height / 2)
            if detailed:
                canvas.text(QRectF(*rect).adjusted(8, 0, -8, 0), name, theme.faint, CENTRE)

    def _label_edge(self, canvas: Canvas, label: str, card: QRectF) -> None:
        """Writes a label below a card, left of its edge. A long one reaches over the edge, and hides it."""
        face, theme = font(10), self._look.theme
        text = face.fitted(label, card.width() + 8)
        area = QRectF(0, card.bottom() + 2, face.width(text) + 4, 13)
        area.moveLeft(max(card.center().x() - 4 - area.width(), card.left() - 6))
        canvas.painter.setPen(Qt.PenStyle.NoPen)
        canvas.painter.setBrush(QColor(theme.base))
        canvas.painter.drawRoundedRect(area, 3, 3)
        canvas.text(area, text, theme.faint, CENTRE, face)

    def _write(self, canvas: Canvas, card: Card, area: QRectF, ink: str) -> None:
        line = QRectF(area.left() + 8, area.top() + 3, area.width() - 14, 16)
        canvas.text(line, f"▸ {card.title}" if card.opens else card.title, ink, face=font(bold=card.opens))
        canvas.text(line.translated(0, 16), self._look.figure.note(card.key), ink)
        if card.edge_label:
            self._label_edge(canvas, card.edge_label, area)
        if card.remark:
            painter, corner = canvas.painter, area.topRight()
            painter.setPen(QPen(QColor(self._look.theme.base), 1.5))
            painter.setBrush(QColor(self._look.theme.tone(card.remark.colour)))
            painter.drawEllipse(corner, 7, 7)
            if card.remark.shape is SwatchShape.CROSS:
                painter.drawLines([QLineF(-3, -3, 3, 3).translated(corner), QLineF(-3, 3, 3, -3).translated(corner)])
