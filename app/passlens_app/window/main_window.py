"""The main window: lays out the panes, and joins its actions to the document and the workers."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QKeySequence
from PySide6.QtWidgets import QFileDialog, QMainWindow, QMessageBox, QSplitter, QTabWidget

from passlens import Error, __version__
from passlens.options import Options
from passlens.profile import codec, file
from passlens.profile.record import ModelInfo, RunState
from passlens_app import resources
from passlens_app.job import Job
from passlens_app.window.compiling import Compiling
from passlens_app.window.details import Details
from passlens_app.window.document import Document
from passlens_app.window.queries import Query
from passlens_app.window.sidebar import Sidebar
from passlens_app.window.status import Status
from passlens_app.window.toolbar import CompileBar
from passlens_app.window.views.kernels import KernelsView
from passlens_app.window.views.passes import PassesView
from passlens_app.window.views.skipped import SkippedView
from passlens_app.window.views.tradeoff import TradeoffView

VIEWS = (PassesView, KernelsView, SkippedView, TradeoffView)
_Button = QMessageBox.StandardButton


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.document = Document(self)
        self.compiling = Compiling(self.document, self)
        self._inspection, self._diagnosis = Query(self), Query(self)
        self.error_box: QMessageBox | None = None

        self.open_action = self._action("&Open…", QKeySequence.StandardKey.Open, self._choose_file)
        self.save_action = self._action("&Save", QKeySequence.StandardKey.Save, self.save)
        self.save_as_action = self._action("Save &As…", "Ctrl+Shift+S", self._save_as)
        self.compile_action = self._action("&Compile", "Ctrl+R", lambda: self._start(sweep=False))
        self.sweep_action = self._action("S&weep", "Ctrl+Shift+R", lambda: self._start(sweep=True))
        self.cancel_action = self._action("Ca&ncel", "Ctrl+.", self.compiling.cancel)

        self.bar = CompileBar([self.open_action], [self.compile_action, self.sweep_action, self.cancel_action])
        self.sidebar, self.details, self.status = Sidebar(self.document), Details(self.document), Status()
        self.tabs = QTabWidget(documentMode=True)
        self.views = {view.title: view(self.document) for view in VIEWS}
        self._lay_out()
        self._add_menus()

        self.document.model_changed.connect(self._update_actions)
        self.document.runs_changed.connect(self._update_actions)
        self.compiling.busy_changed.connect(self._busy_changed)
        self.compiling.progressed.connect(self.status.show_progress)
        self.compiling.failed.connect(lambda ending: self.show_error(ending.error, ending.traceback))
        self._update_actions()
        self._diagnosis.ask(["doctor", "--json"], lambda diagnosis, _: self.bar.set_devices(diagnosis))

    def open(self, path: Path) -> None:
        """Opens a model or a profile. What is shown now stays if that fails."""
        self._inspection.drop()
        if path.suffix.lower() != file.SUFFIX:
            self.status.say(f"Reading {path.name}")
            self._inspection.ask(["inspect", "--json", "--", str(path)], self._model_read)
            return
        try:
            profile = file.load(path)
        except Error as error:
            self.show_error(str(error))
            return
        if self._may_discard():
            self.document.set_profile(profile, None if path in resources.examples() else path)
            self.status.say(f"Opened {path.name}")

    def save(self, path: Path | None = None) -> bool:
        """Whether the profile was saved."""
        if (path := path or self.document.path) is None:
            return self._save_as()
        try:
            self.document.save(path)
        except Error as error:
            self.show_error(str(error))
            return False
        self.status.say(f"Saved {path}")
        return True

    def show_error(self, message: str, details: str | None = None) -> None:
        self.status.say(message)
        box = self.error_box = QMessageBox(QMessageBox.Icon.Warning, "Passlens", message, _Button.Ok, self)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setDetailedText(details or "")
        box.open()

    def closeEvent(self, event: QCloseEvent) -> None:
        event.setAccepted(self._may_discard())
        if event.isAccepted():
            self._inspection.drop()
            self._diagnosis.drop()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        urls = event.mimeData().urls()
        event.setAccepted(len(urls) == 1 and urls[0].isLocalFile())

    def dropEvent(self, event: QDropEvent) -> None:
        self.open(Path(event.mimeData().urls()[0].toLocalFile()))

    def _action(self, text: str, shortcut: QKeySequence.StandardKey | str, slot: Callable[[], object]) -> QAction:
        action = QAction(text, self)
        action.setShortcut(shortcut)
        action.triggered.connect(lambda: slot())
        return action

    def _lay_out(self) -> None:
        for title, view in self.views.items():
            self.tabs.addTab(view, title)
        panes = QSplitter(childrenCollapsible=False)
        for pane in (self.sidebar, self.tabs, self.details):
            panes.addWidget(pane)
        panes.setSizes([190, 800, 290])
        self.setCentralWidget(panes)
        self.addToolBar(self.bar)
        self.setStatusBar(self.status)
        self.setWindowIcon(QIcon(str(resources.ICON)))
        self.setAcceptDrops(True)
        self.resize(1280, 720)

    def _add_menus(self) -> None:
        files, run, view, about = (self.menuBar().addMenu(title) for title in ("&File", "&Run", "&View", "&Help"))
        files.addAction(self.open_action)
        for title, paths in (
            ("Open Sample &Model", resources.samples()),
            ("Open Recorded &Example", resources.examples()),
        ):
            menu = files.addMenu(title)
            menu.addActions([self._action(path.stem, "", lambda path=path: self.open(path)) for path in paths])  # type: ignore[misc]
        files.addSeparator()
        files.addActions([self.save_action, self.save_as_action])
        files.addSeparator()
        files.addAction(self._action("&Quit", "Ctrl+Q", self.close))
        run.addActions([self.compile_action, self.sweep_action, self.cancel_action])
        for number, title in enumerate(self.views):
            view.addAction(self._action(title, f"Ctrl+{number + 1}", lambda at=number: self.tabs.setCurrentIndex(at)))  # type: ignore[misc]
        text = f"Passlens {__version__}\nShows where an ONNX compile spends its time, and what that buys.\nMIT licence."
        about.addAction(self._action("&About Passlens", "", lambda: QMessageBox.about(self, "Passlens", text)))

    def _update_actions(self) -> None:
        document, busy = self.document, self.compiling.busy
        here = bool(document.model and document.model.path and Path(document.model.path).is_file())
        for action in (self.compile_action, self.sweep_action):
            action.setEnabled(here and not busy)
            action.setToolTip("" if here else "Open a model first. This machine does not have the profile's.")
        self.cancel_action.setEnabled(busy)
        for action in (self.save_action, self.save_as_action):
            action.setEnabled(bool(document.profile.runs) and not busy)
        name = document.path.name if document.path else document.model.name if document.model else ""
        self.setWindowTitle(f"{name}[*] – Passlens" if name else "Passlens[*]")
        self.setWindowModified(document.unsaved)

    def _busy_changed(self, busy: bool) -> None:
        self._update_actions()
        if not busy:
            cancelled = self.document.run and self.document.profile.runs[-1].state is RunState.CANCELLED
            self.status.say("Cancelled. What was measured is kept." if cancelled else "Done.")

    def _start(self, sweep: bool) -> None:
        assert self.document.model and self.document.model.path
        try:
            job = Job(self.document.model.path, Options(**self.bar.choices(), **self.sidebar.dimensions()))
        except Error as error:
            self.show_error(str(error))
            return
        self.compiling.start(job.sweep() if sweep else [job])

    def _model_read(self, info: Any, error: str | None) -> None:
        if error:
            self.show_error(error)
        elif self._may_discard():
            self.document.set_model(codec.decode(ModelInfo, info))
            self.status.say("Check the sizes on the left, then press Compile or Sweep.")

    def _choose_file(self) -> None:
        name, _ = QFileDialog.getOpenFileName(
            self, "Open", "", "Models and profiles (*.onnx *.passlens);;All files (*)"
        )
        if name:
            self.open(Path(name))

    def _save_as(self) -> bool:
        suggestion = self.document.path or Path(self.document.model.name if self.document.model else "run").with_suffix(
            file.SUFFIX
        )
        dialog = QFileDialog(self, "Save profile", str(suggestion), "Profiles (*.passlens)")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(file.SUFFIX)
        return bool(dialog.exec()) and self.save(Path(dialog.selectedFiles()[0]))

    def _may_discard(self) -> bool:
        """Asks before runs are lost. A compile that is under way goes on unless the answer ends it."""
        if not self.document.unsaved and not self.compiling.busy:
            return True
        buttons = _Button.Save | _Button.Discard | _Button.Cancel
        answer = QMessageBox.question(self, "Passlens", "Save the runs first? They are lost otherwise.", buttons)
        if answer == _Button.Cancel:
            return False
        self.compiling.cancel()
        return answer == _Button.Discard or self.save()
