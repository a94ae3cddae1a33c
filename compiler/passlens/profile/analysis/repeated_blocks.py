"""Groups a model's repeated blocks, such as the twelve layers of an encoder, into one layer that has their sums."""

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
    """Returns the root of a second tree, in which repeated blocks are grouped.

    A node that is in no group is shared with the first tree.
    """
    return _Grouper(tree).merge([tree.root], (), None)


def costliest_layers(tree: LayerTree) -> list[Layer]:
    """Returns the innermost modules and the nodes beside modules, the costliest first.

    Repeated blocks are grouped, and the layers add up to the whole model.
    """
    found, waiting = [], grouped_blocks(tree).children[::-1]
    while waiting:
        if (layer := waiting.pop()).has_cost:
            if any(child.has_cost and not child.node for child in layer.children) or layer.path == tree.trunk.path:
                waiting += layer.children[::-1]
            else:
                found.append(layer)
    return sorted(found, key=lambda layer: (-(layer.whole_us or 0), -layer.build_s))


class _Grouper:
    def __init__(self, tree: LayerTree) -> None:
        self._tree = tree
        self._structures: dict[Layer, Hashable] = {}

    def merge(self, members: Sequence[Layer], path: ModulePath, parent: Layer | None) -> Layer:
        """Returns one layer with the summed costs of `members`, and their children merged likewise."""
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
        layer.children = [self.merge(group, (*path, name), layer) for name, group in self._groups(members).items()]
        return layer

    def _groups(self, members: Sequence[Layer]) -> dict[str, list[Layer]]:
        """Returns the members' children, by the name of the layer that each is merged into."""
        groups: dict[str, list[Layer]] = {}
        first_roles = _by_role(members[0].children) if len(members) > 1 else {}
        for member in members:
            names = self._names_of_repeats(member.children)
            if first_roles and member is not members[0]:
                roles = _by_role(member.children).items()
                names |= {
                    node: first_roles[role].name
                    for role, node in roles
                    if role in first_roles and node.name not in groups
                }
            for child in member.children:
                groups.setdefault(names.get(child, child.name), []).append(child)
        return groups

    def _names_of_repeats(self, siblings: Sequence[Layer]) -> dict[Layer, str]:
        """Finds the repeated blocks among siblings, and returns each one's group name, such as `layer.*`."""
        series: dict[str, dict[Hashable, list[tuple[str, Layer]]]] = {}
        for layer in siblings:
            if not layer.node and (found := _NUMBERED.fullmatch(layer.name)):
                stem, number = found.groups()
                # `fc1` and `fc2` are different layers even if they are of one size, but `block1` and `block2` are
                # repeats.
                is_block = stem[-1:] in ("", ".") or not all(child.node for child in layer.children)
                if is_block and self._structure(layer):
                    series.setdefault(stem, {}).setdefault(self._structure(layer), []).append((number, layer))
        names: dict[Layer, str] = {}
        for stem, kinds in series.items():
            for blocks in kinds.values():
                if len(blocks) > 1:
                    # The children of an outermost Sequential would have no name but the star.
                    has_star = len(kinds) == 1 and (stem or len(blocks[0][1].path) > 1)
                    name = stem + ("*" if has_star else _listed([number for number, _ in blocks]))
                    names |= {layer: name for _, layer in blocks}
        return names

    def _structure(self, layer: Layer) -> Hashable:
        """Returns what repeated blocks must have in common: which modules have matmuls, and of what sizes."""
        if layer not in self._structures:
            if layer.node:
                self._structures[layer] = (
                    (self._size(layer.place),) if work_of(layer.node.operator) is Work.MATMUL else ()
                )
            else:
                parts = (
                    ("" if child.node else child.name.rstrip("0123456789."), self._structure(child))
                    for child in layer.children
                )
                self._structures[layer] = tuple(part for part in parts if part[1])
        return self._structures[layer]

    def _size(self, place: int) -> Hashable:
        """Returns a key for a node's sizes.

        Another compiler's problem names are left out, as each block's may differ.
        """
        run, use = self._tree.run, self._tree.homes.get(place)
        sizes = use.problem.name if run and run.capabilities.problems_are_kernels and use and use.problem else None
        return self._tree.graph.nodes[place].weights, sizes


def _by_role(siblings: Sequence[Layer]) -> dict[Hashable, Layer]:
    """Returns the nodes by operator and order, which is how the nodes of repeated blocks are matched.

    Names will not do, because the dynamo exporter numbers nodes through the whole model.


    Nodes are counted from the end, since a first block often begins with work that the others share.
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
