"""Runs jobs in workers, one after another, and feeds their events to the document without blocking the window."""

from __future__ import annotations

import collections
import os
import threading
import time
import traceback
from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

from passlens.profile.events import Event, Progress, RunBuilder, RunEnded
from passlens.profile.record import Run, RunState
from passlens.profile.text import facts, units
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from passlens_app.jobs.schedule import Schedule
from passlens_app.presentation.headline import one_line
from passlens_app.window import idle_queue
from passlens_app.window.document import Document

_POLL_MS = 50
_DRAIN_S = 0.02
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.4, 3.0  # between two refreshes of the views
_FIRST_PAUSE_S = 1.2  # an earlier refresh would cost a tenth of a short compile
_MAX_CPU_SHARE = 0.04  # the share of all cores that the window may use while builds are being timed


class _Active(NamedTuple):
    job: Job
    worker: WorkerRun
    reader: threading.Thread
    builder: RunBuilder


class _RefreshPause:
    """The pause between two refreshes of the views. It grows with the window's CPU time, including painting."""

    def __init__(self, shortest_s: float = _SHORTEST_PAUSE_S) -> None:
        self._shortest_s = shortest_s
        self._start, self._used_before_s = time.monotonic(), time.process_time()

    @property
    def is_over(self) -> bool:
        owed_s = (time.process_time() - self._used_before_s) / (_MAX_CPU_SHARE * (os.cpu_count() or 1))
        return time.monotonic() - self._start > min(max(owed_s, self._shortest_s), _LONGEST_PAUSE_S)


class Compiling(QObject):
    """Runs a queue of jobs for the window. Views update during the compile, and pause during CPU timing."""

    progressed = Signal(str, Progress)  # a heading that names the run, and its progress
    busy_changed = Signal(bool)
    failed = Signal(RunEnded)

    def __init__(self, document: Document, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._document = document
        self.cancelled = False  # whether the last jobs were cancelled
        self._schedule, self._follow = Schedule([]), True
        self._events: collections.deque[Event] = collections.deque()
        self._active: _Active | None = None
        self._failure: RunEnded | None = None  # the first failure, which is reported after all jobs have run
        self._pause = _RefreshPause()
        self._stale, self._progress = False, Progress("")
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._drain)

    @property
    def busy(self) -> bool:
        return self._active is not None

    @property
    def worker_pid(self) -> int | None:
        return self._active.worker.pid if self._active else None

    def start(self, jobs: Sequence[Job], follow: bool = True) -> None:
        """Runs the jobs in turn. With `follow`, the views switch to each run as it starts."""
        if not self.busy:
            self._follow = follow
            self._schedule, self.cancelled, self._failure = Schedule(jobs), False, None
            self._start_next()
            self._timer.start()
            self.busy_changed.emit(True)

    def cancel(self) -> None:
        """Kills the worker's process tree. What it has measured stays in the document."""
        self._schedule.waiting.clear()
        if self._active:
            self.cancelled = True
            self._active.worker.cancel()
            self._active.reader.join()
            self._drain()

    def _start_next(self) -> None:
        job = self._schedule.take()
        worker, builder = WorkerRun(job), RunBuilder(self._document.profile, job.new_run())

        def read() -> None:
            try:
                for event in worker.events():
                    self._events.append(event)
            except Exception as error:  # without an ending the window would wait for ever
                message = f"Passlens has an internal error: {error}"
                self._events.append(RunEnded(RunState.FAILED, message, traceback.format_exc()))

        reader = threading.Thread(target=read, name="worker events", daemon=True)
        self._active = _Active(job, worker, reader, builder)
        reader.start()
        self._pause = _RefreshPause(_FIRST_PAUSE_S)
        self._document.begin_run(builder.run, self._follow)
        self._progress = Progress("starting")
        self.progressed.emit(self._heading(job, builder.run), self._progress)

    def _heading(self, job: Job, run: Run) -> str:
        """Returns the status bar's heading. It shows the latency as soon as that is known, even while views pause."""
        text = self._schedule.heading(job)
        if run.latency:
            text += f" · {units.microseconds(run.latency_us)}, {facts.verdict(run)}"
        return text

    @idle_queue.deferring()
    def _drain(self) -> None:
        if self._active is None:
            return
        job, _, reader, builder = self._active
        progress, untimed, known = None, builder.run.latency is None, one_line(builder.run)
        deadline = time.monotonic() + _DRAIN_S
        while self._events and (time.monotonic() < deadline or not reader.is_alive()):
            builder.apply(event := self._events.popleft())
            if isinstance(event, RunEnded):
                reader.join()
                self._finish(job, builder.run, event)
                return
            if isinstance(event, Progress):
                progress = self._progress = event
            self._stale = True
        newly_timed = untimed and builder.run.latency is not None
        if progress or newly_timed:
            self.progressed.emit(self._heading(job, builder.run), self._progress)
        due = newly_timed or self._pause.is_over
        if self._stale and due and not self._progress.timing_cpu:  # redrawing would disturb CPU timing
            self._pause, self._stale = _RefreshPause(), False
            self._document.runs_changed.emit()
        elif one_line(builder.run) != known:
            self._document.headline_changed.emit()

    def _finish(self, job: Job, run: Run, ending: RunEnded) -> None:
        document, self._active = self._document, None
        self._schedule.ended(job, run)
        if ending.state is RunState.FAILED:
            self._failure = self._failure or ending
        if ending.state is RunState.FAILED and ending.traceback is None and not run.problems:
            document.withdraw_run(run)  # bad input measures nothing
        else:
            document.unsaved = True
        document.complete_selection()
        document.runs_changed.emit()
        document.selection_changed.emit()
        if self._schedule.waiting:
            self._start_next()
            return
        self._timer.stop()
        self.busy_changed.emit(False)
        if self._failure:
            self.failed.emit(self._failure)
