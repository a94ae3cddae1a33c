"""Frees a loop's steps from the result that they append to, so that its rounds can be joined.

A slice of `y = concat(y, h)` that lies within `h` becomes a slice of `h`.
"""

from __future__ import annotations

from passlens.ir import build, views
from passlens.ir.graph import Graph, Node
from passlens.ir.sensitivity import upstream
from passlens.passes.base import Context
from passlens.passes.loops.recurrences import LEAST_STEPS
from passlens.passes.rebuild import with_replacements
from passlens.passes.rewrite import rewrite
from passlens.passes.simplify.simplify_reshapes import merge_views


def with_direct_reads(graph: Graph, context: Context) -> Graph:
    """Lets each step read its rows of a result that grows by concatenation from the steps that appended them."""
    rounds: dict[Node, int] = {}
    for node in graph.nodes if views.Concat in graph.kinds else ():
        if isinstance(node.op, views.Concat):
            rounds[node] = 1 + max(rounds[x] if x.op == node.op else 0 for x in node.inputs)
    longest = (node for node, count in rounds.items() if count >= LEAST_STEPS)
    grown = upstream(longest, lambda node: [x for x in node.inputs if x.op == node.op])
    reads = {user: rows for node in grown for user in graph.users[node] if (rows := _from_its_part(user))}
    if not reads:
        return graph
    context.rewrites["appended_rows"] += len(reads)
    return rewrite(with_replacements(graph, reads), context, merge_views)


def _from_its_part(read: Node) -> Node | None:
    """Builds a slice of nested concatenations from the one part that it lies in, if there is such a part."""
    op, source = read.op, read.inputs[0]
    if not isinstance(op, views.Slice) or op.step != 1:
        return None
    start = op.start
    while source.op == views.Concat(op.axis):
        for part in source.inputs:
            if start < part.shape[op.axis]:
                break
            start -= part.shape[op.axis]
        if start + op.count > part.shape[op.axis]:
            return None
        source = part
    return None if source is read.inputs[0] else build.slice_axis(source, op.axis, start, op.count)
