"""Asks where to save a file, and shows an error if saving fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from passlens.errors import Error
from passlens_app.files import file_name

_KINDS = {"json": "Chrome and Perfetto trace", "passlens": "Passlens profile", "plx": "Passlens program"}


def choose_path(parent: QWidget, name: str, suffixes: Sequence[str]) -> Path | None:
    filters = {f"{_KINDS.get(suffix, suffix.upper())} (*.{suffix})": suffix for suffix in suffixes}
    dialog = QFileDialog(parent, "Save", filter=";;".join(filters), acceptMode=QFileDialog.AcceptMode.AcceptSave)
    dialog.selectFile(f"{file_name(name)}.{suffixes[0]}")
    dialog.setDefaultSuffix(suffixes[0])
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(filters[chosen]))
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def save_as(parent: QWidget, name: str, suffixes: Sequence[str], write: Callable[[Path], object]) -> Path | None:
    """Asks for a path and writes to it. Returns the path, or None if nothing was written."""
    if path := choose_path(parent, name, suffixes):
        try:
            write(path)
        except Error as error:
            error_box(parent, str(error))
            return None
    return path


def error_box(parent: QWidget, message: str, details: str | None = None) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.Warning, "Passlens", message, QMessageBox.StandardButton.Ok, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDetailedText(details or "")
    box.open()
    return box
