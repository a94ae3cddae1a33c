"""Fuses chains of reductions over the same axes, so that a softmax or a norm is one kernel."""

from __future__ import annotations

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.index import axis_variables
from passlens.ir.placement import Domain
from passlens.passes.base import Context
from passlens.passes.groups import Group, grow, outline


def fuse_reduce(graph: Graph, context: Context) -> Graph:
    groups: list[Group] = []
    taken: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Reduce | ops.Softmax) and node not in taken:
            shape = node.inputs[0].shape
            domain = Domain(shape, axis_variables(shape), node.op.axes)
            position = domain.row if isinstance(node.op, ops.Reduce) else domain.position
            groups.append(grow(graph, ops.Anchor.REDUCE, node, position, domain, taken))
            taken |= groups[-1].members
            context.rewrites["reduce_kernel"] += 1
    return outline(graph, groups)
