"""Builds the Layers view's module tree: its rows, their tooltips, and the summary above them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from passlens.profile.analysis import segments
from passlens.profile.analysis.layer_errors import LayerError, error_tree, kept_layers_of
from passlens.profile.analysis.layers import Layer
from passlens.profile.record import Run, RunState
from passlens.profile.text import facts, precision, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import lines_of
from passlens_app.presentation.layer_errors import error_columns, error_entries
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.passes import WORKER_TIME
from passlens_app.presentation.remarks import Remark, Remarks
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Column, Row


class Entry(NamedTuple):
    """The layer that a row of the tree shows."""

    layers: Layers
    layer: Layer
    remark: Remark | None = None

    @property
    def name(self) -> str:
        """The layer's name, followed by the number of blocks that are grouped at this row, and if it is kept."""
        layer = self.layer
        above = len(layer.parent.repeats) if layer.parent else 0
        is_grouped_here = 0 < above < len(layer.repeats) and layer.name != layer.repeats[0].name
        name = f"{layer.name} ({len(layer.repeats) // above})" if is_grouped_here else self.layers.tree.title(layer)
        members, all_kept = layer.repeats or (layer,), kept_layers_of(self.layers.tree)
        if not (kept := sum(member in all_kept for member in members)):
            return name
        return f"{name} · float32" if kept == len(members) else f"{name} · {kept} in float32"

    @property
    def kernel(self) -> str:
        return self.layers.where_it_went(self.layer) or sole_kernel(self.layers, self.layer)

    @property
    def share(self) -> float | None:
        return self.layers.tree.share(self.layer)

    @property
    def error(self) -> LayerError | None:
        return error_tree(self.layers.tree).of(self.layer)


def outline_rows(layers: Layers, root: Layer, everything: bool) -> Iterator[tuple[int, Entry]]:
    """Yields each row with its depth.

    Unless `everything` is set, it skips layers with no cost, and a node that is its module's only row.
    """

    def below(parent: Layer, depth: int) -> Iterator[tuple[int, Entry]]:
        shown = [layer for layer in parent.children if everything or layer.has_cost]
        if depth and len(shown) == 1 and shown[0].node and not everything:
            return
        for layer in shown:
            yield depth, Entry(layers, layer)
            yield from below(layer, depth + 1)

    return below(root, 0)


def sole_kernel(layers: Layers, layer: Layer) -> str:
    """Returns the name of a layer's kernel, or "" unless it has exactly one."""
    names = {layers.kernel_name(layers.tree.uses[number]) for number in layer.shares}
    return names.pop() if len(names) == 1 else ""


def layer_tip(entry: Entry, remarks: Remarks | None = None) -> str:
    layer, remark = entry.layer, remarks.by_path.get(entry.layer.path) if remarks else entry.remark
    whole = layer.whole_us
    time = None if whole is None else f"{units.microseconds(whole)} · {units.percent(entry.share or 0)}"
    launches = units.counted(layer.launches, "launch", "launches") if layer.launches else None
    return lines_of(
        layer.full_name,
        layer.node.operator if layer.node else units.counted(layer.nodes, "node") if layer.children else None,
        remark and f"{remark.swatch.meaning}: {remark.text}",
        " in ".join(filter(None, [time, launches])),
        host_part(layer),
        *(f"{name}: {text}" for name, text in error_entries(entry.layers.tree, layer)),
        compile_cost(layer),
        entry.kernel,
    )


def host_part(layer: Layer) -> str:
    if layer.host_us is None:
        return ""
    return f"{units.microseconds(layer.host_us) if layer.time_us else 'all'} of it in ONNX Runtime on the host"


def compile_cost(layer: Layer) -> str:
    if not layer.build_s:
        return ""
    tuning = f", of which {units.seconds(layer.tuning_s)} is tuning" if layer.tuning_s else ""
    return f"{units.seconds(layer.build_s)} of worker time{tuning}"


def _text_colour(entry: Entry) -> str:
    if entry.remark:
        return entry.remark.swatch.colour
    works = entry.layer.has_cost if entry.layers.tree.root.has_cost else entry.layer.nodes
    return "" if works else colours.GREY


def _time_or_status(entry: Entry) -> str:
    time = entry.layer.time_us
    return entry.layers.status_word(entry.layer) if time is None else units.microseconds(time)


def _time_colour(entry: Entry) -> str:
    return colours.GREY if entry.layer.time_us is None else ""


