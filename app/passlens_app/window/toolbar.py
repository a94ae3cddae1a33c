"""The tool bar, with the next run's target, precision and mode, and the buttons that start and stop a compile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QInputDialog, QSizePolicy, QSlider, QToolBar, QWidget

from passlens.architecture import GPUS, PRODUCTS
from passlens.compilers import choice
from passlens.flags.declaration import flags_of
from passlens.options import Mode, Options, Precision
from passlens.profile.record import Run
from passlens_app.jobs.job import Job
from passlens_app.window.compiler_list import CompilerList
from passlens_app.window.settings import Settings
from passlens_app.window.widgets.combo import RemarkedList
from passlens_app.window.widgets.labels import label

# An entry's data is a target, or a target and an ssh destination with a space between.
_ADD_HOST, _FORGET_HOSTS = "add a host", "forget the hosts"


class CompileBar(QToolBar):
    changed = Signal()

    def __init__(
        self, settings: Settings, before: Sequence[QAction], after: Sequence[QAction], last: Sequence[QAction]
    ) -> None:
        super().__init__("Compile", movable=False, toolButtonStyle=Qt.ToolButtonStyle.ToolButtonTextOnly)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self._settings = settings
        self._diagnosis: dict[str, Any] = {}
        self.compiler = CompilerList(settings)
        self.compiler.chosen.connect(self._list_targets)
        self.target, self.precision = RemarkedList(characters=14), RemarkedList(characters=7)
        self.target.setAccessibleName("Target")
        self.target.setToolTip("The target of the next run")
        self.precision.addItems([*Precision, "fp16,bf16", "native,fp16,bf16"])
        self.precision.setCurrentText(settings.get("precision", "native"))
        self.precision.setToolTip("The precision of float32 matmuls and convolutions. Choose a list to sweep over it.")
        self.mode = QSlider(Qt.Orientation.Horizontal)
        self.mode.setRange(0, 100)
        self.mode.setValue(settings.get("mode", 50))
        self.mode.setSingleStep(50)
        self.mode.setPageStep(50)
        self.mode.setFixedWidth(90)
        self.mode.setToolTip("How much to tune: eager (0 to 25), balanced (26 to 75) or max (76 to 100)")
        self._mode_name = label(Mode.parse(self.mode.value()), bold=True)
        self._mode_name.setMinimumWidth(self.fontMetrics().horizontalAdvance("balanced") + 10)
        self._list_targets()
        self.addActions(before)
        for widgets in (
            [
                label("Next run", bold=True),
                label("on", faint=True),
                self.target,
                label("with", faint=True),
                self.compiler,
            ],
            [label("Precision", faint=True), self.precision],
            [label("Mode", faint=True), self.mode, self._mode_name],
        ):
            self.addSeparator()
            for widget in widgets:
                self.addWidget(widget)
        self.addSeparator()
        self.addActions(after)
        gap = QWidget()
        gap.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.addWidget(gap)
        self.addActions(last)
        self.target.currentIndexChanged.connect(self._target_chosen)
        self.precision.currentTextChanged.connect(lambda text: self._remember("precision", text))
        self.mode.valueChanged.connect(self._mode_chosen)

    def choices(self) -> dict[str, Any]:
        """Returns the tool bar's choices, as option values for `Request`."""
        target, _, remote = self.target.currentData().partition(" ")
        precision = flags_of(Options)["precision"].read_for_sweep([self.precision.currentText()], "Precision")
        values = {"target": target, "remote": remote or None, "precision": precision, "mode": self.mode.value()}
        return values | self.compiler.choices()

    def set_devices(self, diagnosis: dict[str, Any] | None) -> None:
        """Updates the lists with the devices and compilers that `passlens doctor` found."""
        self._diagnosis = diagnosis or {}
        self.compiler.set_found(self._diagnosis.get("compilers", []))
        self._list_targets()

    def adopt(self, run: Run | None) -> None:
        """Selects a run's precision, so that the next compile is comparable. With no run, it restores the user's."""
        with QSignalBlocker(self.precision):  # it is not the user's choice, so it is not remembered
            self.precision.setCurrentText((run and run.precision) or self._settings.get("precision", "native"))

    def take(self, job: Job, target_found: str) -> list[str]:
        """Selects a job's choices, and returns those that the lists do not offer.

        A host or a program is never added to the lists, since the job may come from someone else's profile.
        """
        self.precision.setCurrentText(job.options.precision)
        self._remember("precision", job.options.precision)  # `adopt` may have selected it already
        self.mode.setValue(50 * list(Mode).index(job.options.mode))
        host = f" {job.remote}" if job.remote else ""
        row = next(
            (at for name in (job.options.target, target_found) if (at := self.target.findData(name + host)) >= 0), -1
        )
        missing = []
        if row >= 0:
            self.target.setCurrentIndex(row)
        else:
            missing.append(f"the target {job.options.target}{host and ' on'}{host}")
        if not self.compiler.choose(job.compiler, job.compiler_path):
            missing.append(f"the compiler {job.compiler_path or job.compiler}")
        return missing

    def add_host(self, destination: str) -> None:
        self._settings.remember("hosts", destination)
        self._settings.set("target", f"auto {destination}")
        self._list_targets()

    def _list_targets(self) -> None:
        # Another compiler makes its own choice of device.
        auto = self._diagnosis.get("auto") if self.compiler.choices()["compiler"] == choice.PASSLENS else None
        hosts = self._settings.listed("hosts")
        entries = {"auto": f"auto ({auto})" if auto else "auto"}
        for check in self._diagnosis.get("checks", ()):
            if check["target"]:
                entries[check["target"]] = f"{check['detail'].split(',')[0]} · {check['target']}, on this machine"
        entries |= {"cpu": entries.get("cpu", "cpu"), "interpreter": "interpreter · checks results, no timing"}
        for arch in GPUS.values():
            product, *others = PRODUCTS[arch.name]
            also = f"also {' and '.join(others)}; " if others else ""
            entries.setdefault(f"{arch.platform}:{arch.name}", f"{product} ({arch.name}) · {also}compile only")
        entries |= {f"{target} {host}": f"{target} on {host}" for host in hosts for target in ("auto", "cpu")}
        entries |= {_ADD_HOST: "Add a remote host…"} | ({_FORGET_HOSTS: "Forget the remote hosts"} if hosts else {})
        self.target.blockSignals(True)
        self.target.clear()
        for name, text in entries.items():
            self.target.addItem(text, name)
        self.target.setCurrentIndex(max(self.target.findData(self._settings.get("target", "auto")), 0))
        self.target.blockSignals(False)
        self._offer_compilers()
        self.changed.emit()

    def _target_chosen(self) -> None:
        chosen = self.target.currentData()
        if chosen not in (_ADD_HOST, _FORGET_HOSTS):
            self._offer_compilers()
            self._remember("target", chosen)
            return
        if chosen == _FORGET_HOSTS:
            self._settings.set("hosts", [])
        self._list_targets()
        if chosen == _ADD_HOST:
            question = "A machine with Passlens installed and ssh key login (user@host):"
            text, given = QInputDialog.getText(self, "Add a remote host", question)
            if given and text.strip():
                self.add_host(text.strip())

    def _offer_compilers(self) -> None:
        self.compiler.set_remote(self.choices()["remote"] is not None)

    def _mode_chosen(self, mode: int) -> None:
        self._mode_name.setText(Mode.parse(mode))
        self._remember("mode", mode)

    def _remember(self, name: str, value: object) -> None:
        self._settings.set(name, value)
        self.changed.emit()
