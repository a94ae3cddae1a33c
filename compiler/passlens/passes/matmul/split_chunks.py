"""Splits a matmul whose result the model cuts into chunks, as a GEGLU or an LSTM does, into one matmul per chunk.

    chunk(x @ W, 2)  ->  x @ W[:, :n], x @ W[:, n:]

This applies only where the chunks meet again in pointwise ops. `pair_products` then makes a gated GEMM of them.
"""

from __future__ import annotations

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.passes.base import Context
from passlens.passes.matmul.siblings import MAX_PIECES, groups_that_meet, has_plain_weights
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant


def split_chunks(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    cut = {chunk for node in graph.nodes if has_plain_weights(node) for chunk in _chunks(graph, node)}
    if not cut:
        return graph
    # A rewrite gives later nodes new operands, so a chunk is recognised by op, type and origin. Names may repeat.
    wanted = {(chunk.op, chunk.type, chunk.origin) for chunk in cut}

    @rule(views.Slice, "chunk_of_weights")
    def split_matmul_by_chunk(node: Node, op: views.Slice, rewriter: Rewriter) -> Node | None:
        return _columns(node.inputs[0], op) if (op, node.type, node.origin) in wanted else None

    return rewrite(graph, context, split_matmul_by_chunk, evaluate_constant)


def _chunks(graph: Graph, matmul: Node) -> list[Node]:
    """Returns the slices that cut the matmul's columns into equal chunks, if all of them meet in pointwise ops."""
    node = matmul
    while (user := graph.sole_user(node)) and _keeps_columns(user) is node:
        node = user
    chunks, width = graph.users[node], matmul.shape[1]
    if not 2 <= len(chunks) <= MAX_PIECES or node in graph.results:
        return []
    count = width // len(chunks)
    if {chunk.op for chunk in chunks} != {
        views.Slice(node.rank - 1, at, 1, count) for at in range(0, width, count or 1)
    }:
        return []
    return chunks if [len(group) for group in groups_that_meet(graph, chunks)] == [len(chunks)] else []


def _keeps_columns(node: Node) -> Node | None:
    """Returns the node's operand, if the node only adds a bias to it or reshapes its rows."""
    if isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]:
        return node.inputs[0]
    varying = [operand for operand in node.inputs if ops.value_of(operand) is None]
    return varying[0] if ops.is_fn(node, Fn.ADD) and len(varying) == 1 else None


def _columns(node: Node, chunk: views.Slice) -> Node | None:
    """Builds one chunk of a matmul's columns from slices of its weights and its bias."""

    def sliced(x: Node) -> Node:
        return build.slice_axis(x, x.rank - 1, chunk.start, chunk.count)

    if has_plain_weights(node):
        return node.with_inputs([node.inputs[0], sliced(node.inputs[1])])
    source = _keeps_columns(node)
    if source is None or (part := _columns(source, chunk)) is None:
        return None
    if isinstance(node.op, views.Reshape):
        return build.reshape(part, (*node.shape[:-1], chunk.count))
    return node.with_inputs([part if operand is source else sliced(operand) for operand in node.inputs])
