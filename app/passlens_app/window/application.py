"""Starts Qt, and shows the window or takes its picture."""

from __future__ import annotations

import signal
from pathlib import Path

from PySide6.QtCore import QLoggingCategory, Qt
from PySide6.QtWidgets import QApplication

from passlens.errors import ProfileError
from passlens.profile import file
from passlens_app.window import theme
from passlens_app.window.main_window import MainWindow


def application() -> QApplication:
    app = QApplication.instance() or QApplication(["passlens"])
    assert isinstance(app, QApplication)
    app.setApplicationName("Passlens")
    theme.apply(app, theme.DARK if app.styleHints().colorScheme() == Qt.ColorScheme.Dark else theme.LIGHT)
    return app


def run_window(path: Path | None) -> int:
    app = application()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's loop would not hear Ctrl-C; a worker ends with its parent
    window = MainWindow()
    window.show()
    if path:
        window.open(path)
    return app.exec()


def screenshot(profile: Path, picture: Path, view: str) -> None:
    """Saves the window as it shows one view of a profile."""
    record = file.load(profile)
    QLoggingCategory.setFilterRules("default.warning=false")  # the offscreen platform remarks on window hints
    app, window = application(), MainWindow()
    try:
        window.document.set_profile(record, profile)
        titles = {title.lower(): widget for title, widget in window.views.items()}
        if view.lower() not in titles:
            raise ProfileError(f"There is no view '{view}'. Use one of: {', '.join(titles)}.")
        window.tabs.setCurrentWidget(titles[view.lower()])
        window.show()
        for _ in range(3):  # each round of layout can ask for another
            app.processEvents()
        if not window.grab().save(str(picture)):
            raise ProfileError(f"Cannot write {picture}. Choose a .png name in a folder that you can write to.")
    finally:
        window.close()
