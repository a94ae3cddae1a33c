"""Groups the tokens of a mixture of experts by expert, so that one GEMM does the work of many GEMVs.

    x[token] @ W[expert[token]]  ->  (x[tokens of a tile] @ W[expert of the tile])[place of the token]

The tokens are sorted by expert, and each expert's last tile is filled up with rows that nothing reads. So the number of
tiles has a bound that does not depend on the routing.
"""

from __future__ import annotations

import math

from passlens.ir import build, ops, views
from passlens.ir.build import add, apply, mul, reshape, sub, take
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.ordering import sort
from passlens.ir.types import DType, Shape
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant

_TILE_HEIGHTS = (128, 64, 16)
_GEMV_PENALTY = 32  # a GEMV loads a weight for each multiply-add, so its work counts this many times


def group_tokens(graph: Graph, context: Context) -> Graph:
    if views.Take not in graph.kinds:
        return graph
    grouped = rewrite(graph, context, put_weights_second, group_by_expert)
    return graph if grouped is graph else rewrite(grouped, context, evaluate_constant)


@rule(ops.Dot, "weights_second")
def put_weights_second(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Turns W[expert] @ column into row @ W[expert].T, which is a GEMV."""
    weights, column = node.inputs
    if column.shape[-1] > 1 or weights.shape[-2] == 1 or not _gathered_matrices(weights):
        return None
    row = reshape(column, (*column.shape[:-2], 1, column.shape[-2]))
    return reshape(node.with_inputs([row, build.swap_last(weights)]), node.shape)


@rule(ops.Dot, "group_by_expert")
def group_by_expert(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    x, weights = node.inputs
    if x.shape[-2] > 1 or not (gathered := _gathered_matrices(weights)):
        return None
    matrices, chosen = gathered
    tokens, (experts, depth, columns) = chosen.type.size, matrices.shape
    spared = (tokens - 2 * experts) * depth * columns  # there may be twice as many tiles as experts
    if spared * _GEMV_PENALTY < rewriter.context.traits.work_worth_a_kernel:
        return None
    height = next((each for each in _TILE_HEIGHTS if each * experts <= 2 * tokens), _TILE_HEIGHTS[-1])
    tile_tokens, tile_experts, places = _tiles(chosen, experts, height)
    tiles = node.with_inputs([take(reshape(x, (tokens, depth)), tile_tokens, 0), take(matrices, tile_experts, 0)])
    return reshape(take(reshape(tiles, (tile_tokens.type.size, columns)), places, 0), node.shape)


def _gathered_matrices(node: Node) -> tuple[Node, Node] | None:
    """Returns the matrices [experts, rows, columns] and the vector of indices that pick the node's batch from them."""
    if node.rank < 3:
        return None
    source, lead = node, node.rank - 2
    while isinstance(source.op, views.Reshape):
        (source,) = source.inputs
    if isinstance(source.op, views.Take):
        return _whole_matrices(source, source.op.axis, node.shape[lead:])
    if not isinstance(node.op, views.View) or not (inner := _gathered_matrices(node.inputs[0])):
        return None
    matrices, chosen = inner
    match node.op:
        case views.Reshape() if node.shape[lead:] == matrices.shape[1:]:
            return inner
        case views.Transpose(axes) if axes == (*range(lead), lead + 1, lead):
            return build.swap_last(matrices), chosen
        case views.Slice(axis, start, step, count) if axis >= lead:
            return build.slice_axis(matrices, axis - lead + 1, start, count, step), chosen
    return None


def _whole_matrices(gather: Node, axis: int, shape: Shape) -> tuple[Node, Node] | None:
    """Returns a gather's data as matrices of this shape and its indices as a vector, if each index picks one matrix."""
    (data, indices), count = gather.inputs, gather.shape[axis]
    if not isinstance(indices.op, views.Broadcast) or math.prod(data.shape[:axis]) != 1:
        return None
    (line,) = indices.inputs
    if not line.shape[axis] == line.type.size == count or math.prod(data.shape[axis + 1 :]) != math.prod(shape):
        return None
    return reshape(data, (data.shape[axis], *shape)), reshape(line, (count,))


def _tiles(chosen: Node, experts: int, height: int) -> tuple[Node, Node, Node]:
    """Returns the tokens [tiles, height] and the expert [tiles] of each tile, and each token's row among all tiles."""
    tokens = chosen.type.size
    tiles = (tokens + min(experts, tokens) * (height - 1)) // height
    chosen = build.cast(chosen, DType.I64)
    chosen = build.clip(build.where(apply(Fn.LT, chosen, 0), add(chosen, experts), chosen), 0, experts - 1)  # as Take
    expert, tile = build.iota((experts, 1), 0), build.iota((tiles, 1), 0)

    first_token, end_token = (_count(apply(test, chosen, expert)) for test in (Fn.LT, Fn.LE))
    own_tiles = build.div(add(sub(end_token, first_token), height - 1), height)
    first_tile = _count(build.where(apply(Fn.LT, build.iota((1, experts), 1), expert), own_tiles, 0))
    padding = sub(mul(first_tile, height), first_token)  # the unused rows before each expert's first
    tile_experts = sub(_count(apply(Fn.LE, first_tile, tile)), 1)

    order = _argsort(chosen)
    rows = add(mul(tile, height), build.iota((1, height), 1))
    tile_tokens = take(order, sub(rows, reshape(take(padding, tile_experts, 0), tile.shape)), 0)
    return tile_tokens, tile_experts, add(_argsort(order), take(padding, chosen, 0))


def _count(matrix: Node) -> Node:
    """Returns the sum of each row, as a vector of int64."""
    return reshape(build.reduce(ReduceOp.SUM, build.cast(matrix, DType.I64), [1]), matrix.shape[:1])


def _argsort(vector: Node) -> Node:
    size = math.prod(vector.shape)
    return reshape(sort(reshape(build.cast(vector, DType.I32), (1, size)), size, descending=False), (size,))
