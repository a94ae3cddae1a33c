"""The Layers view, which shows the cost of each layer as a tree, a graph and a timeline, and the peak of memory."""

from __future__ import annotations

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QStackedWidget

from passlens.profile.record import Run
from passlens.system.gc_pause import no_collections
from passlens_app.presentation import inference, layer_errors, layer_graph
from passlens_app.presentation.layer_rows import ERROR_COLUMNS, LAYERS, layer_rows, layers_summary
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.memory import peak_memory
from passlens_app.presentation.selection import Selection
from passlens_app.window.document import Document
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.views.phase_list import PhaseList
from passlens_app.window.views.rerun_button import RerunButton
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.gallery import Gallery
from passlens_app.window.widgets.graph import GraphChart
from passlens_app.window.widgets.table import Table

_FILTER_HINT = "Filter layers and nodes"
_WIDE_TABLE, _NARROW_TABLE = 720, 430  # in pixels: the widths that all columns need, and that the usual ones need
_ERRORS_WIDTH = 330  # what the columns of errors add to those widths
_MEASURING = (
    "Builds the same kernels again as a new run, and compares each one's results with the reference: the error that it "
    "adds, the error that has built up, and its largest value against the type's range."
)


class LayersView(BaseView):
    title = "Layers"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.tree, self._flat = Table(LAYERS, _FILTER_HINT, tree=True), Table(LAYERS, _FILTER_HINT)
        self.table = self.tree  # a model without modules may be a list too long for a tree
        self.graph, self.timeline, self.memory = GraphChart(), Chart(), Chart()
        self.pictures = Gallery({"Graph": self.graph, "Memory": self.memory})
        self.group_blocks, self.colouring = QCheckBox("Group repeated blocks"), QComboBox()
        self.phase = PhaseList(document)
        self.measure_errors = RerunButton(document, "Measure Errors", _MEASURING, shows_result=True)
        self._layers: Layers | None = None
        self._lay_out()
        self.group_blocks.toggled.connect(self.refresh)
        self.colouring.activated.connect(self.refresh)
        for source in (self.tree, self._flat, self.graph, self.timeline, self.memory):
            source.picked.connect(self._select)
        for table in (self.tree, self._flat):
            table.filter.textChanged.connect(self.graph.find_text)
        self._kernels_action = self.addAction("Show Its Kernels", lambda: document.reveal("Kernels"))
        for widget in (self.graph, self.tree.view, self._flat.view):
            widget.insertAction(widget.actions()[0], self._kernels_action)
        document.model_changed.connect(self._forget_model)

    def why_empty(self, run: Run) -> str | None:
        if self.document.layers:
            return None
        self._layers = None
        return "This run names no ONNX nodes, so it has no layers. The Overview lists what would record them."

    def show_model(self) -> bool:
        if self.document.layers is None:
            return False
        self.timeline.hide()
        self.pictures.show_tab(self.memory, False)
        self._show_layers()
        self.show_selection(None)
        return True

    def show_run(self, run: Run) -> None:
        self._show_layers()
        self.timeline.show_figure(figure := inference.inference_timeline(self.document.phase_of(run)))
        self.timeline.setMinimumHeight(min(max(70 + 15 * len(figure.tracks), 150), 210))  # room for the blocks' names
        self.timeline.setVisible(not self.timeline.figure.notice)
        self.memory.show_figure(peak_memory(self.document.phase_of(run)))
        self.pictures.show_tab(self.memory, not self.memory.figure.notice)

    def show_selection(self, run: Run | None) -> None:
        if (layers := self._layers) is None:
            return
        selection = self.document.selection
        layer = layers.find(selection.layer)
        marked = layers.stands_for(layer) if layer else layers.tree.owners_of_problem(selection.problem)
        self.graph.mark(marked, reveal=layer is not None)
        self.timeline.show_key(*inference.highlighted_keys(layers, selection))
        self.memory.show_key(*(Selection(layer=each.path) for owner in marked for each in (owner, *owner.walk())))
        listed = layer or next(iter(marked), None)
        paths = layers.rows_down_to(listed, self.group_blocks.isChecked()) if listed else []
        self.table.reveal([Selection(layer=path) for path in paths])
        self._kernels_action.setEnabled(selection.problem is not None)

    def eventFilter(self, tables: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._choose_columns()
        return False

    def _selection_changed(self) -> None:
        if self.document.run:
            super()._selection_changed()
        elif self._is_current:
            self.show_selection(None)

    def _lay_out(self) -> None:
        self.group_blocks.setChecked(True)
        self.colouring.setAccessibleName("Colour the graph by")
        self.colouring.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        heading = QHBoxLayout()
        heading.addWidget(self.summary, 1)
        heading.addWidget(self.phase)
        heading.addWidget(self.group_blocks)
        heading.addWidget(self.colouring)
        heading.addWidget(self.measure_errors)
        self.body.insertLayout(0, heading)
        self._tables = QStackedWidget()
        self._tables.addWidget(self.tree)
        self._tables.addWidget(self._flat)
        top = split(Qt.Orientation.Horizontal, self._tables, self.pictures)
        top.setSizes([9_500, 10_500])
        self._tables.installEventFilter(self)
        self.arrange(top, self.timeline, 0.72)
        self.timeline.setMaximumHeight(210)

    def _forget_model(self) -> None:
        self._layers = None
        self.graph.forget()
        for table in (self.tree, self._flat):
            table.filter.clear()

    @no_collections()
    def _show_layers(self) -> None:
        document, is_new = self.document, self._layers is None
        layers = self._layers = document.layers
        assert layers
        remarks, tree = document.remarks(layers), layers.tree
        self.phase.show_run(document.run)
        self.measure_errors.offer(document.run, layer_errors.error_run(document.run) if document.run else None)
        self.summary.setText(layers_summary(layers, remarks))
        self.table = self.tree if tree.has_modules else self._flat
        self._tables.setCurrentWidget(self.table)
        self.group_blocks.setVisible(layers.has_repeats)
        self._choose_columns()
        self.table.set_rows(layer_rows(layers, remarks, self.group_blocks.isChecked()))
        self.graph.show_layers(layers, self._cost(layers), remarks, document.model)
        if is_new:
            self.table.open_branches(
                [Selection(layer=layer.path) for layer in layers.first_open(self.group_blocks.isChecked())]
            )
        if remarks.at_fault and document.selection == Selection():
            document.select(Selection(layer=remarks.at_fault[0]))

    def _cost(self, layers: Layers) -> layer_graph.Cost | None:
        """Lists the costs that the run has, and returns the one chosen for colouring the graph."""
        costs = layer_graph.known_costs(layers)
        if costs != [self.colouring.itemData(at) for at in range(self.colouring.count())]:
            self.colouring.clear()
            for cost in costs:
                self.colouring.addItem(f"Colour by {cost.name}", cost)
        self.colouring.setVisible(bool(costs))
        return costs[self.colouring.currentIndex()] if costs else None

    def _choose_columns(self) -> None:
        if self._layers is None:
            return
        root, has_errors = self._layers.tree.root, bool(self._layers.run and self._layers.run.layer_errors)
        width = self._tables.width() - _ERRORS_WIDTH * has_errors
        has_costs, is_wide, is_narrow = root.has_cost, width >= _WIDE_TABLE, width < _NARROW_TABLE
        shown = {
            "Nodes": not has_costs,
            "Time": root.time_us is not None,
            "Host": root.host_us is not None,
            "Share": root.whole_us is not None,
            "Launches": root.launches > 0 and (is_wide or (root.host_us is None and not is_narrow)),
            "Build": root.build_s > 0 and (is_wide or not root.tuning_s),
            "Tuning": root.tuning_s > 0,
            "Kernel": has_costs and is_wide,
            "Operator": not has_costs,
            **{column.title: has_errors for column in ERROR_COLUMNS},
        }
        if has_errors and is_narrow:
            shown |= dict.fromkeys(["Share", "Build", "Tuning", "Largest"], False)
        self.table.hide_columns({title for title, is_shown in shown.items() if not is_shown})

    def _select(self, selection: Selection) -> None:
        self.document.select(self._layers.completed(selection) if self._layers else selection)
