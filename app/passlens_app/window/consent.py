"""Asks before the window runs code, or logs in to a host, that the user has not chosen."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox, QWidget

from passlens.pytorch.source import CODE_WARNING, TorchSource

_Button = QMessageBox.StandardButton


def confirm(window: QWidget | None, *paragraphs: str) -> bool:
    """Asks a question whose default answer is No."""
    box = QMessageBox(QMessageBox.Icon.Question, "Passlens", "\n\n".join(paragraphs), _Button.Yes | _Button.No, window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(_Button.No)
    return box.exec() == _Button.Yes


class ModelConsent:
    """Remembers which .pt2 files the user trusts, for as long as the window is open."""

    def __init__(self, window: QWidget | None) -> None:
        self._window = window
        self._trusted: set[TorchSource] = set()

    def has(self, model: object) -> bool:
        """Returns whether a model may be loaded without a question."""
        source = TorchSource.of(model)
        return source is None or not source.is_program or source in self._trusted

    def ask(self, model: object) -> bool:
        """Returns whether a model may be loaded. It asks about a .pt2 file until the user has agreed once."""
        source = TorchSource.of(model)
        if source and not self.has(model) and confirm(self._window, source.location, CODE_WARNING, "Load this file?"):
            self._trusted.add(source)
        return self.has(model)
