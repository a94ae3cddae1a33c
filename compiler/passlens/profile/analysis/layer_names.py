"""Finds the nodes that a user means by the name of a layer or a node, or by a pattern."""

from __future__ import annotations

import difflib
import glob
import re
from collections.abc import Container, Iterator, Sequence
from fnmatch import fnmatchcase

from passlens.errors import OptionError
from passlens.options import AUTO
from passlens.profile.analysis.layers import Layer, LayerTree
from passlens.profile.record.model_graph import ModelGraph

_NUMBERS = re.compile(r"\{(\d+)\.\.(\d+)\}")  # as in the name of a group of repeated blocks
_MOST_PARTS = 32  # of a name with commas


def nodes_named(graph: ModelGraph, names: Sequence[str], flag: str) -> list[str]:
    """Returns the nodes in all these layers, in the model's order. Raises OptionError for a name that matches none.

    A name is tried as that of a node or a layer's whole path, then as the end of a path, and then as a pattern.
    """
    tree, found = LayerTree(graph), set[int]()
    layers = list(tree.root.walk())
    whole = {layer: {layer.full_name, layer.node.name if layer.node else layer.full_name} for layer in layers}
    ends = {layer: set(_ends(layer)) for layer in layers}
    known = {own for layer in layers if layer.nodes for own in whole[layer] | ends[layer]}
    for name in _rejoined(names, known):
        named = (
            [layer for layer in layers if name in whole[layer] or name == f"/{layer.full_name}"]
            or [layer for layer in layers if name in ends[layer]]
            or [layer for layer in layers if any(_matches(own, name) for own in whole[layer] | ends[layer])]
        )
        places = {each.place for layer in named for each in (layer, *layer.walk()) if each.node and each.nodes}
        if named and not places:
            raise OptionError(f"{flag} names '{name}', which holds only constants. Name a layer that computes.")
        if not places:
            close = difflib.get_close_matches(name, sorted(known), 3)
            remedy = f"Did you mean {' or '.join(map(repr, close))}?" if close else "The Layers view has their names."
            raise OptionError(f"{flag} names '{name}', which matches no layer or node of the model. {remedy}")
        found |= places
    return [graph.nodes[place].name for place in sorted(found)]


def name_of(layer: Layer) -> str:
    """Returns a name for `nodes_named` that means this layer, and survives a command line, which commas would split."""
    name = f"/{layer.full_name}" if layer.full_name == AUTO or layer.full_name.startswith("-") else layer.full_name
    return glob.escape(name).replace(",", "?") if "," in name else name


def _rejoined(names: Sequence[str], known: Container[str]) -> Iterator[str]:
    """Yields the names. Neighbours that a command line has split at the commas of a known name become one again."""
    start = 0
    while start < len(names):
        ends = range(min(len(names), start + _MOST_PARTS), start, -1)
        end = next((end for end in ends if ",".join(names[start:end]) in known), start + 1)
        yield ",".join(names[start:end])
        start = end


def _ends(layer: Layer) -> Iterator[str]:
    """Yields each end of a layer's path, with slashes and as PyTorch writes it: `layer2.0.conv1`."""
    path = layer.path
    dotted = [part for part, below in zip(path, (*path[1:], ""), strict=True) if not below.startswith(f"{part}.")]
    yield from ("/".join(path[start:]) for start in range(len(path)))
    yield from (".".join(dotted[start:]) for start in range(len(dotted)))


def _matches(name: str, pattern: str) -> bool:
    """Returns whether a name matches a shell pattern, in which `{2..5}` stands for any of those numbers."""
    if not (span := _NUMBERS.search(pattern)):
        return fnmatchcase(name, pattern)
    numbers = (number for number in re.findall(r"\d+", name) if int(span[1]) <= int(number) <= int(span[2]))
    return any(_matches(name, pattern[: span.start()] + number + pattern[span.end() :]) for number in numbers)
