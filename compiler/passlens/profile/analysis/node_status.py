"""Finds each ONNX node's status in a run: whether it has a kernel of its own, and where its work went if not."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from passlens.profile.analysis import segments
from passlens.profile.analysis.attribution import Use
from passlens.profile.analysis.layers import LayerTree

_LONGEST_SEARCH = 16  # how many nodes to follow, to find the kernel that absorbed a vanished node


class Status(Enum):
    """What the compiler did with a node."""

    ANCHOR = auto()  # a kernel's cost is attributed to it
    FUSED = auto()  # a kernel computes it along with another node
    FOLDED = auto()  # no kernel names it: it changes only an index or a weight, or repeats another node
    CONSTANT = auto()  # computed while compiling
    HOSTED = auto()  # ONNX Runtime runs it
    UNKNOWN = auto()


class NodeStatus(NamedTuple):
    status: Status
    use: Use | None = None  # the kernel that computes or absorbed the node


class NodeStatuses:
    """Looks up the statuses of a layer tree's nodes."""

    def __init__(self, tree: LayerTree) -> None:
        self._tree, nodes = tree, tree.graph.nodes
        self._first_readers = {source: at for at in reversed(range(len(nodes))) for source in nodes[at].sources}
        self._hosted = {node for segment in segments.on_host(tree.run) for node in segment.nodes} if tree.run else set()
        # If some kernels name no nodes, a node that no kernel names may still be computed by one of them.
        self._is_complete = any(use.launches for use in tree.uses) and all(use.nodes for use in tree.uses)

    def of(self, place: int) -> NodeStatus:
        """Returns the status of the node at this index in the graph."""
        if (use := self._tree.homes.get(place)) and place in use.shares:
            return NodeStatus(Status.ANCHOR, use)
        node = self._tree.graph.nodes[place]
        if node.name in self._hosted:
            return NodeStatus(Status.HOSTED)
        if node.constant:
            return NodeStatus(Status.CONSTANT)
        if use:
            return NodeStatus(Status.FUSED, use)
        return NodeStatus(Status.FOLDED, self._next_kernel(place)) if self._is_complete else NodeStatus(Status.UNKNOWN)

    def _next_kernel(self, place: int) -> Use | None:
        for _ in range(_LONGEST_SEARCH):
            if place in self._tree.homes or place not in self._first_readers:
                break
            place = self._first_readers[place]
        return self._tree.homes.get(place)
