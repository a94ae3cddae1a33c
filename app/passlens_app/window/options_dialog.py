"""The Options dialog: a page of options for each purpose, above the commands that they produce."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from PySide6.QtCore import QSize, Signal
from PySide6.QtWidgets import (
    QDialog,
    QGridLayout,
    QHBoxLayout,
    QListWidget,
    QPlainTextEdit,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from passlens.flags.declaration import Group, by_purpose
from passlens_app.jobs.request import SWEEP_FLAGS
from passlens_app.window import theme
from passlens_app.window.option_controls import Control, NamesControl, SwitchControl, control_for
from passlens_app.window.settings import Settings
from passlens_app.window.widgets.dialogs import close_and_reset
from passlens_app.window.widgets.labels import label

# The tool bar, the side bar and the Inputs panel set these options.
_SET_ELSEWHERE = {"target", "precision", "remote", "compiler", "compiler_path"}
_SET_ELSEWHERE |= {"input_dims", "dim_params", "inputs_file", "input_values"}
_FLAGS = {name: flag for name, flag in by_purpose(SWEEP_FLAGS).items() if name not in _SET_ELSEWHERE}
# Only rare options are left of a group whose main ones are set elsewhere, so its page comes last.
_GROUPS = sorted(
    dict.fromkeys(flag.group for flag in _FLAGS.values()),
    key=lambda group: any(SWEEP_FLAGS[name].group is group for name in _SET_ELSEWHERE),
)


class OptionsDialog(QDialog):
    changed = Signal()

    def __init__(self, settings: Settings, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Options for the next run")
        self._settings = settings
        self.controls = {name: control_for(flag) for name, flag in _FLAGS.items()}
        for name, control in self.controls.items():
            control.set_state(settings.get(name, control.state))
            control.changed.connect(partial(self._changed, name))
        self.groups, self._pages = QListWidget(), QStackedWidget()
        self.commands = QPlainTextEdit(readOnly=True)
        self.commands.setFont(theme.monospace())
        self._lay_out()
        self._name_groups()
        self.groups.currentRowChanged.connect(self._pages.setCurrentIndex)
        self.groups.setCurrentRow(0)

    def values(self) -> dict[str, Any]:
        """Returns the values of the options that are set."""
        return {name: control.value() for name, control in self.controls.items() if control.state}

    def set_values(self, values: Mapping[str, Any]) -> None:
        """Sets those of these options that the dialog holds, and leaves its others as they are."""
        for name in self.controls.keys() & values.keys():
            self.controls[name].set_value(values[name])

    def count(self) -> int:
        return sum(bool(control.state) for control in self.controls.values())

    def forget_model(self) -> None:
        self.set_values({name: flag.default for name, flag in _FLAGS.items() if flag.of_one_model})

    def reset(self) -> None:
        self.set_values({name: flag.default for name, flag in _FLAGS.items()})

    def _lay_out(self) -> None:
        for row, group in enumerate(_GROUPS):
            self.groups.addItem(group)
            self.groups.item(row).setSizeHint(QSize(0, 28))
            self._pages.addWidget(_page(self._controls_of(group)))
        self.groups.setFixedWidth(170)
        self.commands.setFixedHeight(92)
        top = QHBoxLayout()
        top.addWidget(self.groups)
        top.addWidget(self._pages, 1)
        layout = QVBoxLayout(self)
        layout.addLayout(top, 1)
        layout.addWidget(label("The commands that do the same as Compile and Sweep", bold=True))
        layout.addWidget(self.commands)
        layout.addWidget(close_and_reset(self, self.reset))
        self.resize(940, 600)

    def _controls_of(self, group: Group) -> list[Control]:
        return [control for control in self.controls.values() if control.flag.group is group]

    def _name_groups(self) -> None:
        """Shows how many options of each group are set, since only one page is in sight."""
        for row, group in enumerate(_GROUPS):
            count = sum(bool(control.state) for control in self._controls_of(group))
            self.groups.item(row).setText(f"{group} ({count})" if count else group)

    def _changed(self, name: str) -> None:
        if not _FLAGS[name].of_one_model:
            self._settings.set(name, self.controls[name].state)
        self._name_groups()
        self.changed.emit()


def _page(controls: list[Control]) -> QWidget:
    """Lays out each control under its title and flag, with its help below."""
    page = QWidget()
    grid = QGridLayout(page)
    grid.setContentsMargins(8, 0, 0, 0)
    grid.setVerticalSpacing(3)
    grid.setColumnStretch(0, 1)
    for control in controls:
        flag, row = control.flag, grid.rowCount()
        name = label(flag.name, faint=True)
        name.setFont(theme.monospace())
        grid.addWidget(name, row, 1)
        if isinstance(control, SwitchControl):
            grid.addWidget(control, row, 0)
        else:
            grid.addWidget(label(flag.title, bold=True), row, 0)
            grid.addWidget(control, row + 2, 0, 1, 2)
        grid.addWidget(label(flag.help, faint=True, wrap=True), row + 1, 0, 1, 2)
        grid.setRowStretch(row + 2, 100 if isinstance(control, NamesControl) and control.is_long else 0)
        grid.setRowMinimumHeight(row + 3, 8)
    grid.setRowStretch(grid.rowCount(), 1)
    return page
