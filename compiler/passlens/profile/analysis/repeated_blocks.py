"""Folds the like blocks of a model, such as the twelve layers of an encoder, into one layer that has their sums."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Hashable, Sequence

from passlens.profile.analysis.attribution import Work, work_of
from passlens.profile.analysis.layers import Layer, LayerTree
from passlens.profile.record.model_graph import ModulePath

_NUMBERED = re.compile(r"(.*?)(\d+)")


@functools.lru_cache(maxsize=8)
def grouped_blocks(tree: LayerTree) -> Layer:
    """The root of a second tree. A layer with nothing folded in or above it is the first tree's own."""
    return _Folder(tree).fold([tree.root], (), None)


def costliest_layers(tree: LayerTree) -> list[Layer]:
    """The innermost modules with like blocks folded, and the nodes beside modules. They add up to the whole."""
    found, waiting = [], grouped_blocks(tree).children[::-1]
    while waiting:
        if (layer := waiting.pop()).has_cost:
            if any(child.has_cost and not child.node for child in layer.children) or layer.path == tree.trunk.path:
                waiting += layer.children[::-1]
            else:
                found.append(layer)
    return sorted(found, key=lambda layer: (-(layer.whole_us or 0), -layer.build_s))


class _Folder:
    def __init__(self, tree: LayerTree) -> None:
        self._tree = tree
        self._builds: dict[Layer, Hashable] = {}

    def fold(self, members: Sequence[Layer], path: ModulePath, parent: Layer | None) -> Layer:
        first = members[0]
        if first.node and len(members) == 1 and path == first.path:
            return first
        layer = Layer(path, parent, first.node, first.place, repeats=tuple(members))
        for member in members:
            layer.nodes += member.nodes
            layer.build_s += member.build_s
            layer.tuning_s += member.tuning_s
            if member.time_us is not None:
                layer.time_us = (layer.time_us or 0.0) + member.time_us
            if member.host_us is not None:
                layer.host_us = (layer.host_us or 0.0) + member.host_us
            for number, share in member.shares.items():
                layer.shares[number] = layer.shares.get(number, 0.0) + share
        layer.launches = sum(len(self._tree.uses[number].launches) for number in layer.shares)
        layer.children = [self.fold(group, (*path, name), layer) for name, group in self._groups(members).items()]
        return layer

    def _groups(self, members: Sequence[Layer]) -> dict[str, list[Layer]]:
        """The members' children, by the name of the layer that each is folded into."""
        groups: dict[str, list[Layer]] = {}
        twins = _by_role(members[0].children) if len(members) > 1 else {}
        for member in members:
            names = self._names_of_repeats(member.children)
            if twins and member is not members[0]:
                roles = _by_role(member.children).items()
                names |= {node: twins[role].name for role, node in roles if role in twins and node.name not in groups}
            for child in member.children:
                groups.setdefault(names.get(child, child.name), []).append(child)
        return groups

    def _names_of_repeats(self, siblings: Sequence[Layer]) -> dict[Layer, str]:
        series: dict[str, dict[Hashable, list[tuple[str, Layer]]]] = {}
        for layer in siblings:
            if not layer.node and (found := _NUMBERED.fullmatch(layer.name)):
                stem, number = found.groups()
                # `fc1` and `fc2` are different things of like size; `block1` and `block2` are not.
                is_block = stem[-1:] in ("", ".") or not all(child.node for child in layer.children)
                if is_block and self._build(layer):
                    series.setdefault(stem, {}).setdefault(self._build(layer), []).append((number, layer))
        names: dict[Layer, str] = {}
        for stem, kinds in series.items():
            for blocks in kinds.values():
                if len(blocks) > 1:
                    name = f"{stem}*" if len(kinds) == 1 else f"{stem}{_listed([number for number, _ in blocks])}"
                    names |= {layer: name for _, layer in blocks}
        return names

    def _build(self, layer: Layer) -> Hashable:
        """What like blocks agree in: the modules that have products, and the sizes of those."""
        if layer not in self._builds:
            if layer.node:
                self._builds[layer] = (self._size(layer.place),) if work_of(layer.node.operator) is Work.MATMUL else ()
            else:
                parts = (
                    ("" if child.node else child.name.rstrip("0123456789."), self._build(child))
                    for child in layer.children
                )
                self._builds[layer] = tuple(part for part in parts if part[1])
        return self._builds[layer]

    def _size(self, place: int) -> Hashable:
        """The name of one of Passlens's problems has its sizes. Another compiler's may differ in every block."""
        run, use = self._tree.run, self._tree.homes.get(place)
        sizes = use.problem.name if run and run.capabilities.problems_are_kernels and use and use.problem else None
        return self._tree.graph.nodes[place].weights, sizes


def _by_role(siblings: Sequence[Layer]) -> dict[Hashable, Layer]:
    """The dynamo exporter numbers nodes through the whole model, so those of like blocks go by operator and order.

    They are counted from the end, since a first block often begins with work that the others share.
    """
    roles: dict[Hashable, Layer] = {}
    seen = Counter[tuple[str, bool]]()
    for layer in reversed(siblings):
        if layer.node:
            kind = layer.node.operator, layer.node.constant
            seen[kind] += 1
            roles[kind, seen[kind]] = layer
    return roles


def _listed(numbers: Sequence[str]) -> str:
    if len(numbers) > 2 and [int(number) - at for at, number in enumerate(numbers)] == [int(numbers[0])] * len(numbers):
        return f"{{{numbers[0]}..{numbers[-1]}}}"
    return f"{{{','.join(numbers)}}}"
