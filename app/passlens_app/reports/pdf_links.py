"""Draws links within a PDF. Qt writes one for any laid-out text whose format has an anchor."""

from __future__ import annotations

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainter, QTextCharFormat, QTextLayout

from passlens_app.charts.fonts import font


def draw_target(painter: QPainter, place: QPointF, anchor: str) -> None:
    """Marks the place that links to this anchor lead to."""
    style = QTextCharFormat()
    style.setAnchorNames([anchor])
    _line(" ", style).draw(painter, place)


def draw_link(painter: QPainter, area: QRectF, text: str, colour: str, anchor: str) -> None:
    """Draws a link at the right end of an area."""
    style = QTextCharFormat()
    style.setAnchorHref(f"#{anchor}")
    style.setForeground(QColor(colour))
    layout = _line(font().fitted(text, area.width()), style)
    size = layout.lineAt(0).naturalTextRect()
    layout.draw(painter, QPointF(area.right() - size.width(), area.center().y() - size.height() / 2))


def _line(text: str, style: QTextCharFormat) -> QTextLayout:
    span = QTextLayout.FormatRange()
    span.start, span.length, span.format = 0, len(text), style
    layout = QTextLayout(text, font().qt)
    layout.setFormats([span])
    layout.beginLayout()
    layout.createLine()
    layout.endLayout()
    return layout
