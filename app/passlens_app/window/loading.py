"""Reads profiles and logs on another thread, so that a long one does not freeze the window."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from passlens.errors import Error
from passlens.profile.record import Profile
from passlens_app.opening import open_runs
from passlens_app.window import gc_freeze


class _Dropped(Exception):
    pass


class Loading(QObject):
    """Reads runs in the background. A new request cancels the previous one."""

    progressed = Signal(float)
    loaded = Signal(object, object)  # the profile and its paths
    failed = Signal(str, str)  # the message, and the traceback of an internal error

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._result: Future[Profile] | None = None
        self._paths: Sequence[Path] = ()
        self._fraction = 0.0
        self._timer = QTimer(self, interval=15)
        self._timer.timeout.connect(self._poll)

    def start(self, paths: Sequence[Path]) -> None:
        result = self._result = Future[Profile]()
        self._paths, self._fraction = paths, 0.0

        def progress(fraction: float) -> None:
            if result is not self._result:
                raise _Dropped
            self._fraction = fraction

        def read() -> None:
            try:
                with gc_freeze.frozen_after():
                    profile = open_runs(paths, progress)
                result.set_result(profile)
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=read, name="open", daemon=True).start()
        self._timer.start()

    def drop(self) -> None:
        self._result = None
        self._timer.stop()

    def _poll(self) -> None:
        if (result := self._result) is None or not result.done():
            self.progressed.emit(self._fraction)
            return
        self.drop()
        if (error := result.exception()) is None:
            self.loaded.emit(result.result(), self._paths)
        elif isinstance(error, Error):
            self.failed.emit(str(error), "")
        else:
            self.failed.emit(f"Passlens has an internal error: {error}", "".join(traceback.format_exception(error)))
