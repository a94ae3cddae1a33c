"""Decides whether an attention computes its own queries, such as their rotary embedding, before its loop."""

from __future__ import annotations

from passlens.ir import ops
from passlens.ir.graph import Node
from passlens.ir.relative_dot import RelativeDot
from passlens.ir.sensitivity import upstream
from passlens.passes.analysis.fused_ops import operands_of
from passlens.passes.base import Context

# An attention with at most this many queries has one tile of them, so it loads each key once.
FEW_QUERIES = 16
_LARGEST_HEAD = 128


def computes_queries(logits: Node, context: Context) -> bool:
    """Returns whether the attention with this first matmul has many queries, and the registers to compute a tile."""
    assert isinstance(logits.op, ops.Dot)
    *_, count, depth = logits.inputs[0].shape
    fits = depth <= _LARGEST_HEAD and logits.op.operands.dtype.is_half
    return context.traits.computes_queries and count > FEW_QUERIES and fits


def query_operands(kernel: Node, context: Context) -> set[Node]:
    """Returns the operands that an attention reads only for its queries, if it may compute them itself."""
    assert isinstance(kernel.op, ops.Fused)
    if kernel.op.anchor is not ops.Anchor.ATTENTION or not context.traits.has_tensor_cores:
        return set()
    body = kernel.op.body
    logits = next(node for node in body.nodes if isinstance(node.op, ops.Dot))
    if logits.shape[-2] > FEW_QUERIES and not computes_queries(logits, context):
        return set()
    matmuls = {logits, *(node for node in body.nodes if isinstance(node.op, RelativeDot) and not node.op.of_keys)}
    in_loop = upstream(body.results, lambda node: node.inputs[1:] if node in matmuls else node.inputs)
    return {operand for parameter, operand in operands_of(kernel).items() if parameter not in in_loop}
