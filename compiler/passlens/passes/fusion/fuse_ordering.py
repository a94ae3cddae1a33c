"""Makes a kernel of each sort and each scatter. `fuse_pointwise` later adds the pointwise ops before it."""

from __future__ import annotations

from passlens.ir import views
from passlens.ir.graph import Graph
from passlens.ir.ops import Anchor
from passlens.ir.ordering import Scatter, Sort
from passlens.passes.base import Context
from passlens.passes.fusion.groups import Group, outline


def fuse_ordering(graph: Graph, context: Context) -> Graph:
    groups = []
    for node in graph.nodes:
        if isinstance(node.op, Sort | Scatter):
            anchor, user = Anchor.SORT if isinstance(node.op, Sort) else Anchor.SCATTER, graph.sole_user(node)
            # The result is row-major, so the kernel can absorb a reshape that might otherwise cost a copy.
            last = user if user and isinstance(user.op, views.Reshape) else node
            groups.append(Group(anchor, {node, last}, [last], last))
            context.rewrites[f"{anchor}_kernel"] += 1
    return outline(graph, groups)
