"""Places the boxes of a model's graph. A closed module is one box; an open one is a frame around its children."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from passlens.profile.analysis.layers import Layer, LayerTree
from passlens.profile.analysis.module_paths import common_path
from passlens.profile.record.model_graph import ModulePath
from passlens_app.presentation.figures import Rect
from passlens_app.presentation.flow_layout import Flow, Point, Size, Stroke, lay_out

HEADER = 22.0  # the height of a frame's header
_PADDING = 14.0
_CARD_HEIGHT, _PORT = 38.0, (150.0, 22.0)
_NARROWEST, _WIDEST, _LETTER = 124.0, 230.0, 7.0
_Edge = tuple[str | None, str | None]  # between a module's children, by name; None is the outside


@dataclass
class GraphLayout:
    """The positions of a graph's boxes and edges. They are the same for every run of a model."""

    cards: dict[ModulePath, Rect] = field(default_factory=dict)
    frames: dict[ModulePath, Rect] = field(default_factory=dict)  # outer ones first
    ports: list[Rect] = field(default_factory=list)  # the model's inputs and its outputs, if the graph has edges
    strokes: list[Stroke] = field(default_factory=list)
    arrows: list[Point] = field(default_factory=list)
    shapes: Mapping[ModulePath, Collection[str]] = field(default_factory=dict)  # of the tensors that leave each box


class GraphArranger:
    """Lays out a model's graph for a set of open modules. Constant nodes are left out unless they are in `kept`."""

    def __init__(self, tree: LayerTree, kept: Collection[ModulePath] = ()) -> None:
        self.graph, self._tree, self.kept = tree.graph, tree, kept
        self._forced = {path[:length] for path in kept for length in range(len(path) + 1)}
        self._edges, self._shapes = _edges_by_module(tree), _leaving_shapes(tree)
        self._flows: dict[ModulePath, tuple[list[Size], Flow]] = {}

    def arrange(self, opened: Collection[ModulePath]) -> GraphLayout:
        layout = GraphLayout(shapes=self._shapes)
        self._measure(self._tree.root, opened)
        self._place(self._tree.root, opened, 0.0, 0.0, layout)
        if self._edges:
            sizes, flow = self._flows[()]
            layout.ports = [Rect(*flow.corners[end], *sizes[end]) for end in (0, -1)]
        return layout

    def _shown(self, module: Layer) -> list[Layer]:
        return [child for child in module.children if child.nodes or child.path in self._forced]

    def _measure(self, layer: Layer, opened: Collection[ModulePath]) -> Size:
        """Returns a layer's size. An open module is laid out again only if its children's sizes have changed."""
        own_width = min(max(len(layer.name) * _LETTER + 34, _NARROWEST), _WIDEST)
        if layer.node or (layer.path and layer.path not in opened):
            return own_width, _CARD_HEIGHT
        children = self._shown(layer)
        end = _PORT if self._edges and not layer.path else (0.0, 0.0)
        sizes = [end, *(self._measure(child, opened) for child in children), end]
        if layer.path not in self._flows or self._flows[layer.path][0] != sizes:
            self._flows[layer.path] = sizes, self._flow(layer, children, sizes)
        flow = self._flows[layer.path][1]
        return max(2 * (flow.half_width + _PADDING), own_width + 60), flow.height + HEADER

    def _flow(self, module: Layer, children: list[Layer], sizes: list[Size]) -> Flow:
        if not self._edges:  # no edges were recorded, so the boxes are stacked in order
            flow = lay_out(sizes, [(box, box + 1) for box in range(len(sizes) - 1)])
            return Flow(flow.corners, half_width=flow.half_width, height=flow.height)
        boxes: dict[str | None, int] = {child.name: number for number, child in enumerate(children, 1)}
        edges = self._edges.get(module.path, ())
        return lay_out(sizes, [(boxes.get(source, 0), boxes.get(target, len(sizes) - 1)) for source, target in edges])

    def _place(self, module: Layer, opened: Collection[ModulePath], x: float, y: float, layout: GraphLayout) -> None:
        sizes, flow = self._flows[module.path]
        layout.strokes += [(x0 + x, y0 + y, x1 + x, y1 + y) for x0, y0, x1, y1 in flow.strokes]
        layout.arrows += [(across + x, down + y) for across, down in flow.arrows]
        for child, (left, top), size in zip(self._shown(module), flow.corners[1:-1], sizes[1:-1], strict=True):
            rect = Rect(left + x, top + y, *size)
            if child.node or child.path not in opened:
                layout.cards[child.path] = rect
            else:
                layout.frames[child.path] = rect
                self._place(child, opened, rect.left + rect.width / 2, rect.top + HEADER, layout)


def _leaving_shapes(tree: LayerTree) -> dict[ModulePath, dict[str, None]]:
    """Returns the distinct shapes of the tensors that leave each node and module, the last computed first."""
    nodes, modules = tree.graph.nodes, tree.graph.modules
    # The innermost module that holds a node and all of its readers.
    reaches = [() if node.gives_output else modules[node.module] for node in nodes]
    for node in nodes:
        for source in node.sources if not node.constant else ():
            if nodes[source].shape and nodes[source].module != node.module:
                reaches[source] = common_path(reaches[source], modules[node.module])
    shapes: dict[ModulePath, dict[str, None]] = defaultdict(dict)
    for leaf, node, reach in zip(reversed(tree.leaves), reversed(nodes), reversed(reaches), strict=True):
        for length in range(len(reach) + 1, len(leaf.path) + 1) if node.shape else ():
            shapes[leaf.path[:length]][node.shape] = None
    return shapes


def _edges_by_module(tree: LayerTree) -> dict[ModulePath, dict[_Edge, None]]:
    """Returns the edges inside each module.

    A node-to-node edge leaves every module around its source, and enters every module around its target.
    """
    edges: dict[ModulePath, dict[_Edge, None]] = defaultdict(dict)

    def join(source: ModulePath, target: ModulePath) -> None:
        depth = 0
        while source and target and source[depth] == target[depth]:
            depth += 1
        edges[(source or target)[:depth]][source[depth] if source else None, target[depth] if target else None] = None
        for inner in range(depth + 1, len(source)):
            edges[source[:inner]][source[inner], None] = None
        for inner in range(depth + 1, len(target)):
            edges[target[:inner]][None, target[inner]] = None

    for leaf, node in zip(tree.leaves, tree.graph.nodes, strict=True):
        if node.constant:
            continue
        for source in node.sources:
            if tree.leaves[source].nodes and source != leaf.place:
                join(tree.leaves[source].path, leaf.path)
        if node.reads_input:
            join((), leaf.path)
        if node.gives_output:
            join(leaf.path, ())
    return edges
