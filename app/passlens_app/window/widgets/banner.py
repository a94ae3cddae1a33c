"""A strip that says what casts doubt on the figures below it."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from passlens_app.window.widgets.labels import tooltip

_SHOWN, _LONGEST = 2, 240  # the tooltip has the rest


class Banner(QLabel):
    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setObjectName("banner")
        self.setMinimumWidth(1)

    def show_texts(self, texts: Sequence[str]) -> None:
        lines = [textwrap.shorten(text, _LONGEST, placeholder=" …") for text in texts[:_SHOWN]]
        if len(texts) > _SHOWN:
            lines[-1] += f" (Point here for {len(texts) - _SHOWN} more.)"
        self.setText("\n".join(lines))
        self.setToolTip(tooltip("\n".join(texts)))
        self.setVisible(bool(texts))
