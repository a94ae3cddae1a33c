"""The banner above a view, which warns when its figures may be unreliable."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from passlens.profile.text import units
from passlens_app.window.widgets.labels import tooltip

_LONGEST = 240  # characters


class Banner(QLabel):
    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setObjectName("banner")
        self.setMinimumWidth(1)

    def show_texts(self, texts: Sequence[str]) -> None:
        """Shows the first warning, which is the most serious. The tooltip lists them all."""
        first = textwrap.shorten(texts[0], _LONGEST, placeholder=" …") if texts else ""
        more = units.counted(len(texts) - 1, "more warning")
        self.setText(f"{first} (Hover to see {more}.)" if len(texts) > 1 else first)
        self.setToolTip(tooltip("\n".join(texts)))
        self.setVisible(bool(texts))
