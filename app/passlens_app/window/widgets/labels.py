"""Labels that show names from a model as text, never as markup."""

from __future__ import annotations

import html
import textwrap

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QPalette
from PySide6.QtWidgets import QLabel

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


def escaped(text: str) -> str:
    return html.escape(text).replace("\n", "<br>")


def tooltip(text: str) -> str:
    """Returns text as an escaped HTML tooltip. Qt would otherwise guess whether the text is HTML."""
    lines = [piece for line in text.splitlines() for piece in textwrap.wrap(line, _TIP_WIDTH)]
    return f'<p style="white-space:pre">{"<br>".join(map(html.escape, lines))}</p>' if lines else ""
