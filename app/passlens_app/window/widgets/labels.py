"""Labels that show names from a model as text, never as markup."""

from __future__ import annotations

import html
import textwrap

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QPalette, QResizeEvent
from PySide6.QtWidgets import QLabel, QPushButton, QSizePolicy

_TIP_WIDTH = 90  # characters; left to itself, Qt breaks a tooltip's lines far too early


def label(text: str = "", *, bold: bool = False, faint: bool = False, wrap: bool = False) -> QLabel:
    result = QLabel()
    result.setTextFormat(Qt.TextFormat.PlainText)
    result.setText(text)
    result.setWordWrap(wrap)
    if bold:
        font = result.font()
        font.setWeight(QFont.Weight.DemiBold)
        result.setFont(font)
    if faint:
        result.setForegroundRole(QPalette.ColorRole.PlaceholderText)
    return result


def rich_label() -> QLabel:
    """Returns a label for rich text. Pass any names in it through `escaped`."""
    result = label(wrap=True)
    result.setTextFormat(Qt.TextFormat.RichText)
    result.setAlignment(Qt.AlignmentFlag.AlignTop)
    return result


def link(text: str) -> QPushButton:
    """Returns a button that looks like a link."""
    result = QPushButton(text)
    result.setObjectName("link")
    result.setCursor(Qt.CursorShape.PointingHandCursor)
    result.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return result


class ElidedLabel(QLabel):
    """A label of one line, which cuts its text to fit. The tooltip has all of it."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.whole = ""

    def show_text(self, text: str) -> None:
        self.whole = text
        self.setText(self.fontMetrics().elidedText(" ".join(text.split()), Qt.TextElideMode.ElideRight, self.width()))
        self.setToolTip(tooltip(text))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.show_text(self.whole)


def escaped(text: str) -> str:
    return html.escape(text).replace("\n", "<br>")


def tooltip(text: str) -> str:
    """Returns text as an escaped HTML tooltip. Qt would otherwise guess whether the text is HTML."""
    lines = [piece for line in text.splitlines() for piece in textwrap.wrap(line, _TIP_WIDTH)]
    return f'<p style="white-space:pre">{"<br>".join(map(html.escape, lines))}</p>' if lines else ""
