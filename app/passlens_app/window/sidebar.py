"""The pane on the left: the model, the sizes of its inputs, and the runs."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPixmap
from PySide6.QtWidgets import QFormLayout, QLineEdit, QListWidget, QScrollArea, QVBoxLayout, QWidget

from passlens.errors import InputError
from passlens.profile import units
from passlens.profile.record import Run, RunState
from passlens_app.assignments import parse_shape
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import label, tooltip


class Sidebar(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.name, self.facts = label(bold=True, wrap=True), label(faint=True, wrap=True)
        self.symbols: dict[str, QLineEdit] = {}  # by dimension
        self.shapes: dict[str, QLineEdit] = {}  # by input, where a dimension has no name
        self._inputs = QScrollArea(widgetResizable=True)
        self._inputs.setFrameShape(QScrollArea.Shape.NoFrame)
        self.runs = QListWidget()
        self.runs.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.runs.setSpacing(2)
        layout = QVBoxLayout(self)
        for widget in (
            self.name,
            self.facts,
            label("Inputs", bold=True),
            self._inputs,
            label("Runs", bold=True),
            self.runs,
        ):
            layout.addWidget(widget, int(widget in (self._inputs, self.runs)))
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

    def _show_model(self) -> None:
        model, run = self._document.model, self._document.run
        self.name.setText(model.name if model else "No model")
        self.facts.setText(
            f"{units.counted(model.nodes or 0, 'node')} · {units.size(model.bytes)} · opset {model.opset}"
            if model
            else ""
        )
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
        for dim, field in self.symbols.items():
            # A first size for the batch is offered where it can be seen and changed; no other can be guessed.
            field.setText(str(sizes.get(dim, 1 if "batch" in dim.lower() else "")))
            field.setToolTip(tooltip(f"The size of {dim} to compile for"))
            form.addRow(label(dim), field)
        self._inputs.setWidget(panel)

    def _show_runs(self) -> None:
        runs = self._document.profile.runs
        self.runs.blockSignals(True)
        while self.runs.count() > len(runs):
            self.runs.takeItem(self.runs.count() - 1)
        self.runs.addItems([""] * (len(runs) - self.runs.count()))
        for row, run in enumerate(runs):
            swatch = QPixmap(10, 10)
            swatch.fill(QColor(theme.MODES.get(run.mode, theme.GREY)))
            self.runs.item(row).setIcon(QIcon(swatch))
            self.runs.item(row).setText(_describe(run))
            if run is self._document.run:
                self.runs.setCurrentRow(row)
        self.runs.blockSignals(False)


def _describe(run: Run) -> str:
    if run.state is not RunState.FINISHED:
        return f"{run.mode}\n{run.state}"
    latency = units.microseconds(run.latency_us)
    verdict = (
        ""
        if run.latency is None and run.verification.status == "not_run"
        else f" · {run.verification.status.replace('_', ' ')}"
    )
    return f"{run.mode} · {units.seconds(run.compile_s)}\n{latency}{verdict}"


def _read(what: str, field: QLineEdit, single: bool = False) -> tuple[int, ...]:
    try:
        sizes = parse_shape(field.text())
    except ValueError:
        sizes = ()
    if not sizes or (single and len(sizes) > 1):
        field.setFocus()
        raise InputError(
            f"Give {what} {'a whole number as its size' if single else 'its sizes'}, in the field on the left."
        )
    return sizes
