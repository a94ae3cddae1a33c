"""The Inputs panel, which shows the values that a model runs on, and takes typed values or a file in their place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import (
    QDialog,
    QHeaderView,
    QLineEdit,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from passlens.errors import Error, InputError
from passlens.flags.kinds import Numbers
from passlens.profile import codec
from passlens.profile.record import InputSource, InputSummary, TensorInfo
from passlens_app.jobs.job import JOB_FLAGS, Job
from passlens_app.window.document import Document
from passlens_app.window.option_controls import PathControl
from passlens_app.window.queries import Query
from passlens_app.window.widgets.dialogs import close_and_reset
from passlens_app.window.widgets.labels import label, tooltip

_TITLES = "Input", "Type and shape", "In the selected run", "In the next run", "Type values"
_NAME, _TYPE, _SELECTED, _NEXT, _FIELD = range(len(_TITLES))
_SOURCES = {InputSource.GENERATED: "generated", InputSource.TYPED: "typed", InputSource.FILE: "from a file"}
_TYPING_PAUSE_MS = 400
_INTRODUCTION = (
    "Passlens verifies and times the model on generated values. Give real ones where the work or the error depends "
    "on them. Type all of an input's values, one row to repeat, or one value for every element."
)
_FILE_HELP = (
    "Its arrays give the shapes too, and typed values replace them. Write it with numpy.savez(file, NAME=array). "
    "A profile keeps none of its values."
)


class InputsDialog(QDialog):
    changed = Signal()
    file_chosen = Signal()

    def __init__(self, document: Document, next_job: Callable[[], Job], parent: QWidget) -> None:
        """`next_job` returns the job that the window would run next, or raises Error."""
        super().__init__(parent)
        self.setWindowTitle("Inputs")
        self._document, self._next_job, self._paused = document, next_job, False
        self._query, self._timer = Query(self, "passlens_app.jobs.input_preview"), QTimer(self, singleShot=True)
        self._inputs: list[TensorInfo] = []
        self.fields: dict[str, QLineEdit] = {}  # by input
        self.table, self.file = QTableWidget(0, len(_TITLES)), PathControl(JOB_FLAGS["inputs_file"])
        self.message = label(wrap=True)
        self._lay_out()
        self._timer.timeout.connect(self._preview)
        self.file.changed.connect(self._file_changed)
        document.model_changed.connect(self._list_inputs)
        document.runs_changed.connect(self._show_run)

    def values(self) -> dict[str, Any]:
        """Returns the values of the options that are set. Raises InputError if a field does not hold numbers."""
        typed = {name: _read(name, field.text()) for name, field in self.fields.items() if field.text().strip()}
        return {name: value for name, value in (("inputs_file", self.file.value()), ("input_values", typed)) if value}

    def set_values(self, values: Mapping[str, Any]) -> None:
        """Replaces the file and all typed values by those among these option values."""
        self.file.set_value(values.get("inputs_file"))
        typed = values.get("input_values", {})
        for name, field in self.fields.items():
            field.setText(", ".join(map(str, typed.get(name, ()))))

    def count(self) -> int:
        return bool(self.file.state) + sum(bool(field.text().strip()) for field in self.fields.values())

    def pause(self, paused: bool) -> None:
        """Stops previewing while a run is measured, since making inputs would disturb it."""
        self._paused = paused
        self.preview_soon()

    def preview_soon(self) -> None:
        """Forgets the next run's values, which a change has outdated, and makes them again once typing pauses."""
        self._query.drop()
        if self.isVisible():
            self._fill(_NEXT, [])
            self.message.setText("The next run's values are shown when this one has ended." if self._paused else "")
            self._timer.start(_TYPING_PAUSE_MS)

    def showEvent(self, event: QShowEvent) -> None:
        self._show_run()
        self.preview_soon()

    def hideEvent(self, event: QHideEvent) -> None:
        self._query.drop()

    def _lay_out(self) -> None:
        table, header = self.table, self.table.horizontalHeader()
        table.setHorizontalHeaderLabels(_TITLES)
        table.verticalHeader().hide()
        table.setShowGrid(False)
        table.setWordWrap(False)
        table.setTabKeyNavigation(False)
        table.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        header.setMaximumSectionSize(280)
        for column in range(len(_TITLES)):
            fits = column in (_NAME, _TYPE)
            header.setSectionResizeMode(
                column, QHeaderView.ResizeMode.ResizeToContents if fits else QHeaderView.ResizeMode.Stretch
            )
        self.message.setMinimumHeight(2 * self.fontMetrics().height())
        self.message.setAlignment(Qt.AlignmentFlag.AlignTop)
        layout = QVBoxLayout(self)
        layout.addWidget(label(_INTRODUCTION, wrap=True))
        layout.addWidget(table, 1)
        layout.addWidget(self.message)
        layout.addWidget(label("Or take the inputs from an .npz file", bold=True))
        layout.addWidget(label(_FILE_HELP, faint=True, wrap=True))
        layout.addWidget(self.file)
        layout.addWidget(close_and_reset(self, lambda: self.set_values({})))
        self.resize(980, 440)

    def _list_inputs(self) -> None:
        model = self._document.model
        self._inputs, self.fields = model.inputs if model else [], {}
        self.table.setRowCount(0)
        self.table.setRowCount(len(self._inputs))
        for row, each in enumerate(self._inputs):
            self._set_cell(row, _NAME, each.name)
            if each.is_tensor:
                field = self.fields[each.name] = QLineEdit()
                field.setAccessibleName(f"The values of {each.name}")
                field.textChanged.connect(self.changed)
                self.table.setCellWidget(row, _FIELD, field)
        self._show_types([])
        self.file.set_state("")
        self._show_run()

    def _show_run(self) -> None:
        if self.isVisible():
            recorded = self._document.run.inputs if self._document.run else []
            self.table.setColumnHidden(_SELECTED, not recorded)
            self._fill(_SELECTED, recorded)

    def _preview(self) -> None:
        if self._paused or not self.isVisible():
            return
        if not self._document.compilable:
            self.message.setText("The model is not on this machine. Open it to see or change its inputs.")
            return
        try:
            job = self._next_job().with_values({"save_onnx": None})
            if not self._document.consent.has(job.model):
                self.message.setText("Open the .pt2 file, or compile it, to see the next run's inputs.")
                return
            self._query.ask([job.to_line()], self._previewed, job.model)
            self.message.setText("Making the inputs…")
        except Error as error:
            self.message.setText(str(error))

    def _previewed(self, data: Any, error: str | None) -> None:
        summaries = codec.decode(list[InputSummary], data or [])
        self.message.setText(error or "")
        self._fill(_NEXT, summaries)
        self._show_types(summaries)

    def _show_types(self, summaries: Sequence[InputSummary]) -> None:
        shapes = {each.name: each.shape for each in summaries}
        for row, each in enumerate(self._inputs):
            self._set_cell(row, _TYPE, f"{each.dtype} {shapes[each.name]}" if each.name in shapes else each.type_text)

    def _fill(self, column: int, summaries: Sequence[InputSummary]) -> None:
        texts = {each.name: ": ".join(filter(None, [_SOURCES[each.source], each.values])) for each in summaries}
        for row, each in enumerate(self._inputs):
            self._set_cell(row, column, texts.get(each.name, ""))

    def _set_cell(self, row: int, column: int, text: str) -> None:
        item = QTableWidgetItem(text)
        item.setToolTip(tooltip(text))
        self.table.setItem(row, column, item)

    def _file_changed(self) -> None:
        if self.file.state:
            self.file_chosen.emit()
        self.changed.emit()


def _read(name: str, text: str) -> tuple[float, ...]:
    try:
        return Numbers().read(text)
    except (ValueError, OverflowError):
        raise InputError(f"The values of the input '{name}' must be {Numbers.expected}.") from None
