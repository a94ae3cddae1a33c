"""Applies the chosen precision, which reaches only the factors of matrix products.

Everything else still computes in float32, so masks of -3.4e38, squares inside norms and tiny epsilons keep their
values. `storage` later decides which tensors may also be stored narrow.
"""

from __future__ import annotations

import dataclasses

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Operands
from passlens.options import Precision
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule

OPERANDS = {
    Precision.NATIVE: Operands.F32,
    Precision.TF32: Operands.TF32,
    Precision.FP16: Operands.F16,
    Precision.BF16: Operands.BF16,
}


def set_precision(graph: Graph, context: Context) -> Graph:
    return graph if context.options.precision is Precision.NATIVE else rewrite(graph, context, round_factors)


@rule(ops.Contraction)
def round_factors(node: Node, rewriter: Rewriter) -> Node | None:
    assert isinstance(node.op, ops.Contraction)
    if node.op.operands is not Operands.F32:
        return None
    return Node(dataclasses.replace(node.op, operands=OPERANDS[rewriter.context.options.precision]), node.inputs)
