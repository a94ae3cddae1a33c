"""Shows the window, or takes its picture."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path

from passlens.profile.record import Profile, Run
from passlens_app.window import theme
from passlens_app.window.exports import ReportWriter
from passlens_app.window.main_window import MainWindow
from passlens_app.window.settings import Settings


def run_window(writer: ReportWriter, paths: Sequence[Path]) -> int:
    app = theme.application()
    app.setDesktopFileName("passlens")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's loop would not hear Ctrl-C; a worker ends with its parent
    window = MainWindow(writer, Settings.of_user())
    window.show()
    if paths:
        window.open(*paths)
    return app.exec()


def posed_window(writer: ReportWriter, profile: Profile, run: Run, size: tuple[int, int], colours: str) -> MainWindow:
    """A window to take pictures of. It neither reads nor changes the user's settings."""
    window = MainWindow(writer, find_devices=False)
    window.set_theme(colours)
    window.resize(*size)
    window.document.set_profile(profile, None)
    window.document.show_run(run)
    window.show()
    return window


def settle() -> None:
    for _ in range(4):  # each round of layout can ask for another
        theme.application().processEvents()
