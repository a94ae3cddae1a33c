"""Changes the stored type or layout of tensors between kernels. Kernels convert as they load and store."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.caches import Cache, caches_of
from passlens.ir.graph import Graph, Node
from passlens.ir.types import TensorType
from passlens.passes.rebuild import Rebuilder


def retype(graph: Graph, types: Mapping[Node, TensorType]) -> Graph:
    """Returns a fully fused graph with new types for some of its constants, caches and kernel results."""
    if all(node.type == wanted for node, wanted in types.items()):
        return graph
    new = Rebuilder(graph)
    for node in new.walk():
        op, wanted = node.op, types.get(node, node.type)
        if isinstance(op, ops.Fused):
            op = replace(op, results=tuple(types.get(get, get.type) for get in graph.users[node]))
        elif isinstance(op, ops.Get):
            op = ops.Get(op.index, wanted)
        elif isinstance(op, ops.Constant):
            op = ops.Constant(op.value, wanted)
        elif isinstance(op, Cache):
            op = replace(op, type=wanted)
        new.replace(node, Node(op, new.operands(node), node.origin))
    return new.graph()


def with_stored_caches(graph: Graph) -> Graph:
    """Gives a KV cache its stored type. This is no optional pass, since all of a decoder's graphs must agree on it."""
    types = {node: replace(node.type, dtype=cache.stored) for node, cache in caches_of(graph).items()}
    return retype(graph, types) if types else graph
