"""Builds the diagram of a model's graph. Boxes are coloured by cost, and each fused kernel is outlined."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from passlens.profile.analysis.layer_errors import LayerError, error_tree
from passlens.profile.analysis.layers import Layer, LayerTree
from passlens.profile.record import ModelInfo, TensorInfo
from passlens.profile.text import units
from passlens.profile.text.precision import error_text
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Card, Diagram, Rect, Swatch, SwatchShape, lines_of
from passlens_app.presentation.graph_layout import GraphLayout
from passlens_app.presentation.layer_rows import Entry, layer_tip
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.remarks import Remarks
from passlens_app.presentation.selection import Selection

_OUTLINE_MARGIN = 6.0
_FUSED = Swatch("fused kernel", colours.BLUE, SwatchShape.DASHES)
_FREE = Swatch("no cost", colours.PLAIN)
_MODULE, _NODE = Swatch("module", colours.MUTED), Swatch("node", colours.PLAIN)


class Cost(NamedTuple):
    """A cost by which the boxes can be coloured: a time, or an error, which may be infinite."""

    name: str
    value: Callable[[LayerTree, Layer], float]
    show: Callable[[float], str] = units.seconds

    @property
    def is_time(self) -> bool:
        return self.show is units.seconds


def _of_errors(figure: Callable[[LayerError], float | None]) -> Callable[[LayerTree, Layer], float]:
    return lambda tree, layer: (figure(error) or 0.0) if (error := error_tree(tree).of(layer)) else 0.0


def _share_of_range(error: LayerError) -> float:
    return math.inf if error.fullest.overflows else error.share_of_range


def _range_text(share: float) -> str:
    return "overflows" if share == math.inf else f"{100 * share:.2g}%" if share < 0.995 else units.percent(share)


TIME = Cost("inference time", lambda _, layer: (layer.whole_us or 0.0) / 1e6)
BUILD = Cost("build time", lambda _, layer: layer.build_s)
TUNING = Cost("tuning time", lambda _, layer: layer.tuning_s)
ADDED = Cost("added error", _of_errors(lambda error: error.added), error_text)
BUILT_UP = Cost("built-up error", _of_errors(lambda error: error.built_up), error_text)
RANGE = Cost("share of the type's range", _of_errors(_share_of_range), _range_text)
COSTS = (ADDED, BUILT_UP, RANGE, TIME, BUILD, TUNING)  # a run has errors only if the user asked, so they come first


def known_costs(layers: Layers) -> list[Cost]:
    return [cost for cost in COSTS if cost.value(layers.tree, layers.tree.root)]


def graph_figure(
    layers: Layers, layout: GraphLayout, cost: Cost | None, remarks: Remarks, model: ModelInfo | None
) -> Diagram:
    tree = layers.tree
    closed = [tree.by_path[path] for path in layout.cards]
    scale = _Scale(cost, tree, closed)

    def card(layer: Layer, rect: Rect, swatch: Swatch) -> Card:
        remark = remarks.by_path.get(layer.path)
        key, shapes = Selection(layer=layer.path), ", ".join(layout.shapes.get(layer.path, ()))
        return Card(key, rect, tree.title(layer), swatch, not layer.node, remark and remark.swatch, shapes)

    def note(key: Selection) -> str:
        return _note(layers, tree.by_path[key.layer or ()], cost)

    def tip(key: Selection) -> str:
        path = key.layer or ()
        shapes = ", ".join(layout.shapes.get(path, ()))
        return lines_of(layer_tip(Entry(layers, tree.by_path[path]), remarks), shapes and f"Result: {shapes}")

    cards = [card(layer, rect, scale.swatch(layer)) for layer, rect in zip(closed, layout.cards.values(), strict=True)]
    outlines = list(_outlines(layers, closed, list(layout.cards.values())))
    used = {each.swatch for each in cards}
    meanings = [swatch for swatch in (_MODULE, _NODE, scale.free, *scale.swatches) if swatch in used]
    names = (_names(model.inputs), _names(model.outputs)) if model else ("inputs", "outputs")
    if layers.run and layers.run.workload.until:  # the model's own outputs are not computed
        names = names[0], "cut here"
    return Diagram(
        "Graph" if layout.ports else "Layers in order (no edges were recorded)",
        cards,
        [
            card(tree.by_path[path], rect, Swatch("", colours.FRAMES[len(path) % 2]))
            for path, rect in layout.frames.items()
        ],
        list(zip(layout.ports, names, strict=False)),
        layout.strokes,
        layout.arrows,
        outlines,
        _FUSED.colour,
        [*meanings, *([_FUSED] if outlines else []), *remarks.swatches],
        note,
        tip,
        start=next((each.key for each in cards if each.swatch in scale.swatches[-2:]), None),
        notice="" if cards else "No known node computes anything.",
        caption=f"The model's modules{f', coloured by {cost.name}' if cost else ''}. Constants are left out.",
    )


class _Scale:
    """A colour scale that ends at the costliest visible box, so that boxes differ at any depth of modules."""

    def __init__(self, cost: Cost | None, tree: LayerTree, layers: Sequence[Layer]) -> None:
        self._cost, self._tree = cost, tree
        top = max(filter(math.isfinite, (cost.value(tree, layer) for layer in layers)), default=0.0) if cost else 0.0
        self._limits = [top * (step / len(colours.HEAT)) for step in range(1, len(colours.HEAT) + 1)]
        show = cost.show if cost else units.seconds
        self.swatches = [
            Swatch(f"≤ {show(limit)}", colour) for limit, colour in zip(self._limits, colours.HEAT, strict=True)
        ]
        self.free = _FREE
        if cost and not cost.is_time:
            self.swatches.append(Swatch(show(math.inf), colours.PINK))
            self.free = Swatch("no figure", colours.PLAIN)

    def swatch(self, layer: Layer) -> Swatch:
        if self._cost is None:
            return _NODE if layer.node else _MODULE
        value = self._cost.value(self._tree, layer)
        return self.swatches[bisect.bisect_left(self._limits, value)] if value else self.free


def _note(layers: Layers, layer: Layer, cost: Cost | None) -> str:
    """Returns a box's second line of text."""
    if cost and (value := cost.value(layers.tree, layer)):
        share = f" · {units.percent(value / cost.value(layers.tree, layers.tree.root))}" if cost.is_time else ""
        return cost.show(value) + share
    if cost and (went := layers.where_it_went(layer)):
        return went.partition(" into ")[0]
    if not layer.node:
        return units.counted(layer.nodes, "node")
    return "" if layer.name.startswith(layer.node.operator) else layer.node.operator


