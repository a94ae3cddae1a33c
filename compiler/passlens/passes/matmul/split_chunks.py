"""Makes a gated GEMM of a matmul or convolution whose result the model cuts into chunks, as a GLU or an LSTM does.

    chunk(x @ W, 2)  ->  x @ W[:, :n], x @ W[:, n:]

This applies only where the chunks meet again in pointwise ops. A matmul with plain weights is split as above, and
`pair_products` interleaves the parts. Other weights, such as filters or those of experts, are interleaved here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn
from passlens.ir.placement import column_axis
from passlens.ir.quantisation import is_quantised_weight
from passlens.passes.base import Context
from passlens.passes.matmul.experts import gathered_matrices
from passlens.passes.matmul.gated_gemm import add_pieces, interleaved_chunks, run_length
from passlens.passes.matmul.siblings import MAX_PIECES, groups_that_meet, has_plain_weights
from passlens.passes.rebuild import Rebuilder
from passlens.passes.rewrite import rewrite
from passlens.passes.simplify.fold_constants import evaluate_constant


class _Chunks(Struct, frozen=True):
    """The slices that cut the columns of `path[0]` into equal parts, after the biases and reshapes of the rest."""

    path: list[Node]
    slices: list[Node]  # in the order of their starts
    alternate: bool  # whether they take the columns in turn


def split_chunks(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    found = (_chunks(graph, node) for node in graph.nodes if _may_be_gated(node))
    cuts = {min(chunks.slices, key=graph.positions.__getitem__): chunks for chunks in found if chunks}
    if not cuts:
        return graph
    new = Rebuilder(graph)
    sliced, interleaved = functools.cache(_sliced), functools.cache(interleaved_chunks)  # a loop's steps share weights
    for first in new.walk(cuts):
        chunks = cuts[first]
        product = new.replaced[chunks.path[0]]
        x, weights = product.inputs
        if has_plain_weights(product):
            parts = [product.with_inputs([x, sliced(weights, 1, chunk.op)]) for chunk in chunks.slices]
        else:
            parts = _gated(new, product, chunks, interleaved)
        for chunk, part in zip(chunks.slices, parts, strict=True):
            context.rewrites["chunk_of_weights"] += 1
            new.replace(chunk, _along_path(part, chunks, chunk, new), chunk.origin or ())
    return rewrite(new.graph().without_dead_nodes(), context, evaluate_constant)


def _may_be_gated(node: Node) -> bool:
    """Returns whether the node multiplies by weights, which cost nothing to read in another order."""
    if not isinstance(node.op, ops.Contraction):
        return False
    weights = node.inputs[1]
    if isinstance(node.op, ops.Conv):
        return node.op.groups == 1 and ops.value_of(weights) is not None
    if node.rank == 2:
        return has_plain_weights(node) or is_quantised_weight(weights)
    return gathered_matrices(weights) is not None


def _chunks(graph: Graph, product: Node) -> _Chunks | None:
    """Describes the slices that cut a result's columns into equal chunks, if all of them meet in pointwise ops."""
    path, is_conv = [product], isinstance(product.op, ops.Conv)
    while (user := graph.sole_user(path[-1])) and (_adds_bias(user, path[-1]) or (not is_conv and _keeps_last(user))):
        path.append(user)
    slices, width = graph.users[path[-1]], product.shape[column_axis(product)]
    count, axis = len(slices), 1 if is_conv else path[-1].rank - 1
    if not 2 <= count <= MAX_PIECES or width % count or path[-1] in graph.results:
        return None
    if count == 3 and not has_plain_weights(product):
        return None  # tile widths are powers of two
    by_op, size = {chunk.op: chunk for chunk in slices}, width // count
    # TMA could not load an expert's weights through a view that interleaves them.
    loads_tiles = product.rank > 2 and not is_conv and product.shape[-2] > ops.GEMV_ROWS
    for apart, step in [(1, count)] if loads_tiles else [(size, 1), (1, count)]:
        wanted = [views.Slice(axis, number * apart, step, size) for number in range(count)]
        if by_op.keys() == set(wanted) and [len(group) for group in groups_that_meet(graph, slices)] == [count]:
            return _Chunks(path, [by_op[op] for op in wanted], step > 1)
    return None


def _keeps_last(node: Node) -> bool:
    return isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]


def _adds_bias(node: Node, to: Node) -> bool:
    """Returns whether the node adds a constant, which may be gathered for each expert, to this operand."""
    others = [operand for operand in node.inputs if operand is not to]
    return ops.is_fn(node, Fn.ADD) and len(others) == 1 and ops.value_of(views.under_gathers(others[0])) is not None


def _sliced(x: Node, axis: int, chunk: views.Slice) -> Node:
    """Builds a chunk of weights or of a bias. A gathered bias is gathered from a chunk of its table."""
    if axis == x.rank - 1 and _keeps_last(x):
        return build.reshape(_sliced(x.inputs[0], x.inputs[0].rank - 1, chunk), (*x.shape[:-1], chunk.count))
    if isinstance(x.op, views.Take) and x.op.axis != axis:
        return x.with_inputs(_sliced(operand, axis, chunk) for operand in x.inputs)
    return build.slice_axis(x, axis, chunk.start, chunk.count, chunk.step)


def _gated(new: Rebuilder, product: Node, chunks: _Chunks, interleaved: Callable[..., Node]) -> list[Node]:
    """Builds one gated GEMM, and returns the pieces of it that are the chunks."""
    (x, weights), count = product.inputs, len(chunks.slices)
    if chunks.alternate:
        return add_pieces(new, product, count, 1)
    is_conv, width = isinstance(product.op, ops.Conv), product.shape[column_axis(product)]
    run = run_length(product.type.size // width if is_conv else product.shape[-2], width // count)
    weights = interleaved(weights, 0 if is_conv else weights.rank - 1, count, run)
    return add_pieces(new, product.with_inputs([x, weights]), count, run)


def _along_path(part: Node, chunks: _Chunks, chunk: Node, new: Rebuilder) -> Node:
    """Repeats for one chunk the biases and reshapes that came before the cut."""
    assert isinstance(chunk.op, views.Slice)
    cut, is_conv = chunk.op, isinstance(chunks.path[0].op, ops.Conv)
    for source, node in zip(chunks.path, chunks.path[1:], strict=False):
        if isinstance(node.op, views.Reshape):
            part = build.reshape(part, (*node.shape[:-1], cut.count))
        else:
            axis = 1 if is_conv else node.rank - 1
            part = node.with_inputs(part if x is source else _sliced(new.replaced[x], axis, cut) for x in node.inputs)
    return part
