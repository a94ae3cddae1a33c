"""What the window shows: a model, a profile, and the one selection that all views share."""

from __future__ import annotations

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from passlens.errors import ProfileError
from passlens.profile import facts, file
from passlens.profile.record import ModelInfo, Profile, Run
from passlens_app.jobs import keeping
from passlens_app.presentation.selection import Selection


class Document(QObject):
    model_changed = Signal()
    runs_changed = Signal()  # a run was added, has grown, or has become the current one
    selection_changed = Signal()
    view_wanted = Signal(str)  # its title
    report_wanted = Signal(object)  # a Report, which the user wants saved

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.model: ModelInfo | None = None
        self.profile = Profile()
        self.path: Path | None = None
        self.run: Run | None = None
        self.selection = Selection()
        self.unsaved = False

    @property
    def compilable(self) -> bool:
        return bool(self.model and self.model.path and Path(self.model.path).is_file())

    def set_model(self, model: ModelInfo) -> None:
        self._reset(model, Profile(), None)

    def set_profile(self, profile: Profile, path: Path | None) -> None:
        self._reset(facts.usual_run(profile.runs).model if profile.runs else None, profile, path)

    def add_runs(self, other: Profile) -> None:
        self.profile.runs += other.runs
        self.profile.artifacts.update(other.artifacts)
        self.unsaved = True
        self.runs_changed.emit()

    def save(self, path: Path) -> None:
        if not keeping.has_finished_run(self.profile) and path != self.path and keeping.holds_finished_run(path):
            raise ProfileError(f"{path} holds finished runs, and none of these has finished. Choose another name.")
        file.save(self.profile, path)
        self.path, self.unsaved = path, False
        self.runs_changed.emit()

    def show_run(self, run: Run | None) -> None:
        if run is not self.run:
            self.run = run
            # A problem is the same in every run of a model; a span or a config need not be.
            self.selection = Selection(problem=self.selection.problem)
            if run and run.model and _is_another(run.model, self.model):
                self.model = run.model
                self.model_changed.emit()
            self.runs_changed.emit()
            self.selection_changed.emit()

    def step_run(self, step: int) -> None:
        if runs := self.profile.runs:
            self.show_run(runs[(next(at for at, run in enumerate(runs) if run is self.run) + step) % len(runs)])

    def reveal(self, view: str, selection: Selection | None = None) -> None:
        """Turns to the view that holds the evidence."""
        self.select(selection or self.selection)
        self.view_wanted.emit(view)

    def clear_selection(self) -> None:
        self.select(Selection())

    def select(self, selection: Selection) -> None:
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def _reset(self, model: ModelInfo | None, profile: Profile, path: Path | None) -> None:
        self.model, self.profile, self.path, self.unsaved = model, profile, path, False
        self.run = facts.usual_run(profile.runs) if profile.runs else None
        self.selection = Selection()
        self.model_changed.emit()
        self.runs_changed.emit()
        self.selection_changed.emit()


def _is_another(model: ModelInfo, shown: ModelInfo | None) -> bool:
    """Paths cannot tell: a remote run reads a copy."""
    return shown is None or model.name != shown.name or len({model.sha256, shown.sha256} - {None}) > 1
