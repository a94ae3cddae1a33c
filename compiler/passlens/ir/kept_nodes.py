"""Finds the nodes of a graph that come from the ONNX nodes that are kept in float32."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.sensitivity import upstream


def kept_nodes(nodes: Iterable[Node], labels: Collection[str]) -> set[Node]:
    """Returns those of the nodes that compute something for one of these ONNX nodes."""
    if not (wanted := set(labels)):
        return set()

    @functools.cache
    def is_kept(label: str) -> bool:
        # A segment's model has the nodes of a branch or a function inlined, named after the node that they were in.
        return not wanted.isdisjoint(itertools.accumulate(label.split("/"), "{}/{}".format))

    return {node for node in nodes if node.inputs and any(map(is_kept, node.origin or ()))}


def with_whole_attentions(graph: Graph, kept: set[Node]) -> set[Node]:
    """Adds both matmuls of each attention of which a part is kept, since its kernel multiplies in one type."""
    for softmax in (node for node in graph.nodes if kept and isinstance(node.op, ops.Softmax)):
        before = _up_to_matmuls(softmax, lambda node: node.inputs)
        after = _up_to_matmuls(softmax, graph.users.__getitem__)
        is_attention = all(any(isinstance(node.op, ops.Dot) for node in side) for side in (before, after))
        if is_attention and not kept.isdisjoint(before | after):
            kept = kept | before | after
    return kept


def _up_to_matmuls(softmax: Node, neighbours: Callable[[Node], Sequence[Node]]) -> set[Node]:
    """Returns the nodes that hold a softmax's scores on one side of it, with the matmuls at which they end."""

    def follow(node: Node) -> Sequence[Node]:
        near = () if isinstance(node.op, ops.Contraction) else neighbours(node)
        return [x for x in near if isinstance(x.op, ops.Dot) or x.type.size == softmax.type.size]

    return upstream([softmax], follow)
