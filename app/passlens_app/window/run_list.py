"""The profile's runs, to choose from, rename, annotate and remove."""

from __future__ import annotations

import textwrap
from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QColor, QIcon, QPixmap
from PySide6.QtWidgets import QInputDialog, QListWidget, QListWidgetItem

from passlens.profile import facts
from passlens.profile.record import Run, RunState
from passlens_app.presentation import colours
from passlens_app.presentation.figures import lines_of
from passlens_app.presentation.headline import one_line
from passlens_app.window import menus, theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import tooltip

_SWATCH = QSize(4, 28)
_NOTE_SHOWN = 60  # characters


class RunList(QListWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self.setWordWrap(True)
        self.setIconSize(_SWATCH)
        self.setResizeMode(QListWidget.ResizeMode.Adjust)
        self._document = document
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QListWidget::item { padding: 3px 2px; }")
        self.rename_action = self._action("Re&name Run…", "F2", self._rename)
        self.annotate_action = self._action("&Annotate Run…", "Shift+F2", self._annotate)
        self.remove_action = self._action("&Remove Run", "Del", document.remove_run)
        self.remove_action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)  # elsewhere it would be a surprise
        self.restore_action = menus.action(self, "Res&tore Removed Run", "Ctrl+Z", document.restore_run)
        self.addAction(self.restore_action)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.itemDoubleClicked.connect(lambda: self.rename_action.trigger())
        self.currentRowChanged.connect(self._chosen)
        document.runs_changed.connect(self._show_runs)
        self._show_runs()

    def _action(self, text: str, shortcut: str, change: Callable[[Run], object]) -> QAction:
        action = menus.action(self, text, shortcut, lambda: self._document.run and change(self._document.run))
        self.addAction(action)
        return action

    def _chosen(self, row: int) -> None:
        if row >= 0:
            self._document.show_run(self._document.profile.runs[row])

    def _rename(self, run: Run) -> None:
        question = "Name (leave it empty for one that says what sets the run apart):"
        text, given = QInputDialog.getText(self, "Rename the run", question, text=run.name or "")
        if given:
            self._document.describe_run(run, text, run.note or "")

    def _annotate(self, run: Run) -> None:
        question = "A note, which is saved with the run and shown in its reports:"
        text, given = QInputDialog.getMultiLineText(self, "Annotate the run", question, run.note or "")
        if given:
            self._document.describe_run(run, run.name or "", text)

    def _show_runs(self) -> None:
        runs, current = self._document.profile.runs, self._document.run
        self.blockSignals(True)
        while self.count() > len(runs):
            self.takeItem(self.count() - 1)
        self.addItems([""] * (len(runs) - self.count()))
        for row, (run, name) in enumerate(zip(runs, facts.run_names(runs), strict=True)):
            self._fill(self.item(row), run, name)
            if run is current:
                self.setCurrentRow(row)
        self.blockSignals(False)
        self.rename_action.setEnabled(current is not None)
        self.annotate_action.setEnabled(current is not None)
        self.remove_action.setEnabled(current is not None and current.state is not RunState.RUNNING)
        self.restore_action.setEnabled(bool(self._document.removed))

    def _fill(self, item: QListWidgetItem, run: Run, name: str) -> None:
        note = textwrap.shorten(run.note or "", _NOTE_SHOWN, placeholder=" …")
        text = lines_of(name, one_line(run), note and f"“{note}”")
        swatch, icon = QPixmap(_SWATCH), QIcon()
        swatch.fill(QColor(theme.current.tone(colours.MODES.get(run.mode, colours.GREY))))
        for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):  # Qt would tint the selected one
            icon.addPixmap(swatch, mode)
        item.setIcon(icon)
        item.setText(text)
        verdict = colours.of_check(run)
        item.setForeground(
            QColor(theme.current.text if verdict in ("", colours.GREEN) else theme.current.tone(verdict))
        )
        item.setToolTip(tooltip(lines_of(name, one_line(run), facts.device(run), run.note)))
