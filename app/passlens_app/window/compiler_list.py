"""The tool bar's list of compilers, which also says why a missing one was not found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QStandardItem, QStandardItemModel
from PySide6.QtWidgets import QInputDialog

from passlens.compilers import choice
from passlens_app.window.settings import Settings
from passlens_app.window.widgets.combo import RemarkedList

# An entry's data is a compiler, or a compiler and its path with a space between.
_ADD_PATH, _FORGET_PATHS = "add a path", "forget the paths"
_LONGEST_REASON = 90


class CompilerList(RemarkedList):
    chosen = Signal()
    path_added = Signal()  # the path has not been checked yet

    def __init__(self, settings: Settings) -> None:
        super().__init__(characters=9)
        self.setAccessibleName("Compiler")
        self._settings, self._entries = settings, QStandardItemModel(self)
        self._found: Sequence[dict[str, Any]] = []
        self._remote = False
        self.setModel(self._entries)
        self._list()
        self.activated.connect(self._activated)

    def choices(self) -> dict[str, Any]:
        """Returns the chosen compiler and path, as option values for `Request`."""
        name, _, path = self.currentData().partition(" ")
        return {"compiler": name, "compiler_path": path or None}

    def choose(self, name: str, path: str | None) -> bool:
        """Selects a compiler. Returns False if the list does not offer it."""
        row = self.findData(f"{name} {path}" if path else name)
        if row < 0 or not self._entries.item(row).isEnabled():
            return False
        self.setCurrentIndex(row)
        self._activated()
        return True

    def paths(self) -> list[str]:
        return self._settings.listed("compiler paths")

    def set_found(self, checks: Sequence[dict[str, Any]]) -> None:
        """Updates the list with the compilers that `passlens doctor` found."""
        self._found = checks
        self._list()

    def set_remote(self, remote: bool) -> None:
        """Enables every compiler for a remote target, since that machine may have one that this one lacks."""
        self._remote = remote
        self._list()

    def add_path(self, path: str) -> None:
        self._settings.remember("compiler paths", path)
        self._settings.set("compiler", f"{choice.likely_owner(path)} {path}")
        self._list()
        self.path_added.emit()
        self.chosen.emit()

    def _list(self) -> None:
        wanted = self._settings.get("compiler", choice.PASSLENS)
        # Every compiler is offered until `passlens doctor` has answered.
        checks: dict[tuple[str, str | None], tuple[bool, str]] = {(name, None): (True, "") for name in choice.NAMES}
        checks |= {(choice.likely_owner(added), added): (True, "") for added in self.paths()}
        checks |= {(check["name"], check["path"]): (check["ok"], check["detail"]) for check in self._found}
        self._entries.clear()
        for (name, path), (found, detail) in checks.items():
            if path is None or path in self.paths():
                self._add_compiler(name, path, found, detail)
        self._add("Add a migraphx-driver or a Python…", _ADD_PATH)
        if self.paths():
            self._add("Forget the added paths", _FORGET_PATHS)
        row = self.findData(wanted)
        self.setCurrentIndex(row if row >= 0 and self._entries.item(row).isEnabled() else 0)
        self.setToolTip(self.currentData(Qt.ItemDataRole.ToolTipRole))

    def _add_compiler(self, name: str, path: str | None, found: bool, detail: str) -> None:
        usable = found or (self._remote and choice.family(name) in choice.NAMES)
        remark = path if usable else detail.partition(". ")[0][:_LONGEST_REASON]
        entry = self._add(f"{name} · {remark}" if remark else name, f"{name} {path}" if path else name)
        entry.setEnabled(usable)
        entry.setToolTip(f"The compiler {name}: {detail}" if detail else f"The compiler {name}")

    def _add(self, text: str, data: str) -> QStandardItem:
        entry = QStandardItem(text)
        entry.setData(data, Qt.ItemDataRole.UserRole)
        self._entries.appendRow(entry)
        return entry

    def _activated(self) -> None:
        picked = self.currentData()
        if picked == _FORGET_PATHS:
            self._settings.set("compiler paths", [])
        elif picked != _ADD_PATH:
            self._settings.set("compiler", picked)
        self._list()
        self.chosen.emit()
        if picked == _ADD_PATH:
            question = "The path of migraphx-driver, or of a Python that has ONNX Runtime:"
            text, given = QInputDialog.getText(self, "Add a compiler", question)
            if given and text.strip():
                self.add_path(text.strip())
