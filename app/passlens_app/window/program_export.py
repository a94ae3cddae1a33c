"""Exports a run's winners as a saved program, by running `passlens build --winners`."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from passlens.errors import Error
from passlens.profile import file
from passlens.profile.analysis.segments import follows_data
from passlens.profile.record import Profile, Run, RunState, Verdict
from passlens.profile.text import units
from passlens_app.jobs.job import JOB_FLAGS, Job
from passlens_app.presentation.refusals import limit_of
from passlens_app.window import menus
from passlens_app.window.document import Document
from passlens_app.window.queries import Query
from passlens_app.window.settings import Settings
from passlens_app.window.widgets import saving


def _can_be_built(run: Run) -> bool:
    finished = run.state is RunState.FINISHED
    return run.capabilities.rebuildable and finished and run.verification.status is not Verdict.FAILED


def _input_flags(runs: Sequence[Run]) -> list[str]:
    """Returns the flags that give the build a run's own inputs, if the shapes of its kernels depend on them."""
    if len(runs) > 1 or not follows_data(runs[0]):
        return []
    values = Job.of_run(runs[0]).values()
    return [word for name in ("inputs_file", "input_values") for word in JOB_FLAGS[name].words(values[name])]


class Exporting(QObject):
    started = Signal(str)  # each signal carries a message for the user
    ended = Signal(str)
    failed = Signal(str)

    def __init__(self, document: Document, settings: Settings, window: QWidget) -> None:
        super().__init__(window)
        self._document, self._window, self._build = document, window, Query(self)
        self._settings = settings
        self._folder: tempfile.TemporaryDirectory[str] | None = None  # holds the profile that is being built from
        self.run_action = menus.action(
            window, "&Export Program…", "Ctrl+Shift+E", lambda: self._export(self._this_run())
        )
        self.sizes_action = menus.action(
            window, "Export Program at All Si&zes…", "", lambda: self._export(self._all_sizes())
        )

    @property
    def busy(self) -> bool:
        return self._folder is not None

    def update_actions(self, idle: bool) -> None:
        possible = idle and self._document.compilable and bool(self._this_run())
        self.run_action.setEnabled(possible)
        self.sizes_action.setEnabled(possible and len({run.workload.key for run in self._all_sizes()}) > 1)

    def cancel(self) -> None:
        if self.busy:
            self._build.drop(patience_ms=1500)
            self._clean_up()
            self.ended.emit("The export was cancelled.")

    def _this_run(self) -> list[Run]:
        run = self._document.run
        return [run] if run and _can_be_built(run) else []

    def _all_sizes(self) -> list[Run]:
        """Returns the runs that can share a file with the current one. The command takes the fastest of each size."""

        def kind(run: Run) -> object:
            return run.workload.sha256, run.target, run.precision

        kinds = list(map(kind, self._this_run()))
        return [run for run in self._document.profile.runs if _can_be_built(run) and kind(run) in kinds]

    def _export(self, runs: Sequence[Run]) -> None:
        model = self._document.model
        assert model and model.path
        if not self._document.consent.ask(model.path):
            return
        if (path := saving.choose_path(self._window, model.name, ["plx"])) is None:
            return
        self._folder = tempfile.TemporaryDirectory(prefix="passlens-")
        winners = Path(self._folder.name, f"winners{file.SUFFIX}")
        try:
            file.save(Profile(list(runs)), winners)
            inputs = _input_flags(runs)
        except Error as error:
            self._built(path, str(error))
            return

        def answered(summary: Any, error: str | None) -> None:
            self._built(path, error or limit_of(path, summary))

        words = ["--winners", str(winners), *inputs, *self._settings.torch_flags(), "-o", str(path)]
        self._build.ask(["build", "--json", *words, "--", model.path], answered, model.path)
        self.started.emit(f"Building {path.name}")

    def _built(self, path: Path, trouble: str | None) -> None:
        self._clean_up()
        if trouble:
            self.ended.emit("")
            self.failed.emit(trouble)
        else:
            self.ended.emit(f"Saved {path} ({units.size(path.stat().st_size)}). passlens.load runs it.")

    def _clean_up(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder = None
