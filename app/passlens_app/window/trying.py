"""Runs actions and experiments as new runs, each with the options and target of the run that it changes."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from passlens.errors import Error
from passlens.profile.advice import Action
from passlens.profile.record import Run
from passlens_app.jobs.job import JOB_FLAGS, Job
from passlens_app.jobs.trying import jobs_to_try
from passlens_app.window.compiling import Compiling
from passlens_app.window.consent import confirm
from passlens_app.window.document import Document
from passlens_app.window.settings import Settings

# The options that name a program to run or a host to log in to, with the setting that holds those the user gave.
_NEED_CONSENT = {"remote": "hosts", "compiler_path": "compiler paths", "torch_python": "torch_python"}


class Trying(QObject):
    failed = Signal(str)

    def __init__(self, window: QWidget, document: Document, compiling: Compiling, settings: Settings) -> None:
        super().__init__(window)
        self._window, self._document, self._compiling, self._settings = window, document, compiling, settings
        self._allowed: set[str] = set()
        document.try_wanted.connect(self.start)
        document.cancel_wanted.connect(compiling.cancel)

    def start(self, run: Run, actions: Sequence[Action], follow: bool) -> None:
        """Tries actions of a run, one after another. With `follow`, the window switches to each new run."""
        if self._document.busy:
            return
        try:
            jobs = [job for action in actions for job in jobs_to_try(action, run)]
        except Error as error:
            self.failed.emit(str(error))
            return
        if self._is_allowed(jobs[0]):
            self._document.attempts = [job.attempt for job in jobs if job.attempt]
            self._compiling.start(jobs, follow)

    def _is_allowed(self, job: Job) -> bool:
        """Asks before using a host or a program that only the profile names. A profile may come from anyone."""
        values = job.values()
        unknown = {
            f"{JOB_FLAGS[name].name} {value}"
            for name, setting in _NEED_CONSENT.items()
            if (value := values[name]) and value not in self._settings.listed(setting)
            if value != self._settings.get(setting, "")
        }
        question = "The profile's run was made with:", *sorted(unknown), "Use the same for the new run?"
        if unknown - self._allowed and confirm(self._window, *question):
            self._allowed |= unknown
        return unknown <= self._allowed and all(map(self._document.consent.ask, (job.model, job.checks.float_model)))
