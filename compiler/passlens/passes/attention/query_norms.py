"""Finds the per-head norm of an attention's queries, which a block can compute once, before its loop over the keys."""

from __future__ import annotations

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import Position, axis_variables
from passlens.ir.ops import ReduceOp

_MOST_NODES = 64


def query_norm(graph: Graph, queries: Node) -> set[Node]:
    """Returns the sums over a head from which only these queries are computed, and all nodes between.

    The set is empty if there is no such sum, or if any of those nodes has another reader.
    """
    own = {queries}
    pending = [queries]
    while pending and len(own) < _MOST_NODES:
        node = pending.pop()
        for operand in node.inputs if _may_follow(node, queries) else ():
            if operand not in own and operand not in graph.results and own.issuperset(graph.users[operand]):
                own.add(operand)
                pending.append(operand)
    norm: set[Node] = set()
    for node in sorted(own, key=graph.positions.__getitem__):
        if _may_follow(node, queries) and (isinstance(node.op, ops.Reduce) or not norm.isdisjoint(node.inputs)):
            norm.add(node)
    position = axis_variables(queries.shape)
    return norm if graph.sole_user(queries) and _sums_are_per_query(queries, position, norm, position) else set()


def _may_follow(node: Node, queries: Node) -> bool:
    if isinstance(node.op, ops.Reduce):
        sums_a_head = node.op.axes == (node.rank - 1,) and node.inputs[0].shape[-1] == queries.shape[-1]
        return sums_a_head and node.op.reduce_op is ReduceOp.SUM and node.dtype.is_float
    return isinstance(node.op, ops.Pointwise | ops.Cast | views.View) and not node.dtype.is_storage_only


def _sums_are_per_query(node: Node, position: Position, norm: set[Node], start: Position) -> bool:
    """Returns whether each sum under this element is the same for all elements of the query that it goes into."""
    if node not in norm:
        return True
    if isinstance(node.op, ops.Reduce):
        if not set(start[-1].atoms()).isdisjoint(atom for index in position for atom in index.atoms()):
            return False
        position = (*position[:-1], start[-1])
    elif isinstance(node.op, views.View):
        position = node.op.source(position, node.inputs[0].shape)
    return all(_sums_are_per_query(operand, position, norm, start) for operand in dict.fromkeys(node.inputs))
