"""The side bar on the left, which shows the model, its input sizes and the runs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QScrollArea,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from passlens.errors import InputError
from passlens.flags.declaration import Several
from passlens.flags.kinds import Dimension, Shape
from passlens.frontend.symbols import Symbols
from passlens.profile.record import ModelInfo
from passlens.profile.record.setting import default_sizes
from passlens.profile.text import facts, units
from passlens_app.jobs.request import MOST_RUNS
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.run_list import RunList
from passlens_app.window.widgets.labels import label, tooltip

_INPUTS_HEIGHT = 160
_OTHER_SIZES = (
    "A range such as 1..512 gives one program for every size in it. Another dimension's name ties the two. "
    "Sweep takes several, such as 1, 8, 32."
)


class Sidebar(QWidget):
    changed = Signal()  # a size was edited

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self._generating = document, False
        self.name, self.facts = label(bold=True, wrap=True), label(faint=True, wrap=True)
        self.device = label(faint=True, wrap=True)
        self.absent = label("The model is not on this machine. Open it to compile.", faint=True, wrap=True)
        self.symbols: dict[str, QLineEdit] = {}  # by dimension
        self.shapes: dict[str, QLineEdit] = {}  # by input, where a dimension has no name
        self.values_button, self.settings_button = QToolButton(), QToolButton()  # the window gives them their actions
        self.settings_button.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self._inputs_title = QWidget()
        heading = QHBoxLayout(self._inputs_title)
        heading.setContentsMargins(0, 0, 0, 0)
        heading.addWidget(label("Inputs", bold=True), 1)
        heading.addWidget(self.values_button)
        self._inputs = QScrollArea(widgetResizable=True)
        self._inputs.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._inputs.setFrameShape(QScrollArea.Shape.NoFrame)
        self.runs = RunList(document)
        self.command = QPlainTextEdit(readOnly=True)
        self.command.setFont(theme.monospace(8))
        self.command.setFixedHeight(118)
        self.command.setToolTip("The command line that does the same as Compile")
        self._command_title = label("The next run's command", bold=True)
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
            self.settings_button,
            self._command_title,
            self.command,
            self.absent,
        ):
            layout.addWidget(widget, 1 if widget is self.runs else 0)
        layout.setContentsMargins(8, 8, 0, 8)
        document.model_changed.connect(self._show_model)
        document.run_chosen.connect(self.show_sizes)
        document.runs_changed.connect(self._show_device)
        self._show_model()

    def dimensions(self, required: bool = True) -> dict[str, Any]:
        """Returns the sizes as option values for `Request`. A dimension with several sizes asks for a sweep.

        Unless they are `required`, empty fields are left out: a file of inputs brings its own shapes.
        """
        # With a KV cache, the compile itself says if it lacks a shape.
        inputs = {name: x for name, x in self.shapes.items() if (required and not self._generating) or x.text().strip()}
        symbols = {name: x for name, x in self.symbols.items() if x.isEnabled() and (required or x.text().strip())}
        shapes = {name: _read(field, f"the input '{name}' its sizes") for name, field in inputs.items()}
        sizes = {name: _read_dimension(name, field.text(), self.symbols) for name, field in symbols.items()}
        points = itertools.product(*map(dict.fromkeys, sizes.values()))
        grid = [dict(zip(sizes, point, strict=True)) for point in itertools.islice(points, MOST_RUNS + 1)]
        return {"input_dims": shapes, "dim_params": Several(grid) if len(grid) > 1 else grid[0]}

    def set_generating(self, generating: bool) -> None:
        """Turns off the fields that count tokens while a KV cache decides those sizes, or turns them on again."""
        self._generating, cache = generating, self._document.model.kv_cache if self._document.model else None
        for name, field in self.symbols.items():
            field.setDisabled(is_decided := bool(generating and cache and name in cache.dimensions))
            field.setPlaceholderText("by the KV cache" if is_decided else "size")

    def focus_empty_field(self) -> None:
        if field := next(
            (each for each in (*self.symbols.values(), *self.shapes.values()) if each.isEnabled() and not each.text()),
            None,
        ):
            field.setFocus()

    def clear_sizes(self) -> None:
        for field in (*self.symbols.values(), *self.shapes.values()):
            field.clear()

    def show_command(self, text: str) -> None:
        document = self._document
        self.command.setPlainText(text)
        for widget in (self.settings_button, self._command_title, self.command):
            widget.setVisible(document.compilable)

    def _show_model(self) -> None:
        model = self._document.model
        self.name.setText(model.name if model else "Unnamed model")
        self.name.setToolTip(tooltip((model and (model.path or model.name)) or ""))
        self.facts.setText(" · ".join(_model_facts(model)) if model else "")
        self.facts.setVisible(bool(self.facts.text()))
        self.symbols, self.shapes = {}, {}
        panel = QWidget()
        form = QFormLayout(panel, rowWrapPolicy=QFormLayout.RowWrapPolicy.WrapLongRows, verticalSpacing=3)
        form.setContentsMargins(0, 0, 0, 0)
        symbols = Symbols(model.inputs if model else ())
        for value in model.inputs if model else ():
            if not value.is_tensor:
                continue
            if value.dims is None or None in value.dims:
                self.shapes[value.name] = QLineEdit(placeholderText=value.dims_text or "sizes")
                continue
            for name in (name for dim in value.dims if isinstance(dim, str) for name in symbols.basic(dim)):
                if name not in self.symbols:
                    self.symbols[name] = QLineEdit(placeholderText="size")
        for value in model.inputs if model else ():
            if value.name in self.shapes or not self.symbols:  # the runs need the room, and the Inputs panel lists all
                form.addRow(label(value.name, wrap=True))
                form.addRow(label(value.type_text, faint=True, wrap=True))
            if value.name in self.shapes:
                form.addRow(self.shapes[value.name])
        defaults = default_sizes(model.inputs if model else ())
        for row, (dim, field) in enumerate(self.symbols.items()):
            # Unless the model has a default, the batch size starts as a visible, editable 1. No other can be guessed.
            field.setText(str(defaults.get(dim, 1 if "batch" in dim.lower() else "")))
            field.setToolTip(tooltip(f"The size of {dim} to compile for. {_OTHER_SIZES}"))
            form.insertRow(row, label(dim), field)
        self.show_sizes()
        for field in (*self.symbols.values(), *self.shapes.values()):
            field.textChanged.connect(self.changed)
        for each in panel.findChildren(QLabel):
            each.setMinimumWidth(1)  # a long name must not push the fields out of sight
            each.setToolTip(tooltip(each.text()))
        self._inputs.setWidget(panel)
        self._inputs.setFixedHeight(min(form.totalHeightForWidth(170) + 6, _INPUTS_HEIGHT))
        for widget in (self._inputs_title, self._inputs):
            widget.setVisible(form.rowCount() > 0)

    def show_sizes(self) -> None:
        """Fills the fields with the sizes that the current run was compiled for."""
        model, run = self._document.model, self._document.run
        if model is None or run is None:
            return
        shapes, sizes = run.shapes or run.options.get("input_dims") or {}, dict(run.options.get("dim_params") or {})
        for value in model.inputs:
            sizes.update(zip(value.dims or (), shapes.get(value.name, ()), strict=False))
        sizes |= {name: size for name, size in (run.options.get("dim_params") or {}).items() if isinstance(size, str)}
        sizes |= run.ranges.ties if run.ranges else {}
        if run.options.get("kv_cache") and model.kv_cache:  # its shapes are only those of a step
            sizes = {name: size for name, size in sizes.items() if name not in model.kv_cache.dimensions}
        for name in self.symbols.keys() & sizes.keys():
            self.symbols[name].setText(str(sizes[name]))
        for name in self.shapes.keys() & shapes.keys():
            self.shapes[name].setText(", ".join(map(str, shapes[name])))

    def _show_device(self) -> None:
        run = self._document.run
        self.device.setText(facts.device(run) if run and run.hardware else "")
        self.device.setVisible(bool(self.device.text()))


def _model_facts(model: ModelInfo) -> Iterator[str]:
    if model.nodes is not None:
        yield units.counted(model.nodes, "node")
    if model.bytes:
        yield units.size(model.bytes)


def _read_dimension(name: str, text: str, names: Container[str]) -> Sequence[int | str]:
    """Reads a dimension's field. It holds sizes, ranges, or the name of another dimension."""
    with contextlib.suppress(ValueError):
        if text.strip() in names:
            return [text.strip()]
        if sizes := [Dimension().read(part) for part in text.split(",")] if ".." in text else Shape().read(text):
            return sizes
    raise InputError(
        f"Give the dimension '{name}' a whole number as its size, or a range such as 1..512, in the field on the left."
    )


def _read(field: QLineEdit, wanted: str) -> tuple[int, ...]:
    try:
        sizes = Shape().read(field.text())
    except ValueError:
        sizes = ()
    if not sizes:
        raise InputError(f"Give {wanted}, in the field on the left.")
    return sizes