def _names(tensors: Sequence[TensorInfo]) -> str:
    if len(tensors) < 2:
        return tensors[0].name if tensors else "none"
    return f"{tensors[0].name} +{len(tensors) - 1}"


def _outlines(layers: Layers, closed: Sequence[Layer], rects: Sequence[Rect]) -> Iterator[Rect]:
    """Yields an outline around each kernel's boxes. It is split where it would enclose an unrelated box."""
    members: dict[int, list[int]] = defaultdict(list)
    for number, layer in enumerate(closed):
        if (kernel := layers.sole_use(layer)) is not None:
            members[kernel].append(number)
    by_top = sorted(range(len(rects)), key=lambda number: rects[number].top)
    tops = [rects[number].top for number in by_top]

    def holds_others(area: Rect, own: Sequence[int]) -> bool:
        near = by_top[bisect.bisect_left(tops, area.top) : bisect.bisect_left(tops, area.bottom)]
        return any(at not in own and area.left < rects[at].right and rects[at].left < area.right for at in near)

    for own in members.values():
        if len(own) > 1:
            area, *others = sorted((rects[number] for number in own), key=lambda rect: rect.top)
            for rect in others:
                if holds_others(wider := area.joined(rect), own):
                    yield area.grown(_OUTLINE_MARGIN)
                    area = rect
                else:
                    area = wider
            yield area.grown(_OUTLINE_MARGIN)
