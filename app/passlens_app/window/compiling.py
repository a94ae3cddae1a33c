"""Runs jobs in workers, one after another, and feeds their events to the document without blocking the window."""

from __future__ import annotations

import collections
import threading
import time
import traceback
from collections.abc import Sequence

from PySide6.QtCore import QObject, QTimer, Signal

from passlens.errors import Error
from passlens.profile.events import Event, Progress, RunBuilder, RunEnded
from passlens.profile.record import RunState
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from passlens_app.window.document import Document

_POLL_MS = 50
_DRAIN_S = 0.02
_REFRESH_S = 0.4


class Compiling(QObject):
    progressed = Signal(str, Progress)  # with the run's label
    busy_changed = Signal(bool)
    failed = Signal(RunEnded)

    def __init__(self, document: Document, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._document = document
        self._waiting: collections.deque[Job] = collections.deque()
        self._events: collections.deque[Event] = collections.deque()
        self._active: tuple[WorkerRun, threading.Thread, RunBuilder] | None = None
        self._refreshed, self._stale, self._quiet = 0.0, False, False
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._drain)

    @property
    def busy(self) -> bool:
        return self._active is not None

    @property
    def worker_pid(self) -> int | None:
        return self._active[0].pid if self._active else None

    def start(self, jobs: Sequence[Job]) -> None:
        self._waiting.extend(jobs)
        if not self.busy:
            self._start_next()
            self._timer.start()
            self.busy_changed.emit(True)

    def cancel(self) -> None:
        """Ends the worker's whole process tree. What it had measured stays in the document."""
        self._waiting.clear()
        if self._active:
            worker, reader, _ = self._active
            worker.cancel()
            reader.join()
            self._drain()

    def _start_next(self) -> None:
        job = self._waiting.popleft()
        worker, builder = WorkerRun(job), RunBuilder(self._document.profile, job.new_run())

        def read() -> None:
            try:
                for event in worker.events():
                    self._events.append(event)
            except OSError as error:
                self._events.append(RunEnded(RunState.FAILED, f"The worker process cannot be started: {error}."))
            except Error as error:
                self._events.append(RunEnded(RunState.FAILED, str(error)))
            except Exception as error:  # without an ending the window would wait for ever
                message = f"Passlens has an internal error: {error}"
                self._events.append(RunEnded(RunState.FAILED, message, traceback.format_exc()))

        reader = threading.Thread(target=read, name="worker events", daemon=True)
        self._active = worker, reader, builder
        reader.start()
        self._document.show_run(builder.run)
        self.progressed.emit(builder.run.label, Progress("starting"))

    def _drain(self) -> None:
        if self._active is None:
            return
        _, reader, builder = self._active
        progress = None
        deadline = time.monotonic() + _DRAIN_S
        while self._events and (time.monotonic() < deadline or not reader.is_alive()):
            builder.apply(event := self._events.popleft())
            if isinstance(event, RunEnded):
                reader.join()
                self._finish(builder, event)
                return
            progress = event if isinstance(event, Progress) else progress
            self._stale = True
        if progress:
            self._quiet = progress.timing_cpu  # on the cores that would redraw the views
            self.progressed.emit(builder.run.label, progress)
        if self._stale and not self._quiet and time.monotonic() - self._refreshed > _REFRESH_S:
            self._refreshed, self._stale = time.monotonic(), False
            self._document.runs_changed.emit()

    def _finish(self, builder: RunBuilder, ending: RunEnded) -> None:
        document, runs = self._document, self._document.profile.runs
        self._active, self._quiet = None, False
        refused = ending.state is RunState.FAILED and ending.traceback is None and not builder.run.problems
        if refused:
            runs.pop()  # bad input measures nothing
            document.show_run(runs[-1] if runs else None)
        document.unsaved |= not refused
        document.runs_changed.emit()
        document.selection_changed.emit()
        if ending.state is RunState.FINISHED and self._waiting:
            self._start_next()
            return
        self._waiting.clear()
        self._timer.stop()
        self.busy_changed.emit(False)
        if ending.state is RunState.FAILED:
            self.failed.emit(ending)
