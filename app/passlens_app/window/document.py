"""What the window shows: a model, a profile, and the one selection that all views share."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from passlens.profile import file
from passlens.profile.record import ModelInfo, Profile, Run


@dataclass(frozen=True)
class Selection:
    """A span, a problem, or one config of a problem."""

    span: int | None = None
    problem: str | None = None
    config: str | None = None


class Document(QObject):
    model_changed = Signal()
    runs_changed = Signal()  # a run was added, has grown, or has become the current one
    selection_changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.model: ModelInfo | None = None
        self.profile = Profile()
        self.path: Path | None = None
        self.run: Run | None = None
        self.selection = Selection()
        self.unsaved = False

    def set_model(self, model: ModelInfo) -> None:
        self._reset(model, Profile(), None)

    def set_profile(self, profile: Profile, path: Path | None) -> None:
        self._reset(next((run.model for run in profile.runs if run.model), None), profile, path)

    def save(self, path: Path) -> None:
        file.save(self.profile, path)
        self.path, self.unsaved = path, False
        self.runs_changed.emit()

    def show_run(self, run: Run | None) -> None:
        if run is not self.run:
            self.run = run
            # A problem is the same in every run of a model; a span or a config need not be.
            self.selection = Selection(problem=self.selection.problem)
            self.runs_changed.emit()
            self.selection_changed.emit()

    def select(self, selection: Selection) -> None:
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def _reset(self, model: ModelInfo | None, profile: Profile, path: Path | None) -> None:
        self.model, self.profile, self.path, self.unsaved = model, profile, path, False
        self.run = next(
            (run for run in profile.runs if run.mode == "balanced"), profile.runs[-1] if profile.runs else None
        )
        self.selection = Selection()
        self.model_changed.emit()
        self.runs_changed.emit()
        self.selection_changed.emit()
