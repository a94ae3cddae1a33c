"""The main window, which lays out the panes and connects its actions to the document and the workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QByteArray, QEvent
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import (
    QApplication,
    QMainWindow,
    QMessageBox,
    QSplitter,
    QStackedWidget,
    QToolButton,
)

from passlens import Error
from passlens.flags.declaration import flags_of
from passlens.profile.record import Origin
from passlens.pytorch.options import TorchOptions
from passlens_app import resources
from passlens_app.jobs.job import Job
from passlens_app.jobs.request import Request
from passlens_app.window import menus, theme
from passlens_app.window.compiling import Compiling
from passlens_app.window.details import Details
from passlens_app.window.document import Document
from passlens_app.window.files import Files
from passlens_app.window.inputs_dialog import InputsDialog
from passlens_app.window.options_dialog import OptionsDialog
from passlens_app.window.program_export import Exporting
from passlens_app.window.quantise_dialog import QuantiseDialog
from passlens_app.window.queries import Query
from passlens_app.window.report_menu import ReportMenu, ReportWriter
from passlens_app.window.settings import Settings
from passlens_app.window.sidebar import Sidebar
from passlens_app.window.status import StatusBar
from passlens_app.window.tabs import ViewTabs
from passlens_app.window.toolbar import CompileBar
from passlens_app.window.trying import Trying
from passlens_app.window.welcome import Welcome
from passlens_app.window.widgets import saving
from passlens_app.window.widgets.table import Table

if TYPE_CHECKING:
    from passlens_app.window.views.base import BaseView


class MainWindow(QMainWindow):
    def __init__(self, writer: ReportWriter, settings: Settings | None = None, find_devices: bool = True) -> None:
        super().__init__()
        self.settings = settings or Settings()
        self.document = Document(self)
        theme.application()
        self.compiling, self._diagnosis = Compiling(self.document, self), Query(self)
        self._diagnosed_with = self.settings.torch_flags()
        self.error_box: QMessageBox | None = None

        self.tabs, self.status = ViewTabs(self.document), StatusBar()
        self.files = Files(self, self.document, self.compiling, self.settings, self.status)
        self.exporting = Exporting(self.document, self.settings, self)
        self.trying = Trying(self, self.document, self.compiling, self.settings)
        self.sidebar, self.details = Sidebar(self.document), Details(self.document)
        self.options = OptionsDialog(self.settings, self)
        self.inputs = InputsDialog(self.document, lambda: self.request().sweep[0], self)
        self.quantise = QuantiseDialog(self.document, self.settings, self)
        self.reports = ReportMenu(writer, self.document, self.tabs, self)
        self._add_actions()
        self.welcome = Welcome(self.settings, self.open_action, self.hub_action)
        self._lay_out()
        self._add_menus()
        self._connect()
        # The theme is set last, because a style sheet restyles each widget whenever it gets a new ancestor.
        self.set_theme(self.settings.get("theme", "system"))
        if find_devices:
            self._diagnose()
        self.bar.compiler.path_added.connect(self._diagnose)
        self.options.finished.connect(self._options_closed)

    @property
    def views(self) -> dict[str, BaseView]:
        """All views by title. Views that have not been shown yet are created now."""
        return {title: self.tabs.view(title) for title in self.tabs.load()}

    def request(self, quantised: Sequence[str] = ()) -> Request:
        """Returns the request that the controls describe. Raises Error if a value is invalid."""
        model = self.document.model
        options = self.options.values() | self.inputs.values()
        self.sidebar.set_generating(bool(options.get("kv_cache")))
        values = self.bar.choices() | self.sidebar.dimensions(required="inputs_file" not in options) | options
        return Request((model and model.path) or "MODEL", values, quantised)

    def copy_command(self) -> None:
        try:
            self._copy(self._commands()[0])
        except Error as error:
            self.show_error(str(error))

    def show_inputs(self) -> None:
        self.inputs.show()
        self.inputs.raise_()

    def use_run_settings(self) -> None:
        """Sets all controls to the selected run's settings, so that Compile repeats that run."""
        run = self.document.run
        assert run
        try:
            job = Job.of_run(run)
        except Error as error:
            self.show_error(str(error))
            return
        missing = " or ".join(self.bar.take(job, run.target))
        # A profile may come from anyone, so it chooses neither a Python to run nor a file to write.
        values = {name: value for name, value in job.values().items() if name not in flags_of(TorchOptions)}
        for dialog in (self.options, self.inputs):
            dialog.set_values(values)
        self.sidebar.show_sizes()
        self.status.say(
            f"The next run has this run's settings{f', but not {missing}, which is not listed' if missing else ''}."
        )

    def show_view(self, title: str) -> None:
        self.tabs.show_view(title)

    def focus_search(self) -> None:
        filters = [table.filter for table in self.tabs.findChildren(Table) if table.filter.isVisible()]
        in_code = self.details.isAncestorOf(self.focusWidget() or self)
        if filters and not in_code:
            filters[0].setFocus()
        else:
            self.find_in_code()

    def find_in_code(self) -> None:
        if self.details.code.isVisibleTo(self.details):
            self.details.action.setChecked(True)
            self.details.code.search.setFocus()

    def toggle_wide_details(self) -> None:
        self.details.action.setChecked(True)
        self._panes.refresh()
        left, middle, right = self._panes.sizes()
        width = (middle + right) * (3 if right > middle else 6) // 10
        self._panes.setSizes([left, middle + right - width, width])

    def set_theme(self, name: str) -> None:
        self.settings.set("theme", name)
        theme.apply(theme.application(), theme.named(name))
        self.document.runs_changed.emit()

    def show_error(self, message: str, details: str | None = None) -> None:
        self.status.say(message)
        self.error_box = saving.error_box(self, message, details)

    def closeEvent(self, event: QCloseEvent) -> None:
        event.setAccepted(self.files.may_discard())
        if event.isAccepted():
            self.files.stop_reading()
            self.exporting.cancel()
            self.quantise.reject()
            self.options.close()
            self._diagnosis.drop()
            self.inputs.close()
            for key, state in (("geometry", self.saveGeometry()), ("panes", self._panes.saveState())):
                self.settings.set(key, bytes(state.toHex().data()).decode())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        urls = event.mimeData().urls()
        event.setAccepted(bool(urls) and all(url.isLocalFile() for url in urls))

    def dropEvent(self, event: QDropEvent) -> None:
        self.files.open(*(Path(url.toLocalFile()) for url in event.mimeData().urls()))

    def _add_actions(self) -> None:
        new = partial(menus.action, self)
        self.open_action = new("&Open…", "Ctrl+O", self.files.choose, "Open a model, profiles or compilers' logs")
        self.hub_action = new("Open from &Hugging Face…", "Ctrl+H", self.files.choose_from_hub)
        self.add_action = new("A&dd Runs…", "Ctrl+Shift+O", lambda: self.files.choose(add=True))
        self.save_action = new("&Save", "Ctrl+S", self.files.save)
        self.save_as_action = new("Save &As…", "Ctrl+Shift+S", self.files.save_as)
        self.options_action = new("&Options…", "Ctrl+,", self.options.show, "Budgets, caches, pins and more")
        self.inputs_action = new("&Inputs…", "Ctrl+I", self.show_inputs, "See the inputs' values, or give your own")
        self.settings_action = new(
            "&Use This Run's Settings", "Ctrl+U", self.use_run_settings, "Give the next run the selected run's settings"
        )
        self.sidebar.values_button.setDefaultAction(self.inputs_action)
        self.sidebar.settings_button.setDefaultAction(self.settings_action)
        self.compile_action = new(
            "&Compile",
            "Ctrl+R",
            lambda: self._start(sweep=False),
            "Compile, verify and time the model in the chosen mode",
        )
        self.sweep_action = new(
            "S&weep",
            "Ctrl+Shift+R",
            lambda: self._start(sweep=True),
            "Compile, verify and time the model in all three modes",
        )
        self.cancel_action = new("Ca&ncel", "Ctrl+.", self.compiling.cancel, "Stop, and keep what was measured")
        running = [self.options_action, self.compile_action, self.sweep_action, self.cancel_action]
        self.bar = CompileBar(self.settings, [self.open_action], running, [self.reports.menuAction()])
        self.bar.widgetForAction(self.compile_action).setObjectName("primary")
        if isinstance(button := self.bar.widgetForAction(self.reports.menuAction()), QToolButton):
            button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)

    def _add_menus(self) -> None:
        bar, new = self.menuBar(), partial(menus.action, self)
        recent = menus.files_menu(self, "Open &Recent", self.settings.recent_files, self.files.open)
        samples = menus.files_menu(
            self, "Open Sa&mple", lambda: resources.examples() + resources.samples(), self.files.open
        )
        menus.add_menu(
            bar,
            "&File",
            [self.open_action, self.hub_action, self.add_action, recent, samples],
            [self.save_action, self.save_as_action],
            [self.quantise.action, self.exporting.run_action, self.exporting.sizes_action],
            [new("&Close", "Ctrl+W", self.files.close), new("&Quit", "Ctrl+Q", self.close)],
        )
        menus.add_menu(
            bar,
            "&Run",
            [self.compile_action, self.sweep_action, self.cancel_action],
            [self.options_action, self.inputs_action, self.settings_action],
            [new("Copy Co&mmand", "Ctrl+Shift+C", self.copy_command)],
            self.sidebar.runs.actions(),
        )
        view_menu = menus.add_menu(
            bar,
            "&View",
            [],  # the views, once they are loaded
            [
                new("Next Run", "Ctrl+]", partial(self.document.step_run, 1)),
                new("Previous Run", "Ctrl+[", partial(self.document.step_run, -1)),
                new("Clear Selection", "Esc", self.document.clear_selection),
                new("&Filter", "Ctrl+F", self.focus_search),
                new("Find in Code", "Ctrl+Shift+F", self.find_in_code),
                self.details.action,
                new("&Widen Details", "Ctrl+E", self.toggle_wide_details),
                menus.theme_menu(self, self.settings.get("theme", "system"), self.set_theme),
            ],
        )
        self.tabs.loaded.connect(lambda actions: view_menu.insertActions(view_menu.actions()[0], actions))
        bar.addMenu(self.reports)
        menus.add_menu(bar, "&Help", menus.help_actions(self))

    def _lay_out(self) -> None:
        self._panes, self._pages = QSplitter(childrenCollapsible=False, handleWidth=2), QStackedWidget()
        for at, (pane, stretch) in enumerate(((self.sidebar, 0), (self.tabs, 3), (self.details, 1))):
            self._panes.addWidget(pane)
            self._panes.setStretchFactor(at, stretch)
        self._panes.setSizes([190, 790, 300])
        details_button = QToolButton()
        details_button.setObjectName("corner")
        details_button.setDefaultAction(self.details.action)
        self.tabs.setCornerWidget(details_button)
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
        self.files.inspecting.connect(self.tabs.load_soon)
        for signal in (self.files.inspecting, self.files.inspected):
            signal.connect(self._update_actions)
        self.cancel_action.triggered.connect(self.files.stop_reading)
        self.compiling.busy_changed.connect(self._busy_changed)
        self.compiling.progressed.connect(self.status.show_progress)
        self.compiling.failed.connect(lambda ending: self.show_error(ending.error, ending.traceback))
        self.cancel_action.triggered.connect(self.exporting.cancel)
        self.exporting.started.connect(self._export_changed)
        self.exporting.ended.connect(self._export_changed)
        self.exporting.failed.connect(self.show_error)
        self.files.failed.connect(self.show_error)
        self.document.run_chosen.connect(self._adopt_run)
        self.document.compile_wanted.connect(lambda changes: self._start(sweep=False, changes=changes))
        self.document.copy_wanted.connect(self._copy)
        self.document.inputs_wanted.connect(self.show_inputs)
        self.document.said.connect(self.status.say)
        self.quantise.sweep_wanted.connect(lambda files: self._start(sweep=True, quantised=files))
        self.trying.failed.connect(self.show_error)
        self.welcome.chosen.connect(self.files.open)
        self.reports.done.connect(self.status.say)
        self.inputs.file_chosen.connect(self.sidebar.clear_sizes)  # the file's arrays give them
        self.compiling.busy_changed.connect(self.inputs.pause)
        for controls in (self.bar, self.sidebar, self.options, self.inputs):
            controls.changed.connect(self._show_command)
        self._show_command()

    def _model_changed(self) -> None:
        self.options.forget_model()
        self.sidebar.focus_empty_field()
        self._adopt_run()

    def _adopt_run(self) -> None:
        self.bar.adopt(self.document.run)
        self._show_command()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() is QEvent.Type.ActivationChange:
            self._update_actions()
            self.document.returned_to.emit()

    def _update_actions(self) -> None:
        document, busy = self.document, self.compiling.busy or self.exporting.busy
        self.exporting.update_actions(idle=not busy)
        for action in (self.compile_action, self.sweep_action, self.quantise.action):
            action.setEnabled(document.compilable and not busy)
        self.sidebar.absent.setVisible(not document.compilable)
        self.cancel_action.setEnabled(busy or self.files.is_inspecting)
        self.inputs_action.setEnabled(bool(document.model and document.model.inputs))
        self.settings_action.setEnabled(document.run is not None and document.run.origin is Origin.LIVE)
        for action in (self.save_action, self.save_as_action, self.add_action):
            action.setEnabled(bool(document.profile.runs) and not busy)
        for action in (self.reports.menuAction(), *self.reports.actions()):
            action.setEnabled(document.run is not None)
        empty = not (document.model or document.profile.runs)
        if empty:
            self.welcome.refresh()
        else:
            self.tabs.load()
        self._pages.setCurrentWidget(self.welcome if empty else self._panes)
        named = document.path or document.model
        self.setWindowTitle(f"{named.name}[*] – Passlens" if named else "Passlens[*]")
        self.setWindowModified(document.unsaved)

    def _commands(self) -> list[str]:
        """Returns the command lines equivalent to Compile and Sweep. With several sizes, there is only the sweep's."""
        request = self.request()
        return [request.sweep_command()] if request.is_grid else [request.job.command(), request.sweep_command()]

    def _show_command(self) -> None:
        for action, text, count in (
            (self.options_action, "Options", self.options.count()),
            (self.inputs_action, "Values", self.inputs.count()),
        ):
            action.setIconText(f"{text} ({count})" if count else text)
        self.inputs.preview_soon()
        try:
            commands = self._commands()
        except Error as error:
            commands = [str(error)]
        self.options.commands.setPlainText("\n\n".join(commands))
        self.sidebar.show_command(commands[0])

    def _diagnose(self) -> None:
        paths = [f"--compiler-path={path}" for path in self.bar.compiler.paths()]
        self._diagnosed_with = self.settings.torch_flags()
        self._diagnosis.ask(["doctor", "--json", *paths, *self._diagnosed_with], self._devices_found)

    def _options_closed(self) -> None:
        if self.settings.torch_flags() != self._diagnosed_with:
            self._diagnose()

    def _devices_found(self, diagnosis: Any, _: str | None) -> None:
        self.bar.set_devices(diagnosis)
        self.welcome.set_devices(diagnosis)

    def _busy_changed(self, busy: bool) -> None:
        self.document.set_busy(busy)
        self._update_actions()
        if not busy:
            self.status.say("Cancelled. What was measured is kept." if self.compiling.cancelled else "Done.")

    def _export_changed(self, sentence: str) -> None:
        self.document.set_busy(self.exporting.busy)
        self._update_actions()
        self.status.say(sentence)

    def _copy(self, command: str) -> None:
        QApplication.clipboard().setText(command)
        self.status.say("Copied the command.")

    def _start(self, sweep: bool, changes: Mapping[str, Any] | None = None, quantised: Sequence[str] = ()) -> None:
        try:
            request = self.request(quantised)
            jobs = request.sweep if sweep else [request.job.with_values(changes or {})]
        except Error as error:
            self.sidebar.focus_empty_field()
            self.show_error(str(error))
            return
        # A profile may name a .pt2 that was never opened.
        if not all(map(self.document.consent.ask, (jobs[0].model, jobs[0].checks.float_model))):
            return
        self.tabs.view(self.tabs.title).setFocus()  # a size's field would catch the keys that are meant for a chart
        self.compiling.start(jobs)
