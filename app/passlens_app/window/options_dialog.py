"""The command line's further options as a form, above the command that they make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QApplication,
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QPlainTextEdit,
    QStyle,
    QWidget,
)

from passlens.errors import OptionError
from passlens_app.jobs import assignments
from passlens_app.window import theme
from passlens_app.window.settings import Settings


@dataclass(frozen=True)
class _Field:
    title: str
    hint: str
    read: Callable[[str], Any] = str
    browse: Callable[[QWidget], str] | None = None
    remembered: bool = True  # False for what belongs to one model


def _file(parent: QWidget) -> str:
    return QFileDialog.getOpenFileName(parent)[0]


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


# By the names in Options, Checks and Job.sweep.
FIELDS = {
    "tuning_budget": _Field("Tuning budget", "seconds; none by default", float),
    "tune_list": _Field("Quick-tune list", "a file, in place of the architecture's own", browse=_file),
    "cache": _Field("Cache", "a folder; compiles are cold by default", browse=QFileDialog.getExistingDirectory),
    "pins": _Field("Pins", "PROBLEM=CONFIG, separated by spaces", lambda t: assignments.pins(t.split()), None, False),
    "skip_passes": _Field("Skip passes", "names, such as fuse_attention", _words),
    "opt_level": _Field("Optimisation level", "0 to 3; 3 by default", int),
    "jobs": _Field("Builder processes", "a number; one for each core by default", int),
    "threads": _Field("CPU threads", "a number; one for each core by default", int),
    "inputs_file": _Field("Inputs", "an .npz file to verify and time on", browse=_file, remembered=False),
    "tolerance": _Field("Tolerance", "a relative L2 error, such as 1e-3", float),
    "budgets": _Field("Sweep: budgets", "seconds, such as 5 10 20", lambda text: list(map(float, _words(text)))),
    "repeats": _Field("Sweep: repeats", "a number; more than 1 gives error bars on compile time", int),
}


class OptionsDialog(QDialog):
    changed = Signal()

    def __init__(self, settings: Settings, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Options")
        self._settings = settings
        self.fields = {name: self._add_field(name, field) for name, field in FIELDS.items()}
        self.deterministic = QCheckBox("Leave out kernels that sum atomically")
        self.deterministic.setChecked(settings.get("deterministic", False))
        self.deterministic.toggled.connect(self._changed)
        self.commands = QPlainTextEdit(readOnly=True)
        self.commands.setFont(theme.monospace())
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close | QDialogButtonBox.StandardButton.Reset)
        buttons.rejected.connect(self.close)
        buttons.button(QDialogButtonBox.StandardButton.Reset).clicked.connect(self._reset)
        form = QFormLayout(self)
        for name, field in FIELDS.items():
            form.addRow(field.title, self.fields[name])
        form.addRow("Deterministic", self.deterministic)
        form.addRow("Commands", self.commands)
        form.addRow(buttons)
        self.resize(620, 560)

    def values(self) -> dict[str, Any]:
        """Those that are set."""
        found: dict[str, Any] = {"deterministic": True} if self.deterministic.isChecked() else {}
        for name, field in FIELDS.items():
            if text := self.fields[name].text().strip():
                try:
                    found[name] = field.read(text)
                except ValueError:
                    raise OptionError(f"The option '{field.title}' cannot be '{text}'. Give {field.hint}.") from None
        return found

    def count(self) -> int:
        return self.deterministic.isChecked() + sum(bool(edit.text().strip()) for edit in self.fields.values())

    def forget_model(self) -> None:
        for name, field in FIELDS.items():
            if not field.remembered:
                self.fields[name].clear()

    def _add_field(self, name: str, field: _Field) -> QLineEdit:
        edit = QLineEdit(self._settings.get(name, ""), placeholderText=field.hint)
        edit.textChanged.connect(self._changed)
        if browse := field.browse:
            icon = QApplication.style().standardIcon(QStyle.StandardPixmap.SP_DirOpenIcon)
            action = edit.addAction(icon, QLineEdit.ActionPosition.TrailingPosition)
            action.triggered.connect(lambda: edit.setText(browse(self) or edit.text()))
        return edit

    def _changed(self) -> None:
        for name, field in FIELDS.items():
            if field.remembered:
                self._settings.set(name, self.fields[name].text())
        self._settings.set("deterministic", self.deterministic.isChecked())
        self.changed.emit()

    def _reset(self) -> None:
        self.deterministic.setChecked(False)
        for edit in self.fields.values():
            edit.clear()
