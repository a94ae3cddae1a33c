"""Draws themed text and frames around a plot and on a report's page."""

from __future__ import annotations

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter

from passlens_app.charts.fonts import Font, font
from passlens_app.presentation.colours import Theme

LEFT, CENTRE, RIGHT = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignHCenter, Qt.AlignmentFlag.AlignRight
_MIDDLE = Qt.AlignmentFlag.AlignVCenter


class Canvas:
    def __init__(self, painter: QPainter, theme: Theme) -> None:
        self.painter, self.theme = painter, theme
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def text(
        self, area: QRectF, text: str, colour: str = "", align: Qt.AlignmentFlag = LEFT, face: Font | None = None
    ) -> None:
        """Draws one line of text, elided to fit."""
        face = face or font()
        self.painter.setFont(face.qt)
        self.painter.setPen(QColor(self.theme.tone(colour) or self.theme.text))
        flags = (align | _MIDDLE).value | Qt.TextFlag.TextDontClip.value
        self.painter.drawText(area, flags, face.fitted(text, area.width()))

    def notice(self, area: QRectF, text: str) -> None:
        self.painter.setFont(font(12).qt)
        self.painter.setPen(QColor(self.theme.faint))
        flags = (CENTRE | _MIDDLE).value | Qt.TextFlag.TextWordWrap.value
        self.painter.drawText(area.adjusted(16, 0, -16, 0), flags, text)

    def fill(self, area: QRectF, colour: str) -> None:
        self.painter.fillRect(area, QColor(self.theme.tone(colour)))

    def frame(self, area: QRectF) -> None:
        self.painter.setPen(QColor(self.theme.line))
        self.painter.setBrush(QColor(self.theme.base))
        self.painter.drawRoundedRect(area.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
