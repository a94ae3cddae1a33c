"""Pads a matmul's K dimension with zeros, so that the rows of both operands are aligned for vector loads.

x[M, 147] @ W[147, N]  ->  pad(x)[M, 152] @ pad(W)[152, N]
"""

from __future__ import annotations

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import ZERO, Index, Var
from passlens.ir.ops import VECTOR_BYTES, VECTOR_ELEMENTS, Fn
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant

_LEAST_WORK = 1 << 26  # the multiply-adds from which the padded copy is worth its launch


def align_products(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, context, pad_k, evaluate_constant) if context.traits.has_tensor_cores else graph


@rule(ops.Dot, "pad_sum")
def pad_k(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    x, w = node.inputs
    extra = -x.shape[-1] % (VECTOR_BYTES if op.operands.are_8_bit else VECTOR_ELEMENTS)
    if not extra or node.rank != 2 or ops.value_of(w) is None or node.type.size * x.shape[-1] < _LEAST_WORK:
        return None
    if op.operands.dtype.is_half and _is_transposed(x) and not any(size % VECTOR_ELEMENTS for size in node.shape):
        return None  # both operands have their vectors across K
    padded = build.apply(Fn.COPY, build.pad(x, (0, 0), (0, extra)))
    return node.with_inputs([padded, build.pad(w, (0, 0), (extra, 0))])


def _is_transposed(x: Node) -> bool:
    """Returns whether a matrix is a view in which whole vectors of rows are neighbours."""
    source, position = views.source_of(x, (Index.of(Var("row", VECTOR_ELEMENTS)), ZERO))
    return (
        source.rank > 1
        and source.shape[-1] % VECTOR_ELEMENTS == 0
        and position[-1] == Index.of(Var("row", VECTOR_ELEMENTS))
    )
