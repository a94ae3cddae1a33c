"""Fuses reductions over the same axes and the pointwise ops between them, so a softmax or a norm is one kernel."""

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
    graph = rewrite(graph, context, undo_unfused_split_sum)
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


@rule(SplitSum, "unsplit_leftover")
def undo_unfused_split_sum(node: Node, op: SplitSum, rewriter: Rewriter) -> Node | None:
    """Turns a split sum back into a plain sum, if the matmul epilogue that it was meant for did not take it."""
    return None if type(node.inputs[0].op) is ops.Reduce else Node(ops.Reduce(op.reduce_op, op.axes), node.inputs)


def _alone(graph: Graph, node: Node, domain: Domain, taken: set[Node]) -> Group:
    """Returns the group that starts at the reduction itself."""
    position = domain.row if isinstance(node.op, ops.Reduce) else domain.position
    return grow(graph, ops.Anchor.REDUCE, [node], position, domain, taken)


def _with_siblings(graph: Graph, node: Node, domain: Domain, taken: set[Node]) -> Group | None:
    """Returns a group that starts at the reduction's operand, so that it also takes the operand's other sums.

    It returns None unless all that group's outputs are split sums.
    """
    operand = node.inputs[0]
    if operand in taken or not isinstance(operand.op, ops.Elementwise) or len(graph.users[operand]) < 2:
        return None
    group = grow(graph, ops.Anchor.REDUCE, [operand], domain.position, domain, taken)
    return group if node in group.members and all(isinstance(x.op, SplitSum) for x in group.outputs) else None
