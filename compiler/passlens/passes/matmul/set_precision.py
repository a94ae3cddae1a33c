"""Applies `--precision` to the operands of matmuls and convolutions, except those that handle positions or angles.

Fourier transforms, and those that `--keep-float32` names, stay in float32 too. Everything else still computes in
float32, so masks of -3.4e38, the squares inside norms and tiny epsilons keep their values. `narrow_storage` later
decides which tensors are also stored in low precision.
"""

from __future__ import annotations

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.kept_nodes import with_whole_attentions
from passlens.ir.ops import Operands
from passlens.passes.analysis.positions import float32_matmuls
from passlens.passes.base import Context
from passlens.passes.precision import OPERANDS, kept_in_float32
from passlens.passes.rebuild import Rebuilder
from passlens.passes.rewrite import Rewriter, rewrite, rule


def set_precision(graph: Graph, context: Context) -> Graph:
    operands = OPERANDS[context.options.precision]
    return rewrite(graph if operands is Operands.F32 else _rounded(graph, operands, context), context, keep_transform)


@rule(ops.Dot, "float32_transform")
def keep_transform(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    return Node(ops.Dot(Operands.F32), node.inputs, node.origin) if op.operands is Operands.ALWAYS_F32 else None


def _rounded(graph: Graph, operands: Operands, context: Context) -> Graph:
    in_float32 = float32_matmuls(graph)
    kept = with_whole_attentions(graph, kept_in_float32(graph.nodes, context.options))
    matmuls = {node: node.op for node in graph.nodes if isinstance(node.op, ops.Contraction)}
    new = Rebuilder(graph)
    for node in new.walk(matmuls):
        if (op := matmuls[node]).operands is not Operands.F32:
            continue
        if node in in_float32:
            context.rewrites["keep_positions_wide"] += 1
        elif node in kept:
            context.rewrites["keep_float32"] += 1
        else:
            context.rewrites["round_factors"] += 1
            new.replace(node, Node(replace(op, operands=operands), new.operands(node), node.origin))
    return new.graph()
