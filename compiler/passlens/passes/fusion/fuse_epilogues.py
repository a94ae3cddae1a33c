"""Makes a kernel of each matmul and convolution, with the pointwise ops on its result as the epilogue.

relu(x @ W + b)  ->  fused.matmul(x, W, b)
"""

from __future__ import annotations

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.index import axis_variables
from passlens.ir.placement import Domain, gated_pieces
from passlens.passes.base import Context
from passlens.passes.fusion.groups import Group, grow, outline


def fuse_epilogues(graph: Graph, context: Context) -> Graph:
    groups: list[Group] = []
    taken: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Contraction):
            gated = gated_pieces(graph, node, axis_variables(node.shape))
            roots = list(gated.pieces) if gated else [node]
            domain = Domain(roots[0].shape, axis_variables(roots[0].shape))
            groups.append(grow(graph, ops.Anchor.MATMUL, roots, domain.position, domain, taken))
            groups[-1].members.update(gated.path if gated else [node])
            taken |= groups[-1].members
            context.rewrites[f"{node.op.name}_kernel"] += 1
    return outline(graph, groups)
