"""The bundled fonts, and the Qt application that has them."""

from __future__ import annotations

from PySide6.QtGui import QFont, QFontDatabase
from PySide6.QtWidgets import QApplication

from passlens_app import resources

FAMILY = "Inter"


def application() -> QApplication:
    app = QApplication.instance() or QApplication(["passlens"])
    assert isinstance(app, QApplication)
    if app.font().family() != FAMILY:
        # A bare system has no font at all, and would draw text as boxes.
        for path in resources.fonts():
            QFontDatabase.addApplicationFont(str(path))
        app.setFont(QFont(FAMILY, 9))
    return app
