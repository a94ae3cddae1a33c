"""The Options dialog: a form of the remaining command-line options, above the commands that they produce."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtGui import QAction, QIcon
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QWidget,
)

from passlens.flags import kinds
from passlens.flags.declaration import Flag
from passlens_app import resources
from passlens_app.jobs.request import SWEEP_FLAGS
from passlens_app.window import theme
from passlens_app.window.settings import Settings

# The tool bar and the side bar set these options.
_SET_ELSEWHERE = ("target", "precision", "input_dims", "dim_params", "remote", "compiler", "compiler_path")
_FLAGS = {name: flag for name, flag in SWEEP_FLAGS.items() if name not in _SET_ELSEWHERE}


class _NameMenu(QMenu):
    """Lists the names that a field takes, with their descriptions. A click adds one to the field, or removes it."""

    def __init__(self, edit: QLineEdit, flag: Flag) -> None:
        super().__init__(edit)
        self._edit = edit
        for entries in flag.glossary.values():
            for name, text in entries.items():
                action = self.addAction(f"{name}: {text}")
                action.setData(name)
                action.setCheckable(True)
        self.aboutToShow.connect(self._tick)
        self.triggered.connect(self._toggle)

    def _names(self) -> list[str]:
        return self._edit.text().replace(",", " ").split()

    def _tick(self) -> None:
        for action in self.actions():
            action.setChecked(action.data() in self._names())

    def _toggle(self, action: QAction) -> None:
        name, names = action.data(), self._names()
        self._edit.setText(" ".join([each for each in names if each != name] if name in names else [*names, name]))


class OptionsDialog(QDialog):
    changed = Signal()

    def __init__(self, settings: Settings, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Options")
        self._settings = settings
        self.fields: dict[str, QLineEdit] = {}
        self.switches: dict[str, QCheckBox] = {}
        self.menus: dict[str, QMenu] = {}
        self.commands = QPlainTextEdit(readOnly=True)
        self.commands.setFont(theme.monospace())
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close | QDialogButtonBox.StandardButton.Reset)
        for button in buttons.buttons():
            button.setIcon(QIcon())  # the style sheet that takes stock icons away may come later
        buttons.rejected.connect(self.close)
        self.reset_button = buttons.button(QDialogButtonBox.StandardButton.Reset)
        self.reset_button.setAutoDefault(False)  # Enter must not erase what was typed
        self.reset_button.clicked.connect(self._reset)
        form = QFormLayout(self)
        for name, flag in _FLAGS.items():
            control = (
                self._add_switch(name, flag) if isinstance(flag.kind, kinds.Switch) else self._add_field(name, flag)
            )
            control.setToolTip(f"{flag.name} {flag.metavar}\n{flag.help}")
            form.addRow(flag.title, control)
        form.addRow("Commands", self.commands)
        form.addRow(buttons)
        buttons.button(QDialogButtonBox.StandardButton.Close).setDefault(True)
        self.resize(720, 620)

    def values(self) -> dict[str, Any]:
        """Returns the values of the options that are set."""
        found = {name: not _FLAGS[name].default for name, box in self.switches.items() if box.isChecked()}
        texts = {name: edit.text().strip() for name, edit in self.fields.items()}
        return found | {name: _read(_FLAGS[name], text) for name, text in texts.items() if text}

    def count(self) -> int:
        switched = sum(box.isChecked() for box in self.switches.values())
        return switched + sum(bool(edit.text().strip()) for edit in self.fields.values())

    def forget_model(self) -> None:
        for name, edit in self.fields.items():
            if _FLAGS[name].of_one_model:
                edit.clear()

    def _add_switch(self, name: str, flag: Flag) -> QCheckBox:
        box = self.switches[name] = QCheckBox(flag.help.removesuffix("."))
        box.setChecked(self._settings.get(name, False))
        box.toggled.connect(lambda checked: self._changed(name, checked))
        return box

    def _add_field(self, name: str, flag: Flag) -> QLineEdit:
        hint = f"{flag.metavar}, separated by spaces" if isinstance(flag.kind, kinds.Named) else flag.help
        edit = self.fields[name] = QLineEdit(self._settings.get(name, ""), placeholderText=hint.removesuffix("."))
        edit.textChanged.connect(lambda text: self._changed(name, text))
        if isinstance(flag.kind, kinds.Location):
            action = edit.addAction(
                QIcon(str(resources.ICONS / "folder.svg")), QLineEdit.ActionPosition.TrailingPosition
            )
            action.triggered.connect(lambda: edit.setText(self._browse(flag) or edit.text()))
        if isinstance(flag.kind, kinds.Many) and flag.glossary:
            menu = self.menus[name] = _NameMenu(edit, flag)
            arrow = QIcon(str(resources.ICONS / "choose.svg"))
            action = edit.addAction(arrow, QLineEdit.ActionPosition.TrailingPosition)
            action.setToolTip("Choose from a list")
            action.triggered.connect(lambda: menu.popup(edit.mapToGlobal(edit.rect().bottomLeft())))
        return edit

    def _browse(self, flag: Flag) -> str:
        if isinstance(flag.kind, kinds.Folder):
            return QFileDialog.getExistingDirectory(self, flag.title)
        return QFileDialog.getOpenFileName(self, flag.title)[0]

    def _changed(self, name: str, value: str | bool) -> None:
        if not _FLAGS[name].of_one_model:
            self._settings.set(name, value)
        self.changed.emit()

    def _reset(self) -> None:
        for box in self.switches.values():
            box.setChecked(False)
        for edit in self.fields.values():
            edit.clear()


def _read(flag: Flag, text: str) -> Any:
    takes_several = flag.repeatable or flag.swept is not None
    return flag.read_for_sweep(text.split() if takes_several else [text], f"'{flag.title}'")
