"""Applies the chosen precision, which reaches only the factors of matrix products, and no positions.

Everything else still computes in float32, so masks of -3.4e38, squares inside norms and tiny epsilons keep their
values. `storage` later decides which tensors may also be stored narrow.
"""

from __future__ import annotations

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Operands
from passlens.passes.analysis.positions import float32_matmuls
from passlens.passes.base import Context
from passlens.passes.precision import OPERANDS


def set_precision(graph: Graph, context: Context) -> Graph:
    operands = OPERANDS[context.options.precision]
    if operands is Operands.F32:
        return graph
    wide = float32_matmuls(graph)
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = [replaced[operand] for operand in node.inputs]
        replaced[node] = node.with_inputs(inputs)
        if isinstance(node.op, ops.Contraction) and node.op.operands is Operands.F32:
            context.rewrites["keep_positions_wide" if node in wide else "round_factors"] += 1
            if node not in wide:
                replaced[node] = Node(replace(node.op, operands=operands), inputs, node.origin)
    outputs = {name: replaced[node] for name, node in graph.outputs.items()}
    return Graph(tuple(replaced.values()), graph.inputs, outputs)
