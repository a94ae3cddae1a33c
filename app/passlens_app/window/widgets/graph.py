"""The widget that shows a model's graph and remembers which modules are open."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QMouseEvent

from passlens.profile.analysis.layers import Layer
from passlens.profile.record import ModelInfo
from passlens.profile.record.model_graph import ModulePath
from passlens_app.presentation.figures import Diagram
from passlens_app.presentation.graph_layout import GraphArranger, GraphLayout
from passlens_app.presentation.layer_graph import Cost, graph_figure
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.remarks import Remarks
from passlens_app.presentation.selection import Selection
from passlens_app.window.widgets.charts import Chart


class _Shown(NamedTuple):
    layers: Layers
    cost: Cost | None
    remarks: Remarks
    model: ModelInfo | None


class GraphChart(Chart):
    def __init__(self) -> None:
        super().__init__()
        self.opened: set[ModulePath] = set()
        self._shown: _Shown | None = None
        self._arranger: GraphArranger | None = None
        self._layout = GraphLayout()
        self._marked: Sequence[Layer] = ()
        self._text = ""
        self.addAction("Close All Modules", self.close_all)

    def forget(self) -> None:
        self._shown, self._arranger, self._marked = None, None, ()

    def show_layers(self, layers: Layers, cost: Cost | None, remarks: Remarks, model: ModelInfo | None) -> None:
        """Shows the layers. The layout is kept while the graph is unchanged, as it is across runs of one model."""
        if self._shown is None:
            self.opened = {layer.path for layer in layers.first_open(grouped=False)}
        self._shown, arranger = _Shown(layers, cost, remarks, model), self._arranger
        if arranger is None or arranger.kept != remarks.at_fault or arranger.graph != layers.tree.graph:
            self._arranger = GraphArranger(layers.tree, remarks.at_fault)
            self._layout = self._arranger.arrange(self.opened)
        self._draw()

    def mark(self, layers: Sequence[Layer], reveal: bool) -> None:
        """Highlights layers, or the closed modules that contain them. `reveal` opens the modules around the first."""
        hidden_in = {layer.path for layer in layers[0].lineage()[:-1]} - self.opened if layers and reveal else set()
        is_other = [layer.path for layer in layers] != [layer.path for layer in self._marked]
        self._marked = layers
        if hidden_in and is_other:
            self.opened |= hidden_in
            self._rearrange(min(hidden_in, key=len))
        self._show_marks()

    def toggle(self, path: ModulePath) -> None:
        self.opened ^= {path}
        self._rearrange(path)

    def close_all(self) -> None:
        if self._shown:
            self.opened = {layer.path for layer in self._shown.layers.tree.trunk.lineage()}
            self._rearrange(None)

    def find_text(self, text: str) -> None:
        """Fades the boxes that contain no layer or node matching the text."""
        self._text = text
        if isinstance(self.figure, Diagram):
            self.show_figure(self._filtered(self.figure))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Selects the box under a right click, so that the context menu applies to it."""
        if event.button() == Qt.MouseButton.RightButton and (mark := self.mark_at(event.position().toPoint())):
            self.picked.emit(mark.key)
        super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        mark = self.mark_at(event.position().toPoint())
        if mark is None:
            super().mouseDoubleClickEvent(event)
        elif self._shown and isinstance(mark.key, Selection):
            layer = self._shown.layers.find(mark.key.layer)
            if layer and not layer.node:
                self.toggle(layer.path)

    def _rearrange(self, pivot: ModulePath | None) -> None:
        if self._arranger:
            self._layout = self._arranger.arrange(self.opened)
            self._draw(pivot)
            self._show_marks()

    def _draw(self, pivot: ModulePath | None = None) -> None:
        assert self._shown
        layers, cost, remarks, model = self._shown
        figure = graph_figure(layers, self._layout, cost, remarks, model)
        figure.pivot = Selection(layer=pivot)
        self.show_figure(self._filtered(figure))

    def _filtered(self, figure: Diagram) -> Diagram:
        if not (self._text and self._shown):
            return dataclasses.replace(figure, found=None)
        paths = self._shown.layers.search(self._text)
        return dataclasses.replace(figure, found=lambda key: key.layer in paths)

    def _show_marks(self) -> None:
        boxes = (
            next((each.path for each in layer.lineage() if each.path not in self.opened), layer.path)
            for layer in self._marked
        )
        self.show_key(*(Selection(layer=path) for path in boxes))
