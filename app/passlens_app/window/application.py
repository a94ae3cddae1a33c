"""Starts the window, for interactive use or for a screenshot."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from PySide6.QtCore import QSocketNotifier

from passlens.profile.record import Profile, Run
from passlens_app.jobs import autosave
from passlens_app.jobs.interruption import exit_status, on_signals
from passlens_app.window import idle_queue, theme
from passlens_app.window.main_window import MainWindow
from passlens_app.window.report_menu import ReportWriter
from passlens_app.window.settings import Settings


def run_window(writer: ReportWriter, paths: Sequence[Path]) -> int:
    app = theme.application()
    app.setDesktopFileName("passlens")
    window = MainWindow(writer, Settings.of_user())
    window.show()
    if paths:
        window.files.open(*paths)
    with on_signals(lambda number: app.exit(exit_status(number))), _waking_on_signals():
        status = app.exec()
        if status:
            _keep_runs(window)
    return status


@contextlib.contextmanager
def _waking_on_signals() -> Iterator[None]:
    """Wakes Qt's event loop on a signal. Python runs signal handlers only while it executes Python code."""
    listening, ringing = socket.socketpair()
    with listening, ringing:
        ringing.setblocking(False)
        notifier = QSocketNotifier(listening.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(lambda: listening.recv(1))
        earlier = signal.set_wakeup_fd(ringing.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(earlier)
            notifier.setEnabled(False)


def _keep_runs(window: MainWindow) -> None:
    """Cancels the compile and autosaves unsaved runs. After a signal, the user cannot be asked for a path."""
    window.compiling.cancel()
    if window.document.unsaved and autosave.has_finished_run(window.document.profile):
        print(autosave.rescue(window.document.profile), file=sys.stderr)


def screenshot_window(
    writer: ReportWriter, profile: Profile, run: Run, size: tuple[int, int], colours: str
) -> MainWindow:
    """Returns a window for screenshots. It neither reads nor changes the user's settings."""
    window = MainWindow(writer, find_devices=False)
    window.set_theme(colours)
    window.resize(*size)
    window.document.set_profile(profile, None)
    window.document.show_run(run)
    window.show()
    return window


def settle() -> None:
    """Processes pending work and events until the layout is final."""
    for _ in range(4):  # each round of layout can ask for another
        idle_queue.finish()
        theme.application().processEvents()
