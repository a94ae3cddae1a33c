"""Which layer is slow: the rows of the module tree, and the words for a layer."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from passlens.profile import kernels, units
from passlens.profile.attribution import Use
from passlens.profile.fates import Became, Fates
from passlens.profile.layers import NO_LAYER, Layer, LayerTree, layer_tree
from passlens.profile.record import Run
from passlens.profile.repeats import folded


class Layers:
    """A tree of layers, with what a run adds to its words."""

    def __init__(self, tree: LayerTree, run: Run | None = None) -> None:
        self.tree, self.run = tree, run
        self.labels = kernels.problem_labels(run) if run else {}

    @classmethod
    def of(cls, run: Run) -> Layers:
        return cls(layer_tree(run), run)

    @functools.cached_property
    def fates(self) -> Fates:
        return Fates(self.tree)

    @functools.cached_property
    def folded(self) -> Layer:
        return folded(self.tree)

    def kernel_name(self, use: Use) -> str:
        if use.problem:
            return self.labels[use.problem.id]
        return self.run.launches[use.launches.start].name if self.run else ""

    def where_it_went(self, layer: Layer) -> str:
        """The kernel of a node. A module that costs nothing itself has that of its first node."""
        if layer.path == (NO_LAYER,):
            return "kernels that name no node"
        if not layer.node:
            first = None if layer.shares else next((each for each in layer.walk() if each.node and each.nodes), None)
            return self.where_it_went(first) if first else ""
        became, use = self.fates.of(layer.place)
        if became is Became.CONSTANT:
            return "computed while compiling"
        if use is None:
            return "optimised away" if became is Became.FOLDED else ""
        if became is Became.ANCHOR:
            return self.kernel_name(use)
        owner = self.tree.owners(use)[0]
        return f"{'fused' if became is Became.FUSED else 'folded'} into {_seen_from(layer, owner)}"


class Entry(NamedTuple):
    """A row's item."""

    layers: Layers
    layer: Layer

    @property
    def name(self) -> str:
        """With the number of blocks, where they are folded here."""
        layer = self.layer
        above = len(layer.parent.repeats) if layer.parent else 0
        return f"{layer.name} ({len(layer.repeats) // above})" if 0 < above < len(layer.repeats) else layer.name


def _seen_from(layer: Layer, other: Layer) -> str:
    """The other's path, from the module that both lie in."""
    own = (layer.repeats[0] if layer.repeats else layer).path
    pairs = zip(own[:-1], other.path[:-1], strict=False)
    shared = next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(own), len(other.path)) - 1)
    return "/".join(other.path[shared:])


def outline_rows(layers: Layers, root: Layer, everything: bool) -> Iterator[tuple[int, Entry]]:
    """Each with its depth. Short of `everything`, those with a cost; and a node only beside something else."""

    def below(parent: Layer, depth: int) -> Iterator[tuple[int, Entry]]:
        shown = [layer for layer in parent.children if everything or layer.shares]
        if depth and len(shown) == 1 and shown[0].node and not everything:
            return
        for layer in shown:
            yield depth, Entry(layers, layer)
            yield from below(layer, depth + 1)

    return below(root, 0)


def sole_kernel(layers: Layers, layer: Layer) -> str:
    """The name of a layer's kernel, if it has just one."""
    names = {layers.kernel_name(layers.tree.uses[number]) for number in layer.shares}
    return names.pop() if len(names) == 1 else ""


def layers_summary(layers: Layers) -> str:
    tree = layers.tree
    text = f"{units.counted(len(tree.graph.nodes), 'node')}"
    if tree.root.launches:
        text += f" in {units.counted(tree.root.launches, 'launch', 'launches')}"
    if tree.root.time_us is not None:
        text += f", {units.microseconds(tree.root.time_us)} in sum"
    return text
