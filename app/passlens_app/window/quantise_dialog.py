"""The dialog that quantises the open model, in a process of its own."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from passlens.errors import Error, OptionError
from passlens.flags.declaration import flags_of
from passlens.profile import codec
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.source import TorchSource
from passlens.quantising.options import FORMS, QuantiseOptions
from passlens.quantising.result import Result
from passlens.system.atomic_write import with_home
from passlens_app.jobs.quantising import QuantiseJob
from passlens_app.window import menus
from passlens_app.window.consent import confirm
from passlens_app.window.document import Document
from passlens_app.window.queries import Query
from passlens_app.window.settings import Settings
from passlens_app.window.widgets.labels import label

_FLAGS = flags_of(QuantiseOptions)


class QuantiseDialog(QDialog):
    sweep_wanted = Signal(list)  # carries the files that were made from the open model

    def __init__(self, document: Document, settings: Settings, window: QWidget) -> None:
        super().__init__(window)
        self._document, self._settings, self._query = document, settings, Query(self, "passlens_app.jobs.quantising")
        self._model, self._suggested = "", ""
        self._written: list[str] = []
        self.action = menus.action(window, "Quan&tise…", "Ctrl+T", self.open, "Write the model in int8, fp8 or int4")
        self.form = QComboBox()
        for form, meaning in FORMS.items():
            self.form.addItem(f"{form}: {meaning}", form.value)
        self.calibration = QLineEdit(placeholderText="An .npz file of real inputs, or a folder of them")
        self.max_error = QLineEdit(placeholderText="Such as 0.02. If empty, every layer is quantised.")
        self.output, self.message, self.bar = QLineEdit(), label(wrap=True), QProgressBar(textVisible=False)
        self.start_button = _button("Quantise", self.start)
        self.sweep_button = _button("Sweep with the Float Model", self._sweep)
        self.cancel_button = _button("Close", self.reject)
        self.start_button.setDefault(True)
        self._fields = QWidget()
        self._lay_out()
        self.form.currentIndexChanged.connect(self._suggest_output)
        self._query.progressed.connect(self._show_progress)

    @property
    def busy(self) -> bool:
        return self._query.busy

    def open(self) -> None:
        model = self._document.model
        assert model and model.path
        if model.path != self._model:
            self._model, self._written = model.path, []
            for field in (self.calibration, self.output):
                field.clear()
            self._show("")
        self.setWindowTitle(f"Quantise {model.name}")
        self._suggest_output()
        super().open()

    def start(self) -> None:
        try:
            job = self._job()
        except Error as error:
            self._show(str(error))
            return
        replaces = Path(job.output).is_file() and job.output not in (self._model, *self._written)
        if replaces and not confirm(self, f"{job.output} exists.", "Replace it?"):
            return
        if self._document.consent.ask(job.model):
            self._query.ask([codec.to_json(job).decode()], self._ended, job.model)
            self._show_progress("starting")

    def reject(self) -> None:
        """Cancels the work if there is any, and otherwise closes the dialog."""
        if self.busy:
            self._query.drop(patience_ms=1500)
            self._show("Cancelled.")
        else:
            super().reject()

    def _job(self) -> QuantiseJob:
        data, limit, output = (field.text().strip() for field in (self.calibration, self.max_error, self.output))
        flag = _FLAGS["max_error"]
        most = flag.read([limit], f"'{flag.title}'") if limit else None
        options = QuantiseOptions(self.form.currentData(), data and str(with_home(data)), most)
        if options.lacks_data:
            raise OptionError(f"{options.form} needs calibration data. Choose a file or a folder of real inputs.")
        if not output:
            raise OptionError("Name the file to write.")
        torch = TorchOptions(self._settings.get("torch_python", "").strip() or None)
        return QuantiseJob(self._model, str(with_home(output).absolute()), options, torch)

    def _ended(self, answer: Any, error: str | None) -> None:
        if error:
            self._show(error)
            return
        result = codec.decode(Result, answer)
        self._written = list(dict.fromkeys([*self._written, result.output]))
        self._show("\n".join([*result.sentences(), *result.warnings]))

    def _sweep(self) -> None:
        self.accept()
        self.sweep_wanted.emit(self._written)

    def _show_progress(self, activity: str) -> None:
        counted = re.search(r"(\d+) of (\d+)$", activity.replace(",", ""))
        self.bar.setRange(0, int(counted[2]) if counted else 0)
        self.bar.setValue(int(counted[1]) if counted else 0)
        self._show(activity[:1].upper() + activity[1:])

    def _show(self, message: str) -> None:
        self.message.setText(message)
        self.bar.setVisible(self.busy)
        for widget in (self._fields, self.start_button):
            widget.setEnabled(not self.busy)
        self.sweep_button.setEnabled(bool(self._written) and not self.busy)
        self.cancel_button.setText("Cancel" if self.busy else "Close")

    def _suggest_output(self) -> None:
        """Names the file after the model and the form, unless the user has named it."""
        if self.output.text() in ("", self._suggested):
            source = TorchSource.of(self._model)
            beside = (source.path or Path.cwd() / source.stem) if source else Path(self._model)
            stem = source.stem if source else beside.stem
            self._suggested = str(beside.with_name(f"{stem}.{self.form.currentData()}.onnx"))
            self.output.setText(self._suggested)

    def _lay_out(self) -> None:
        def chooser(text: str, field: QLineEdit, ask: Callable[[str], str]) -> QPushButton:
            return _button(text, lambda: field.setText(ask(field.text()) or field.text()))

        file = chooser("File…", self.calibration, lambda at: QFileDialog.getOpenFileName(self, "", at, "*.npz")[0])
        folder = chooser("Folder…", self.calibration, lambda at: QFileDialog.getExistingDirectory(self, "", at))
        unasked = QFileDialog.Option.DontConfirmOverwrite  # `start` asks
        output = chooser(
            "Choose…", self.output, lambda at: QFileDialog.getSaveFileName(self, "", at, "*.onnx", options=unasked)[0]
        )
        fields = QFormLayout(self._fields)
        fields.setContentsMargins(0, 0, 0, 0)
        for name, others in (("form", ()), ("calibration", (file, folder)), ("max_error", ())):
            control = getattr(self, name)
            control.setToolTip(_FLAGS[name].help)
            control.setAccessibleName(_FLAGS[name].title)
            fields.addRow(_FLAGS[name].title, _row(control, *others))
        self.output.setAccessibleName("Save as")
        fields.addRow("Save as", _row(self.output, output))
        buttons = _row(self.sweep_button, self.start_button, self.cancel_button)
        buttons.insertStretch(1)
        column = QVBoxLayout(self)
        for widget in (self._fields, self.bar, self.message):
            column.addWidget(widget)
        column.addStretch()
        column.addLayout(buttons)
        self.resize(680, 280)


def _button(text: str, slot: Callable[[], object]) -> QPushButton:
    button = QPushButton(text, autoDefault=False)
    button.clicked.connect(lambda: slot())
    return button


def _row(*widgets: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget)
    return row
