"""A rule that lets the last GEMV of a mixture of experts also add up a token's experts, which saves a launch.

sum(share[i] * (x[i] @ W[expert[i]]))  ->  concat(share[i] * x[i]) @ concat(W[expert[i]])
"""

from __future__ import annotations

import math

from passlens.ir import build, ops, views
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.passes.fusion.fuse_gathers import GATHERED_RUN
from passlens.passes.matmul.experts import gathered_matrices
from passlens.passes.rewrite import Rewriter, either_order, rule


@rule(ops.Reduce, "sum_experts_along_k")
def sum_experts_along_k(node: Node, op: ops.Reduce, rewriter: Rewriter) -> Node | None:
    terms = _under_conversions(node.inputs[0])
    if op.reduce_op is not ReduceOp.SUM or len(op.axes) != 1 or not ops.is_fn(terms, Fn.MUL):
        return None
    count, *inner = node.inputs[0].shape[op.axes[0] :]
    for results, shares in either_order(terms):
        matmul = _under_conversions(results)
        is_gemv = isinstance(matmul.op, ops.Dot) and matmul.shape[-2:] == (1, math.prod(inner))
        if is_gemv and rewriter.context.traits.has_tensor_cores and rewriter.used_once(matmul):
            (x, weights), columns = matmul.inputs, matmul.shape[-1]
            if gathered_matrices(weights) and x.shape[-1] % GATHERED_RUN == 0 and _are_shares(shares, columns):
                of_rows = build.reshape(build.slice_axis(shares, shares.rank - 1, 0, 1), (*x.shape[:-1], 1))
                tokens, depth = node.type.size // columns, count * x.shape[-1]
                rows = build.reshape(build.mul(x, build.cast(of_rows, x.dtype)), (tokens, 1, depth))
                total = matmul.with_inputs([rows, build.reshape(weights, (tokens, depth, columns))])
                return build.reshape(build.cast(total, node.dtype), node.shape)
    return None


def _under_conversions(node: Node) -> Node:
    """Returns the node before any reshapes and casts between floats."""
    while isinstance(node.op, views.Reshape | ops.Cast) and node.dtype.is_float and node.inputs[0].dtype.is_float:
        (node,) = node.inputs
    return node


def _are_shares(node: Node, columns: int) -> bool:
    """Returns whether the node repeats along each row a share of 1, so that scaling a row by it keeps its range."""
    if not isinstance(node.op, views.Broadcast) or (node.inputs[0].shape[-1], node.shape[-1]) != (1, columns):
        return False
    source = _source(node)
    if ops.is_fn(source, Fn.DIV):  # the chosen shares of a softmax are often normalised again
        total = _source(source.inputs[1])
        is_sum = isinstance(total.op, ops.Reduce) and total.op.reduce_op is ReduceOp.SUM
        source = _source(source.inputs[0]) if is_sum and total.inputs[0] is source.inputs[0] else source
    return isinstance(source.op, ops.Softmax)


def _source(node: Node) -> Node:
    while (inner := _under_conversions(views.under_gathers(node))) is not node:
        node = inner
    return node
