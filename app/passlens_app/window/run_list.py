"""The side bar's list of runs, where the user chooses, renames, annotates and removes them."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QAction, QPainter
from PySide6.QtWidgets import (
    QInputDialog,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Run, RunState
from passlens.profile.text import facts
from passlens_app.charts.canvas import Canvas
from passlens_app.charts.fonts import LINE, Font, font
from passlens_app.presentation import colours
from passlens_app.presentation.figures import lines_of
from passlens_app.presentation.headline import one_line
from passlens_app.window import menus, theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import tooltip
from passlens_app.window.widgets.table_model import AnyIndex

_INDENT, _MARGIN, _MOST_LINES = 13, 4, 3  # pixels, and the lines of each part
_COLOURS_ROLE = Qt.ItemDataRole.UserRole  # holds the colours of the run's swatch and verdict


class _Entries(QStyledItemDelegate):
    """Draws a run's name, summary and note as wrapped lines. Qt's own wrapping would cut off the verdict."""

    def __init__(self, view: QListWidget) -> None:
        super().__init__(view)
        self._view = view

    def sizeHint(self, option: QStyleOptionViewItem, index: AnyIndex) -> QSize:
        return QSize(1, len(self._lines(index)) * LINE + 2 * _MARGIN)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        canvas, area = Canvas(painter, theme.current), QRectF(option.rect)
        if option.state & QStyle.StateFlag.State_Selected:
            canvas.fill(area, canvas.theme.selection)
        swatch, _ = index.data(_COLOURS_ROLE)
        canvas.fill(QRectF(area.left() + 4, area.top() + _MARGIN + 2, 4, area.height() - 2 * _MARGIN - 4), swatch)
        for number, (text, colour, face) in enumerate(self._lines(index)):
            line = QRectF(area.left() + _INDENT, area.top() + _MARGIN + number * LINE, area.width() - _INDENT, LINE)
            canvas.text(line, text, colour, face=face)

    def _lines(self, index: AnyIndex) -> list[tuple[str, str, Font]]:
        width, (_, verdict) = self._view.viewport().width() - _INDENT - 2, index.data(_COLOURS_ROLE)
        looks = ("", font(12, bold=True)), (verdict, font(12)), (theme.current.faint, font())
        lines: list[tuple[str, str, Font]] = []
        for text, (colour, face) in zip(index.data().split("\n"), looks, strict=False):
            wrapped = face.wrapped(text, width)
            wrapped[_MOST_LINES - 1 :] = [" ".join(wrapped[_MOST_LINES - 1 :])]  # to be shortened when it is drawn
            lines += ((line, colour, face) for line in wrapped if line)
        return lines


class RunList(QListWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self.setItemDelegate(_Entries(self))
        self.setWordWrap(True)  # which makes it ask for the items' sizes again when its width changes
        self.setResizeMode(QListWidget.ResizeMode.Adjust)
        self._document = document
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.rename_action = self._action("Re&name Run…", "F2", self._rename)
        self.annotate_action = self._action("&Annotate Run…", "Shift+F2", self._annotate)
        self.remove_action = self._action("&Remove Run", "Del", document.remove_run)
        # Del must not remove a run from another widget.
        self.remove_action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        self.restore_action = menus.action(self, "Res&tore Removed Run", "Ctrl+Z", document.restore_run)
        self.addAction(self.restore_action)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.itemDoubleClicked.connect(lambda: self.rename_action.trigger())
        self.currentRowChanged.connect(self._chosen)
        document.runs_changed.connect(self._show_runs)
        document.headline_changed.connect(self._show_runs)
        self._show_runs()

    def _action(self, text: str, shortcut: str, change: Callable[[Run], object]) -> QAction:
        action = menus.action(self, text, shortcut, lambda: self._document.run and change(self._document.run))
        self.addAction(action)
        return action

    def _chosen(self, row: int) -> None:
        if row >= 0:
            self._document.show_run(self._document.profile.runs[row])

    def _rename(self, run: Run) -> None:
        question = "Name (leave it empty for an automatic name):"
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
        for row, (run, name) in enumerate(zip(runs, run_names(runs), strict=True)):
            item = self.item(row) or QListWidgetItem()
            self._fill(item, run, name)
            if row == self.count():
                self.addItem(item)
            if run is current:
                self.setCurrentRow(row)
        self.blockSignals(False)
        self.rename_action.setEnabled(current is not None)
        self.annotate_action.setEnabled(current is not None)
        self.remove_action.setEnabled(current is not None and current.state is not RunState.RUNNING)
        self.restore_action.setEnabled(bool(self._document.removed))

    def _fill(self, item: QListWidgetItem, run: Run, name: str) -> None:
        verdict = colours.of_check(run)
        item.setData(_COLOURS_ROLE, (colours.of_run(run), "" if verdict == colours.GREEN else verdict))
        item.setText("\n".join(" ".join(part.split()) for part in (name, one_line(run), run.note or "")))
        item.setToolTip(tooltip(lines_of(name, one_line(run), facts.device(run), run.note)))
