"""Makes a product for each chunk of one that the model cuts up itself, as a GEGLU or an LSTM does.

Only where the chunks meet again in pointwise work: `pair_products` then joins them in an order that suits a tile.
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
    # A rewrite gives later nodes new operands, so a chunk is recognised by its description. Names may repeat.
    wanted = {(chunk.op, chunk.type, chunk.origin) for chunk in cut}

    @rule(views.Slice)
    def chunk_of_weights(node: Node, op: views.Slice, rewriter: Rewriter) -> Node | None:
        return _columns(node.inputs[0], op) if (op, node.type, node.origin) in wanted else None

    return rewrite(graph, context, chunk_of_weights, evaluate_constant)


def _chunks(graph: Graph, product: Node) -> list[Node]:
    node = product
    while (user := graph.sole_user(node)) and _keeps_columns(user) is node:
        node = user
    chunks, width = graph.users[node], product.shape[1]
    if not 2 <= len(chunks) <= MAX_PIECES or node in graph.results:
        return []
    count = width // len(chunks)
    if {chunk.op for chunk in chunks} != {
        views.Slice(node.rank - 1, at, 1, count) for at in range(0, width, count or 1)
    }:
        return []
    return chunks if [len(group) for group in groups_that_meet(graph, chunks)] == [len(chunks)] else []


def _keeps_columns(node: Node) -> Node | None:
    """The operand of a node that only adds a bias to it, or regroups its rows."""
    if isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]:
        return node.inputs[0]
    varying = [operand for operand in node.inputs if ops.value_of(operand) is None]
    return varying[0] if ops.is_fn(node, Fn.ADD) and len(varying) == 1 else None


def _columns(node: Node, chunk: views.Slice) -> Node | None:
    """Some of a product's columns, computed from those of its weights and its bias."""

    def sliced(x: Node) -> Node:
        return build.slice_axis(x, x.rank - 1, chunk.start, chunk.count)

    if has_plain_weights(node):
        return node.with_inputs([node.inputs[0], sliced(node.inputs[1])])
    source = _keeps_columns(node)
    if source is None or (narrow := _columns(source, chunk)) is None:
        return None
    if isinstance(node.op, views.Reshape):
        return build.reshape(narrow, (*node.shape[:-1], chunk.count))
    return node.with_inputs([narrow if operand is source else sliced(operand) for operand in node.inputs])
