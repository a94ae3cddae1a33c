"""The pane on the left: the model, the sizes of its inputs, and the runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QColor, QIcon, QPixmap
from PySide6.QtWidgets import (
    QFormLayout,
    QLabel,
    QLineEdit,
    QListWidget,
    QPlainTextEdit,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from passlens.errors import InputError
from passlens.flags.kinds import Shape
from passlens.profile import facts, units
from passlens.profile.record import ModelInfo
from passlens_app.presentation import colours
from passlens_app.presentation.headline import one_line
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import label, tooltip

_INPUTS_HEIGHT = 220


class Sidebar(QWidget):
    changed = Signal()  # a size was edited

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.name, self.facts = label(bold=True, wrap=True), label(faint=True, wrap=True)
        self.device = label(faint=True, wrap=True)
        self.absent = label("The model is not on this machine. Open it to compile.", faint=True, wrap=True)
        self.symbols: dict[str, QLineEdit] = {}  # by dimension
        self.shapes: dict[str, QLineEdit] = {}  # by input, where a dimension has no name
        self._inputs_title = label("Inputs", bold=True)
        self._inputs = QScrollArea(widgetResizable=True)
        self._inputs.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._inputs.setFrameShape(QScrollArea.Shape.NoFrame)
        self.runs = QListWidget()
        self.runs.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.runs.setIconSize(QSize(4, 28))
        self.runs.setStyleSheet("QListWidget::item { padding: 3px 2px; }")
        self.command = QPlainTextEdit(readOnly=True)
        self.command.setFont(theme.monospace(8))
        self.command.setFixedHeight(118)
        self.command.setToolTip("The command line that does what Compile would")
        self._command_title = label("Command", bold=True)
        for each in (self.name, self.facts, self.device):
            each.setMinimumWidth(1)
        layout = QVBoxLayout(self)
        for widget in (
            self.name,
            self.facts,
            self._inputs_title,
            self._inputs,
            label("Runs", bold=True),
            self.device,
            self.runs,
            self._command_title,
            self.command,
            self.absent,
        ):
            layout.addWidget(widget, int(widget is self.runs))
        layout.setContentsMargins(8, 8, 0, 8)
        document.model_changed.connect(self._show_model)
        document.runs_changed.connect(self._show_runs)
        self.runs.currentRowChanged.connect(
            lambda row: document.show_run(document.profile.runs[row]) if row >= 0 else None
        )
        self._show_model()

    def dimensions(self) -> dict[str, Any]:
        """The fields' values, as `Options` takes them."""
        shapes = {name: _read(f"the input '{name}'", field) for name, field in self.shapes.items()}
        sizes = {name: _read(f"the dimension '{name}'", field, single=True)[0] for name, field in self.symbols.items()}
        return {"input_dims": shapes, "dim_params": sizes}

    def show_command(self, text: str) -> None:
        document = self._document
        self.command.setPlainText(text)
        for widget in (self._command_title, self.command):
            widget.setVisible(document.compilable)

    def _show_model(self) -> None:
        model, run = self._document.model, self._document.run
        self.name.setText(model.name if model else "Unnamed model")
        self.name.setToolTip(tooltip((model and (model.path or model.name)) or ""))
        self.facts.setText(" · ".join(_model_facts(model)) if model else "")
        recorded = run.options if run else {}
        sizes, shapes = dict(recorded.get("dim_params", {})), recorded.get("input_dims", {})
        self.symbols, self.shapes = {}, {}
        panel = QWidget()
        form = QFormLayout(panel, rowWrapPolicy=QFormLayout.RowWrapPolicy.WrapLongRows, verticalSpacing=3)
        form.setContentsMargins(0, 0, 0, 0)
        for value in model.inputs if model else ():
            dims = ["?" if dim is None else str(dim) for dim in value.dims or ()]
            form.addRow(label(value.name, wrap=True))
            form.addRow(label(f"{value.dtype} [{', '.join(dims)}]", faint=True, wrap=True))
            symbols = {axis: dim for axis, dim in enumerate(value.dims or ()) if isinstance(dim, str)}
            if value.dims is None or None in value.dims:
                text = ", ".join(map(str, shapes.get(value.name, ())))
                self.shapes[value.name] = QLineEdit(text, placeholderText=", ".join(dims) or "sizes")
                form.addRow(self.shapes[value.name])
                continue
            self.symbols |= {
                dim: QLineEdit(placeholderText="size") for dim in symbols.values() if dim not in self.symbols
            }
            sizes |= {dim: shapes[value.name][axis] for axis, dim in symbols.items() if value.name in shapes}
        for row, (dim, field) in enumerate(self.symbols.items()):
            # A first size for the batch is offered where it can be seen and changed; no other can be guessed.
            field.setText(str(sizes.get(dim, 1 if "batch" in dim.lower() else "")))
            field.setToolTip(tooltip(f"The size of {dim} to compile for"))
            form.insertRow(row, label(dim), field)
        for field in (*self.symbols.values(), *self.shapes.values()):
            field.textChanged.connect(self.changed)
        for each in panel.findChildren(QLabel):
            each.setMinimumWidth(1)  # a long name must not push the fields out of sight
            each.setToolTip(tooltip(each.text()))
        self._inputs.setWidget(panel)
        self._inputs.setFixedHeight(min(form.totalHeightForWidth(170) + 6, _INPUTS_HEIGHT))
        for widget in (self._inputs_title, self._inputs):
            widget.setVisible(form.rowCount() > 0)

    def _show_runs(self) -> None:
        runs = self._document.profile.runs
        current = self._document.run
        self.device.setText(facts.device(current) if current and current.hardware else "")
        self.device.setVisible(bool(self.device.text()))
        self.runs.blockSignals(True)
        while self.runs.count() > len(runs):
            self.runs.takeItem(self.runs.count() - 1)
        self.runs.addItems([""] * (len(runs) - self.runs.count()))
        for row, (run, name) in enumerate(zip(runs, facts.run_names(runs), strict=True)):
            swatch = QPixmap(4, 28)
            swatch.fill(QColor(colours.MODES.get(run.mode, colours.GREY)))
            self.runs.item(row).setIcon(QIcon(swatch))
            self.runs.item(row).setText(text := f"{name}\n{one_line(run)}")
            self.runs.item(row).setToolTip(tooltip(f"{text}\n{facts.device(run)}"))
            if run is self._document.run:
                self.runs.setCurrentRow(row)
        self.runs.blockSignals(False)


def _model_facts(model: ModelInfo) -> Iterator[str]:
    if model.nodes is not None:
        yield units.counted(model.nodes, "node")
    if model.bytes:
        yield units.size(model.bytes)


def _read(what: str, field: QLineEdit, single: bool = False) -> tuple[int, ...]:
    try:
        sizes = Shape().read(field.text())
    except ValueError:
        sizes = ()
    if not sizes or (single and len(sizes) > 1):
        field.setFocus()
        raise InputError(
            f"Give {what} {'a whole number as its size' if single else 'its sizes'}, in the field on the left."
        )
    return sizes
