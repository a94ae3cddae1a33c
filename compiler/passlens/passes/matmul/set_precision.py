"""Applies `--precision` to the operands of matmuls and convolutions, except those that handle positions or angles.

Those that `--keep-float32` names stay in float32 too. Everything else still computes in float32, so masks of -3.4e38,
the squares inside norms and tiny epsilons keep their values. `narrow_storage` later decides which tensors are also
stored in low precision.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from passlens.ir import ops
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Operands
from passlens.ir.sensitivity import upstream
from passlens.passes.analysis.positions import float32_matmuls
from passlens.passes.base import Context
from passlens.passes.precision import OPERANDS, kept_in_float32
from passlens.passes.rebuild import Rebuilder


def set_precision(graph: Graph, context: Context) -> Graph:
    operands = OPERANDS[context.options.precision]
    if operands is Operands.F32:
        return graph
    in_float32 = float32_matmuls(graph)
    kept = _with_whole_attentions(graph, kept_in_float32(graph.nodes, context.options))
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


def _with_whole_attentions(graph: Graph, kept: set[Node]) -> set[Node]:
    """Adds both matmuls of each attention of which a part is kept, since its kernel multiplies in one type."""
    for softmax in (node for node in graph.nodes if kept and isinstance(node.op, ops.Softmax)):
        before = _up_to_matmuls(softmax, lambda node: node.inputs)
        after = _up_to_matmuls(softmax, graph.users.__getitem__)
        is_attention = all(any(isinstance(node.op, ops.Dot) for node in side) for side in (before, after))
        if is_attention and not kept.isdisjoint(before | after):
            kept = kept | before | after
    return kept


def _up_to_matmuls(softmax: Node, neighbours: Callable[[Node], Sequence[Node]]) -> set[Node]:
    """Returns the nodes that hold a softmax's scores on one side of it, with the matmuls at which they end."""

    def follow(node: Node) -> Sequence[Node]:
        near = () if isinstance(node.op, ops.Contraction) else neighbours(node)
        return [x for x in near if isinstance(x.op, ops.Dot) or x.type.size == softmax.type.size]

    return upstream([softmax], follow)
