"""Loads the bundled fonts and measures text. Sizes are in pixels of a 96 dpi screen, on any device."""

from __future__ import annotations

import functools

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QFontDatabase, QFontMetricsF
from PySide6.QtWidgets import QApplication

from passlens_app import resources

FAMILY = "Inter"
SIZE = 11
LINE = 16  # the height of a line of text


def application() -> QApplication:
    app = QApplication.instance() or QApplication(["passlens"])
    assert isinstance(app, QApplication)
    if app.font().family() != FAMILY:
        # A bare system has no font at all, and would draw text as boxes.
        for path in resources.fonts():
            QFontDatabase.addApplicationFont(str(path))
        app.setFont(QFont(FAMILY, 9))
    return app


class Font:
    def __init__(self, size: int, bold: bool, literal: bool = False) -> None:
        self.qt = QFont(FAMILY, weight=QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
        self.qt.setPixelSize(size)
        self.qt.setHintingPreference(QFont.HintingPreference.PreferVerticalHinting)  # widths that scale
        if literal:  # Inter draws the x of 1x3 as a sign that cannot be copied out of a PDF
            self.qt.setFeature(QFont.Tag("calt"), 0)
        self._metrics = QFontMetricsF(self.qt)

    def width(self, text: str) -> float:
        return self._metrics.horizontalAdvance(text)

    def fitted(self, text: str, width: float, cut: Qt.TextElideMode = Qt.TextElideMode.ElideRight) -> str:
        """Returns the text as one line, elided to fit."""
        return self._metrics.elidedText(printable(text), cut, width + 1)

    def wrapped(self, text: str, width: float) -> list[str]:
        """Wraps text into lines that fit. An overlong word, such as a hash or a path, is split."""
        lines = [""]
        for word in printable(text).split():
            if lines[-1] and self.width(f"{lines[-1]} {word}") > width:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".lstrip()
            while len(line := lines[-1]) > 1 and self.width(line) > width:
                cut = max(int(len(line) * width / self.width(line) * 0.9), 1)
                lines[-1:] = line[:cut], line[cut:]
        return lines


@functools.cache
def font(size: int = SIZE, bold: bool = False, literal: bool = False) -> Font:
    """Returns the bundled font. A `literal` one has no contextual forms, for text that will be copied."""
    application()
    return Font(size, bold, literal)


def printable(text: str) -> str:
    """Replaces control characters by spaces. One in a model's names would make an SVG unreadable."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)
