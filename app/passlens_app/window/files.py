"""Opens models and runs into the document, and saves it. It asks before discarding unsaved runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMessageBox, QWidget

from passlens import Error
from passlens.profile import codec, file
from passlens.profile.record import ModelInfo, Profile
from passlens.profile.record.model_graph import ModelGraph
from passlens.pytorch import store
from passlens.pytorch.source import PREFIX, TorchSource
from passlens_app import resources
from passlens_app.opening import model_at
from passlens_app.window import gc_freeze
from passlens_app.window.compiling import Compiling
from passlens_app.window.document import Document
from passlens_app.window.loading import Loading
from passlens_app.window.queries import Query
from passlens_app.window.settings import Settings
from passlens_app.window.status import StatusBar
from passlens_app.window.widgets import saving

_Button = QMessageBox.StandardButton
_FILTERS = "Models, profiles and logs (*.onnx *.onnx.gz *.pt2 *.passlens *.log *.txt *.json *.gz);;All files (*)"


class Files(QObject):
    inspecting = Signal()  # another process has begun to read a model
    inspected = Signal()  # that process has ended
    failed = Signal(str, str)  # the message, and the traceback of an internal error

    def __init__(
        self, window: QWidget, document: Document, compiling: Compiling, settings: Settings, status: StatusBar
    ) -> None:
        super().__init__(window)
        self._window, self._document, self._compiling = window, document, compiling
        self._settings, self._status = settings, status
        self._loading, self._inspection = Loading(self), Query(self, "passlens_app.jobs.outline")
        self._adding = False
        self._inspection.progressed.connect(lambda activity: status.say(activity[:1].upper() + activity[1:], 0))
        self._loading.progressed.connect(lambda fraction: status.say("Reading", fraction))
        self._loading.loaded.connect(self._runs_read)
        self._loading.failed.connect(self.failed)

    @property
    def is_inspecting(self) -> bool:
        return self._inspection.busy

    def stop_reading(self) -> None:
        self._loading.drop()
        if self._inspection.busy:
            self._inspection.drop()
            self._status.say("")
            self.inspected.emit()

    def open(self, *paths: Path, add: bool = False) -> None:
        """Opens a model, or profiles and logs together. What is shown now stays if that fails."""
        self.stop_reading()
        self._adding = add
        try:
            model = next(filter(None, map(model_at, paths)), None)
        except Error as error:
            self.failed.emit(str(error), "")
            return
        if model is None:
            gc_freeze.release()
            self._loading.start(paths)
            return
        name = Path(model).name
        if len(paths) > 1 or add:
            self.failed.emit(
                f"{name} is not a profile or a log, so it cannot be opened with other files. Open it alone.", ""
            )
        elif self._document.consent.ask(model):
            self._status.say(f"Reading {name}")
            self._inspection.ask([model, *self._settings.torch_flags()], partial(self._model_read, model), model)
            gc_freeze.release()
            self.inspecting.emit()

    def save(self, path: Path | None = None) -> bool:
        """Saves the profile, and returns whether that succeeded."""
        if (path := path or self._document.path) is None:
            return self.save_as()
        try:
            self._document.save(path)
        except Error as error:
            self.failed.emit(str(error), "")
            return False
        self._settings.remember("recent", str(path.resolve()))
        self._status.say(f"Saved {path}")
        return True

    def close(self) -> None:
        if self.may_discard():
            self._document.set_profile(Profile(), None)
            self._status.say("")

    def choose(self, add: bool = False) -> None:
        folder = next((str(path.parent) for path in self._settings.recent_files()), "")
        if names := QFileDialog.getOpenFileNames(self._window, "Add runs" if add else "Open", folder, _FILTERS)[0]:
            self.open(*map(Path, names), add=add)

    def choose_from_hub(self) -> None:
        question = "A transformers model's name on Hugging Face, such as facebook/dinov2-small, or its folder:"
        text, given = QInputDialog.getText(self._window, "Open from Hugging Face", question)
        if given and text.strip():
            self.open(Path(PREFIX + text.strip().removeprefix(PREFIX)))

    def save_as(self) -> bool:
        named = self._document.path or self._document.model
        path = saving.choose_path(self._window, named.name if named else "run", [file.SUFFIX[1:]])
        return path is not None and self.save(path)

    def may_discard(self) -> bool:
        """Returns whether the runs may be replaced, asking if any are unsaved. Cancel leaves a compile running."""
        if not self._document.unsaved and not self._compiling.busy:
            return True
        buttons = _Button.Save | _Button.Discard | _Button.Cancel
        answer = QMessageBox.question(
            self._window, "Passlens", "Save the runs first? Unsaved runs will be lost.", buttons
        )
        if answer == _Button.Cancel:
            return False
        self._compiling.cancel()
        return answer == _Button.Discard or self.save()

    def _model_read(self, model: str, info: Any, error: str | None) -> None:
        """Shows a model that has been read. One with unsupported operators opens too, to show where they are."""
        self._status.say("")
        self.inspected.emit()
        if info is not None and self.may_discard():
            self._settings.remember("recent", model if TorchSource.of(model) else str(Path(model).resolve()))
            earlier = TorchSource.of(self._document.model and self._document.model.path)
            if earlier and earlier != TorchSource.of(model):
                store.forget(earlier)
            with gc_freeze.frozen_after():
                self._document.set_model(codec.decode(ModelInfo, info), codec.decode(ModelGraph, info["graph"]))
                self._document.reveal("Layers")
            self._status.say("Check the sizes on the left, then press Compile or Sweep.")
        if error:
            self.failed.emit(error, "")

    def _runs_read(self, profile: Profile, paths: Sequence[Path]) -> None:
        self._status.say("")
        if self._adding and not self._compiling.busy:
            self._document.add_runs(profile)
        elif self.may_discard():
            # Save may write to a profile that was opened alone: never to a log or a bundled example.
            own = len(paths) == 1 and paths[0].suffix.lower() == file.SUFFIX and paths[0] not in resources.examples()
            with gc_freeze.frozen_after():
                self._document.set_profile(profile, paths[0] if own else None)
        else:
            return
        for path in paths:
            self._settings.remember("recent", str(path.resolve()))
        self._status.say(f"Opened {', '.join(path.name for path in paths)}")
