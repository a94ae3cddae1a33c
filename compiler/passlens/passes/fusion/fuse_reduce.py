"""Fuses chains of reductions over the same axes, so that a softmax or a norm is one kernel."""

from __future__ import annotations

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.index import axis_variables
from passlens.ir.placement import Domain
from passlens.ir.split_sum import SplitSum
from passlens.passes.base import Context
from passlens.passes.fusion.groups import Group, grow, outline
from passlens.passes.rewrite import Rewriter, rewrite, rule


def fuse_reduce(graph: Graph, context: Context) -> Graph:
    graph = rewrite(graph, context, unsplit_leftover)
    groups: list[Group] = []
    taken: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Reduce | ops.Softmax) and node not in taken:
            shape = node.inputs[0].shape
            domain = Domain(shape, axis_variables(shape), node.op.axes)
            groups.append(_with_siblings(graph, node, domain, taken) or _alone(graph, node, domain, taken))
            taken |= groups[-1].members
            context.rewrites["reduce_kernel"] += 1
    return outline(graph, groups)


@rule(SplitSum)
def unsplit_leftover(node: Node, op: SplitSum, rewriter: Rewriter) -> Node | None:
    """A sum that was meant for a product's epilogue, which could not take it after all."""
    return None if type(node.inputs[0].op) is ops.Reduce else Node(ops.Reduce(op.reduce_op, op.axes), node.inputs)


def _alone(graph: Graph, node: Node, domain: Domain, taken: set[Node]) -> Group:
    position = domain.row if isinstance(node.op, ops.Reduce) else domain.position
    return grow(graph, ops.Anchor.REDUCE, [node], position, domain, taken)


def _with_siblings(graph: Graph, node: Node, domain: Domain, taken: set[Node]) -> Group | None:
    """A group that starts at the operand, if that then takes in other sums of it, and only split sums leave."""
    operand = node.inputs[0]
    if operand in taken or not isinstance(operand.op, ops.Elementwise) or len(graph.users[operand]) < 2:
        return None
    group = grow(graph, ops.Anchor.REDUCE, [operand], domain.position, domain, taken)
    return group if node in group.members and all(isinstance(x.op, SplitSum) for x in group.outputs) else None
