"""The main window: lays out the panes, and joins its actions to the document and the workers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import (
    QApplication,
    QFileDialog,
    QMainWindow,
    QMessageBox,
    QSplitter,
    QStackedWidget,
    QTabWidget,
    QToolButton,
)

from passlens import Error
from passlens.profile import codec, file
from passlens.profile.record import ModelInfo, Profile, RunState
from passlens_app import resources
from passlens_app.jobs.request import Request
from passlens_app.opening import is_model
from passlens_app.window import menus, theme
from passlens_app.window.compiling import Compiling
from passlens_app.window.details import Details
from passlens_app.window.document import Document
from passlens_app.window.exports import ReportMenu, ReportWriter
from passlens_app.window.loading import Loading
from passlens_app.window.options_dialog import OptionsDialog
from passlens_app.window.queries import Query
from passlens_app.window.settings import Settings
from passlens_app.window.sidebar import Sidebar
from passlens_app.window.status import Status
from passlens_app.window.toolbar import CompileBar
from passlens_app.window.views.compare import CompareView
from passlens_app.window.views.kernels import KernelsView
from passlens_app.window.views.overview import OverviewView
from passlens_app.window.views.passes import PassesView
from passlens_app.window.views.skipped import SkippedView
from passlens_app.window.views.tradeoff import TradeoffView
from passlens_app.window.welcome import Welcome
from passlens_app.window.widgets import saving
from passlens_app.window.widgets.table import Table

VIEWS = (OverviewView, PassesView, KernelsView, SkippedView, TradeoffView, CompareView)
_Button = QMessageBox.StandardButton
_FILTERS = "Models, profiles and logs (*.onnx *.onnx.gz *.passlens *.log *.txt *.gz);;All files (*)"


class MainWindow(QMainWindow):
    def __init__(self, writer: ReportWriter, settings: Settings | None = None, find_devices: bool = True) -> None:
        super().__init__()
        self.settings = settings or Settings()
        self.document = Document(self)
        theme.application()
        self.set_theme(self.settings.get("theme", "system"))
        self.compiling, self._loading = Compiling(self.document, self), Loading(self)
        self._inspection, self._diagnosis = Query(self), Query(self)
        self.error_box: QMessageBox | None = None
        self._adding = False

        self.tabs, self.status = QTabWidget(documentMode=True), Status()
        self.sidebar, self.details = Sidebar(self.document), Details(self.document)
        self.views = {view.title: view(self.document) for view in VIEWS}
        self.options, self.reports = (
            OptionsDialog(self.settings, self),
            ReportMenu(writer, self.document, self.tabs, self),
        )
        self._add_actions()
        self.welcome = Welcome(self.settings, self.open_action)
        self._lay_out()
        self._add_menus()
        self._connect()
        self._update_actions()
        if find_devices:
            self._diagnosis.ask(["doctor", "--json"], self._devices_found)

    def open(self, *paths: Path, add: bool = False) -> None:
        """Opens a model, or profiles and logs together. What is shown now stays if that fails."""
        self._inspection.drop()
        self._loading.drop()
        self._adding = add
        try:
            model = next((path for path in paths if path.is_file() and is_model(path)), None)
        except Error as error:
            self.show_error(str(error))
            return
        if model is None:
            self._loading.start(paths)
        elif len(paths) > 1 or add:
            self.show_error(f"{model.name} is no profile or log, so it cannot join other files. Open it alone.")
        else:
            self.status.say(f"Reading {model.name}")
            self._inspection.ask(["inspect", "--json", "--", str(model)], partial(self._model_read, model))

    def save(self, path: Path | None = None) -> bool:
        """Whether the profile was saved."""
        if (path := path or self.document.path) is None:
            return self._save_as()
        try:
            self.document.save(path)
        except Error as error:
            self.show_error(str(error))
            return False
        self.settings.remember("recent", str(path.resolve()))
        self.status.say(f"Saved {path}")
        return True

    def close_document(self) -> None:
        if self._may_discard():
            self.document.set_profile(Profile(), None)
            self.status.say("")

    def request(self) -> Request:
        """What the controls ask for now. Raises Error where they do not make sense."""
        model = self.document.model
        values = self.bar.choices() | self.sidebar.dimensions() | self.options.values()
        return Request((model and model.path) or "MODEL", values)

    def copy_command(self) -> None:
        try:
            QApplication.clipboard().setText(self.request().job.command())
            self.status.say("Copied the command.")
        except Error as error:
            self.show_error(str(error))

    def show_view(self, title: str) -> None:
        self.tabs.setCurrentWidget(self.views[title])

    def focus_search(self) -> None:
        filters = [table.filter for table in self.tabs.findChildren(Table) if table.filter.isVisible()]
        in_code = self.details.isAncestorOf(self.focusWidget() or self)
        (self.details.code.search if in_code or not filters else filters[0]).setFocus()

    def toggle_wide_details(self) -> None:
        left, middle, right = self._panes.sizes()
        width = (middle + right) * (3 if right > middle else 6) // 10
        self._panes.setSizes([left, middle + right - width, width])

    def set_theme(self, name: str) -> None:
        self.settings.set("theme", name)
        if (colours := theme.named(name)) is not theme.current:
            theme.apply(theme.application(), colours)
            self.document.runs_changed.emit()

    def show_error(self, message: str, details: str | None = None) -> None:
        self.status.say(message)
        self.error_box = saving.error_box(self, message, details)

    def closeEvent(self, event: QCloseEvent) -> None:
        event.setAccepted(self._may_discard())
        if event.isAccepted():
            for work in (self._inspection, self._diagnosis, self._loading):
                work.drop()
            self.options.close()
            for key, state in (("geometry", self.saveGeometry()), ("panes", self._panes.saveState())):
                self.settings.set(key, bytes(state.toHex().data()).decode())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        urls = event.mimeData().urls()
        event.setAccepted(bool(urls) and all(url.isLocalFile() for url in urls))

    def dropEvent(self, event: QDropEvent) -> None:
        self.open(*(Path(url.toLocalFile()) for url in event.mimeData().urls()))

    def _add_actions(self) -> None:
        new = partial(menus.action, self)
        self.open_action = new("&Open…", "Ctrl+O", self._choose_files, "Open a model, profiles or MIGraphX logs")
        self.add_action = new("A&dd Runs…", "Ctrl+Shift+O", lambda: self._choose_files(add=True))
        self.save_action = new("&Save", "Ctrl+S", self.save)
        self.save_as_action = new("Save &As…", "Ctrl+Shift+S", self._save_as)
        self.options_action = new("&Options…", "Ctrl+,", self.options.show, "Budgets, caches, pins and more")
        self.compile_action = new("&Compile", "Ctrl+R", lambda: self._start(sweep=False), "Compile, verify and time")
        self.sweep_action = new("S&weep", "Ctrl+Shift+R", lambda: self._start(sweep=True), "The same in every mode")
        self.cancel_action = new("Ca&ncel", "Ctrl+.", self.compiling.cancel, "Stop, and keep what was measured")
        running = [self.options_action, self.compile_action, self.sweep_action, self.cancel_action]
        self.bar = CompileBar(self.settings, [self.open_action], running, [self.reports.menuAction()])
        self.bar.widgetForAction(self.compile_action).setObjectName("primary")
        if isinstance(button := self.bar.widgetForAction(self.reports.menuAction()), QToolButton):
            button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)

    def _add_menus(self) -> None:
        bar, new = self.menuBar(), partial(menus.action, self)
        recent = menus.files_menu(self, "Open &Recent", self.settings.recent_files, self.open)
        samples = menus.files_menu(self, "Open Sa&mple", lambda: resources.examples() + resources.samples(), self.open)
        menus.add_menu(
            bar,
            "&File",
            [self.open_action, self.add_action, recent, samples],
            [self.save_action, self.save_as_action],
            [new("&Close", "Ctrl+W", self.close_document), new("&Quit", "Ctrl+Q", self.close)],
        )
        menus.add_menu(
            bar,
            "&Run",
            [self.compile_action, self.sweep_action, self.cancel_action],
            [self.options_action, new("Copy Co&mmand", "Ctrl+Shift+C", self.copy_command)],
        )
        menus.add_menu(
            bar,
            "&View",
            [new(name, f"Ctrl+{at}", partial(self.show_view, name)) for at, name in enumerate(self.views, 1)],
            [
                new("Next Run", "Ctrl+]", partial(self.document.step_run, 1)),
                new("Previous Run", "Ctrl+[", partial(self.document.step_run, -1)),
                new("Clear Selection", "Esc", self.document.clear_selection),
                new("&Filter", "Ctrl+F", self.focus_search),
                new("Find in Code", "Ctrl+Shift+F", self.details.code.search.setFocus),
                new("&Widen Details", "Ctrl+E", self.toggle_wide_details),
                menus.theme_menu(self, self.settings.get("theme", "system"), self.set_theme),
            ],
        )
        bar.addMenu(self.reports)
        menus.add_menu(bar, "&Help", menus.help_actions(self))

    def _lay_out(self) -> None:
        self.tabs.tabBar().setObjectName("views")
        self.tabs.tabBar().setExpanding(False)
        for title, view in self.views.items():
            self.tabs.addTab(view, title)
        self._panes, self._pages = QSplitter(childrenCollapsible=False, handleWidth=2), QStackedWidget()
        for at, (pane, stretch) in enumerate(((self.sidebar, 0), (self.tabs, 1), (self.details, 1))):
            self._panes.addWidget(pane)
            self._panes.setStretchFactor(at, stretch)
        self._panes.setSizes([190, 790, 300])
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self._panes)
        self.setCentralWidget(self._pages)
        self.addToolBar(self.bar)
        self.setStatusBar(self.status)
        self.setWindowIcon(QIcon(str(resources.ICON)))
        self.setAcceptDrops(True)
        self.resize(1280, 720)
        for key, restore in (("geometry", self.restoreGeometry), ("panes", self._panes.restoreState)):
            restore(QByteArray.fromHex(self.settings.get(key, "").encode()))

    def _connect(self) -> None:
        self.document.model_changed.connect(self._model_changed)
        self.document.runs_changed.connect(self._update_actions)
        self.document.view_wanted.connect(self.show_view)
        self.compiling.busy_changed.connect(self._busy_changed)
        self.compiling.progressed.connect(self.status.show_progress)
        self.compiling.failed.connect(lambda ending: self.show_error(ending.error, ending.traceback))
        self._loading.progressed.connect(lambda fraction: self.status.say("Reading", fraction))
        self._loading.loaded.connect(self._runs_read)
        self._loading.failed.connect(self.show_error)
        self.welcome.chosen.connect(self.open)
        self.reports.done.connect(self.status.say)
        for controls in (self.bar, self.sidebar, self.options):
            controls.changed.connect(self._show_command)
        self._show_command()

    def _model_changed(self) -> None:
        self.options.forget_model()
        if self.document.run:
            self.bar.adopt(self.document.run)
        self._show_command()

    def _update_actions(self) -> None:
        document, busy = self.document, self.compiling.busy
        for action in (self.compile_action, self.sweep_action):
            action.setEnabled(document.compilable and not busy)
        self.sidebar.absent.setVisible(not document.compilable)
        self.cancel_action.setEnabled(busy)
        for action in (self.save_action, self.save_as_action, self.add_action):
            action.setEnabled(bool(document.profile.runs) and not busy)
        for action in (self.reports.menuAction(), *self.reports.actions()):
            action.setEnabled(document.run is not None)
        empty = not (document.model or document.profile.runs)
        self._pages.setCurrentWidget(self.welcome if empty else self._panes)
        if empty:
            self.welcome.refresh()
        name = document.path.name if document.path else document.model.name if document.model else ""
        self.setWindowTitle(f"{name}[*] – Passlens" if name else "Passlens[*]")
        self.setWindowModified(document.unsaved)

    def _show_command(self) -> None:
        count = self.options.count()
        self.options_action.setIconText(f"Options ({count})" if count else "Options")
        try:
            request = self.request()
            commands = [request.job.command(), request.sweep_command()]
        except Error as error:
            commands = [str(error)]
        self.options.commands.setPlainText("\n\n".join(commands))
        self.sidebar.show_command(commands[0])

    def _devices_found(self, diagnosis: Any, _: str | None) -> None:
        self.bar.set_devices(diagnosis)
        self.welcome.set_devices(diagnosis)

    def _busy_changed(self, busy: bool) -> None:
        self._update_actions()
        if not busy:
            cancelled = self.document.run and self.document.profile.runs[-1].state is RunState.CANCELLED
            self.status.say("Cancelled. What was measured is kept." if cancelled else "Done.")

    def _start(self, sweep: bool) -> None:
        try:
            request = self.request()
        except Error as error:
            self.show_error(str(error))
            return
        self.compiling.start(request.sweep if sweep else [request.job])

    def _model_read(self, path: Path, info: Any, error: str | None) -> None:
        self.status.say("")
        if error:
            self.show_error(error)
        elif self._may_discard():
            self.settings.remember("recent", str(path.resolve()))
            self.document.set_model(codec.decode(ModelInfo, info))
            self.status.say("Check the sizes on the left, then press Compile or Sweep.")

    def _runs_read(self, profile: Profile, paths: Sequence[Path]) -> None:
        self.status.say("")
        if self._adding and not self.compiling.busy:
            self.document.add_runs(profile)
        elif self._may_discard():
            # Save may write to a profile that was opened alone: never to a log or a bundled example.
            own = len(paths) == 1 and paths[0].suffix.lower() == file.SUFFIX and paths[0] not in resources.examples()
            self.document.set_profile(profile, paths[0] if own else None)
        else:
            return
        for path in paths:
            self.settings.remember("recent", str(path.resolve()))
        self.status.say(f"Opened {', '.join(path.name for path in paths)}")

    def _choose_files(self, add: bool = False) -> None:
        folder = next((str(path.parent) for path in self.settings.recent_files()), "")
        if names := QFileDialog.getOpenFileNames(self, "Add runs" if add else "Open", folder, _FILTERS)[0]:
            self.open(*map(Path, names), add=add)

    def _save_as(self) -> bool:
        named = self.document.path or self.document.model
        path = saving.choose_path(self, named.name if named else "run", [file.SUFFIX[1:]])
        return path is not None and self.save(path)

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
