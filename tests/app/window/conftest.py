"""The window that these tests drive."""

import pytest
from PySide6.QtWidgets import QMessageBox

from passlens_app.reports import writing
from passlens_app.window import theme
from passlens_app.window.main_window import MainWindow


@pytest.fixture
def window(qtbot, monkeypatch):
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Discard)
    theme.application()
    result = MainWindow(writing, find_devices=False)
    result.show()
    yield result
    result.close()
    result.deleteLater()
