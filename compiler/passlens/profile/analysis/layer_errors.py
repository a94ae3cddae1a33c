"""Attributes a run's errors to its layers. A kernel's error goes to the same nodes as its time."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passlens.profile.analysis.layers import Layer, LayerTree
from passlens.profile.record.precision import TensorError


@dataclass(frozen=True)
class LayerError:
    """The errors of a layer's kernels. An error that is not finite is infinity."""

    tensors: Sequence[TensorError]  # in launch order

    @property
    def added(self) -> float | None:
        """The most that one of its kernels adds, or None if all of them read a tensor that has overflowed."""
        own = (math.inf if x.added is None else x.added for x in self.tensors if not x.after_overflow)
        return max(own, default=None)

    @property
    def built_up(self) -> float:
        """The error of its last result."""
        return math.inf if (error := self.tensors[-1].built_up) is None else error

    @property
    def fullest(self) -> TensorError:
        """The tensor that comes closest to the end of its type's range."""
        return max(self.tensors, key=lambda tensor: tensor.largest / tensor.range)

    @property
    def share_of_range(self) -> float:
        return self.fullest.largest / self.fullest.range


class ErrorTree:
    """The errors of the layers in a tree. It is empty if the run did not measure them."""

    def __init__(self, tree: LayerTree, tensors: Sequence[TensorError]) -> None:
        self.tree, self._tensors = tree, tensors
        self._leaves = {leaf.node.name: leaf for leaf in tree.leaves if leaf.node}
        self._numbers: dict[Layer, list[int]] = collections.defaultdict(list)
        self._counted_in: dict[Layer, Layer] = {}
        for number, tensor in enumerate(tensors):
            owners = self._named(tensor.anchors) or self._named([tensor.node])
            owners = [owner for owner in owners if owner.shares] or owners
            for layer in {tree.root, *(layer for owner in owners for layer in owner.lineage())}:
                self._numbers[layer].append(number)
            for carried in self._named(tensor.carried) if owners else ():
                self._counted_in.setdefault(carried, owners[0])

    def __bool__(self) -> bool:
        return bool(self._tensors)

    def of(self, layer: Layer) -> LayerError | None:
        """Returns a layer's errors, over all its repeated blocks, or None if no kernel's are attributed to it."""
        numbers = {number for member in layer.repeats or (layer,) for number in self._numbers.get(member, ())}
        return LayerError([self._tensors[number] for number in sorted(numbers)]) if numbers else None

    def counted_in(self, layer: Layer) -> Layer | None:
        """Returns the later node whose error includes this node's, if this one's result could not be compared."""
        return self._counted_in.get(layer.repeats[0] if layer.repeats else layer)

    def included_in(self, layer: Layer) -> list[Layer]:
        """Returns the earlier nodes outside a layer whose error is counted as that layer's."""
        return [x for x, later in self._counted_in.items() if layer in later.lineage() and layer not in x.lineage()]

    @functools.cached_property
    def worst_first(self) -> list[tuple[Layer, LayerError]]:
        """The innermost modules, and the nodes beside modules, from the one that adds most error down."""
        found = [(layer, error) for layer in self._innermost(self.tree.root) if (error := self.of(layer))]
        return sorted(found, key=lambda pair: 1 if pair[1].added is None else -pair[1].added)

    def _innermost(self, parent: Layer) -> Iterator[Layer]:
        for layer in (layer for layer in parent.children if layer in self._numbers):
            if layer is self.tree.trunk or any(child in self._numbers for child in layer.children if not child.node):
                yield from self._innermost(layer)
            else:
                yield layer

    def _named(self, names: Sequence[str]) -> list[Layer]:
        return [self._leaves[name] for name in names if name in self._leaves]


def error_tree(tree: LayerTree) -> ErrorTree:
    """Returns the errors of a tree's run. They arrive after its times, so the cache also goes by their count."""
    return _cached(tree, len(tree.run.layer_errors.tensors) if tree.run and tree.run.layer_errors else 0)


@functools.lru_cache(maxsize=8)
def _cached(tree: LayerTree, count: int) -> ErrorTree:
    return ErrorTree(tree, tree.run.layer_errors.tensors if tree.run and tree.run.layer_errors else [])


def kept_layers_of(tree: LayerTree) -> frozenset[Layer]:
    """Returns the layers that the run keeps wholly in float32."""
    kept = tree.run.kept_float32 if tree.run else None
    return _with_parts(tree) if kept and kept.nodes else frozenset()


@functools.lru_cache(maxsize=8)
def _with_parts(tree: LayerTree) -> frozenset[Layer]:
    assert tree.run and tree.run.kept_float32
    outermost = layers_of_nodes(tree, tree.run.kept_float32.nodes)
    return frozenset(each for layer in outermost for each in (layer, *layer.walk()) if each.nodes)


def layers_of_nodes(tree: LayerTree, names: Sequence[str]) -> list[Layer]:
    """Returns the fewest layers that hold exactly these nodes."""
    wanted = set(names)
    counts = collections.Counter(
        layer
        for leaf in tree.leaves
        if leaf.node and leaf.nodes and leaf.node.name in wanted
        for layer in leaf.lineage()
    )

    def below(parent: Layer) -> Iterator[Layer]:
        for layer in (layer for layer in parent.children if layer in counts):
            yield from [layer] if counts[layer] == layer.nodes else below(layer)

    return list(below(tree.root))