_FIGURES = (
    Column(
        "Time", lambda entry: entry.layer.time_us, 7, units.microseconds, screen=_time_or_status, colour=_time_colour
    ),
    Column(
        "Host", lambda entry: entry.layer.host_us, 7, units.microseconds, meaning="Time in ONNX Runtime on the CPU."
    ),
    Column("Share", lambda entry: entry.share, 6, units.percent, lambda entry: (entry.share or 0, colours.BLUE)),
    Column("Launches", lambda entry: entry.layer.launches or None, 8, str),
    Column(
        "Build",
        lambda entry: entry.layer.build_s or None,
        7,
        units.seconds,
        meaning=f"Time spent building its kernels. {WORKER_TIME}",
    ),
    Column(
        "Tuning",
        lambda entry: entry.layer.tuning_s or None,
        7,
        units.seconds,
        meaning=f"Time spent tuning its kernels. {WORKER_TIME}",
    ),
)
ERROR_COLUMNS = error_columns(lambda entry: entry.error)
_OPERATOR = Column("Operator", lambda entry: entry.layer.node and entry.layer.node.operator, 18, colour=_text_colour)
LAYERS = (
    Column(
        "Layer",
        lambda entry: entry.layer.full_name,
        screen=lambda entry: entry.name,
        tip=layer_tip,
        colour=_text_colour,
    ),
    _OPERATOR,
    Column("Nodes", lambda entry: None if entry.layer.node else entry.layer.nodes, 7, "{:,}".format),
    *_FIGURES,
    *ERROR_COLUMNS,
    Column("Kernel", lambda entry: entry.kernel or None, 28, colour=_text_colour),
)
# The columns for a file, where each row needs its full path.
LAYER_LIST = (
    Column("Layer", lambda entry: entry.layer.full_name),
    Column("Depth", lambda entry: len(entry.layer.path), 5, str),
    _OPERATOR,
    *_FIGURES,
    Column("Kernel", lambda entry: entry.kernel or None),
)


def layer_list(run: Run) -> list[Entry]:
    """Returns every module and node that runs, parents first."""
    layers = Layers.of(run)
    if not layers.tree.graph.nodes:
        return []
    return [Entry(layers, layer) for layer in layers.tree.root.walk() if layer.nodes or layer.has_cost]


def layer_rows(layers: Layers, remarks: Remarks, grouped: bool) -> list[Row]:
    """Returns the tree's rows in the model's order, except that beside modules, layers with no cost come last."""

    def rows(parent: Layer) -> list[Row]:
        children = parent.children
        if any(layer.children for layer in children):
            children = sorted(children, key=layers.comes_last)
            if others := layers.other_nodes(parent):
                loose = set(others.children)
                children = [*(layer for layer in children if layer not in loose), others]
        return [
            Row(
                Selection(layer=layer.path),
                entry(layer),
                rows(layer) if layer.children else [],
                words=layers.words_of(layer),
            )
            for layer in children
        ]

    def entry(layer: Layer) -> Entry:
        if not remarks.by_path:
            return Entry(layers, layer)
        marked = (remarks.by_path.get(each.path) for each in layers.stands_for(layer))
        return Entry(layers, layer, next(filter(None, marked), None))

    return rows(layers.grouped_root if grouped else layers.tree.root)


def totals(layers: Layers) -> str:
    tree = layers.tree
    text = units.counted(len(tree.graph.nodes), "node")
    if layers.run and layers.run.graph is None:
        text += " named"
    if layers.run is None and (constant := len(tree.graph.nodes) - tree.root.nodes):
        text += f", {constant:,} of them constant"
    if tree.root.launches:
        text += f" in {units.counted(tree.root.launches, 'launch', 'launches')}"
    if tree.root.time_us is not None:
        text += f", {units.microseconds(tree.root.time_us)} in total"
    if tree.root.host_us is not None:
        text += f", and {units.microseconds(tree.root.host_us)} on the host"
    return text


def layers_summary(layers: Layers, remarks: Remarks) -> str:
    run, text = layers.run, f"{totals(layers)}."
    if run and (worst := precision.worst_layer(run)):
        return f"{text} {worst[1]}"
    if remarks.at_fault:
        return f"{text} {units.counted(len(remarks.at_fault), 'node is', 'nodes are')} at fault and marked in red."
    if run is None:
        return f"{text} Press Compile to see what each layer costs."
    if transfer_us := segments.transfer_us(run):
        text += f" Transfers take {units.microseconds(transfer_us)} more."
    if layers.tree.root.whole_us is None and run.state is not RunState.RUNNING:
        return f"{text} {facts.why_untimed(run)}"
    return f"{text} Build and tuning times are summed over parallel workers." if layers.tree.root.build_s else text
