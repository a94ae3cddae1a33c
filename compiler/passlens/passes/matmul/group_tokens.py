"""Groups the tokens of a mixture of experts by expert, so that one GEMM does the work of many GEMVs.

    x[token] @ W[expert[token]]  ->  (x[tokens of a tile] @ W[expert of the tile])[place of the token]

The tokens are sorted by expert, and each expert's last tile is filled up with rows that nothing reads. So the number of
tiles has a bound that does not depend on the routing. The tokens stay in their tiles from one matmul to the next.
"""

from __future__ import annotations

import functools
import math

from passlens.ir import build, ops, views
from passlens.ir.build import add, apply, mul, reshape, sub, take
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, ReduceOp
from passlens.ir.ordering import sort
from passlens.ir.types import DType, compact
from passlens.passes.base import Context
from passlens.passes.matmul.expert_sums import sum_experts_along_k
from passlens.passes.matmul.experts import gathered_matrices
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant

_TILE_HEIGHTS = (128, 64, 16)
_GEMV_PENALTY = 32  # a GEMV loads a weight for each multiply-add, so its work counts this many times
_SEARCHED_DEPTH = 24  # the most pointwise ops and views in a row between two matmuls of an expert


def group_tokens(graph: Graph, context: Context) -> Graph:
    if views.Take not in graph.kinds:
        return graph
    groupings = functools.cache(_Grouping)  # the matmuls of one layer share a sort

    @rule(ops.Dot, "group_by_expert")
    def group_by_expert(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
        x, weights = node.inputs
        if x.shape[-2] > 1 or not (gathered := gathered_matrices(weights)):
            return None
        matrices, chosen = gathered
        experts, depth, columns = matrices.shape
        spared = (chosen.type.size - 2 * experts) * depth * columns  # there may be twice as many tiles as experts
        if spared * _GEMV_PENALTY < context.traits.work_worth_a_kernel:
            return None
        return groupings(chosen, experts).multiply(node, matrices)

    grouped = rewrite(graph, context, put_weights_second, group_by_expert, sum_experts_along_k)
    return graph if grouped is graph else rewrite(grouped, context, evaluate_constant)


@rule(ops.Dot, "weights_second")
def put_weights_second(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    """Turns W[expert] @ column into row @ W[expert].T, which is a GEMV."""
    weights, column = node.inputs
    if column.shape[-1] > 1 or weights.shape[-2] == 1 or not gathered_matrices(weights):
        return None
    row = reshape(column, (*column.shape[:-2], 1, column.shape[-2]))
    return reshape(node.with_inputs([row, build.swap_last(weights)]), node.shape)


class _Grouping:
    """The tokens of one routing, sorted into tiles by expert."""

    def __init__(self, chosen: Node, experts: int) -> None:
        self._tokens = tokens = chosen.type.size
        height = next((each for each in _TILE_HEIGHTS if each * experts <= 2 * tokens), _TILE_HEIGHTS[-1])
        self._tile_tokens, self._tile_experts, self._places = _tiles(reshape(chosen, (tokens,)), experts, height)
        self._kept: dict[Node, Node | None] = {}

    def multiply(self, matmul: Node, matrices: Node) -> Node:
        """Builds the matmul's result from one GEMM for each tile."""
        x = matmul.inputs[0]
        tiles = matmul.with_inputs([self._kept_in_tiles(x) or self._gathered(x), take(matrices, self._tile_experts, 0)])
        rows = reshape(tiles, (self._tile_tokens.type.size, matmul.shape[-1]))
        return reshape(take(rows, self._places, 0), matmul.shape)

    def _gathered(self, x: Node) -> Node:
        if (value := ops.value_of(x)) is not None and (row := compact(value)).size == row.shape[-1]:
            return build.broadcast(build.constant(row.ravel()), (*self._tile_tokens.shape, x.shape[-1]))
        return take(reshape(x, (self._tokens, x.shape[-1])), self._tile_tokens, 0)

    def _kept_in_tiles(self, x: Node, depth: int = 0) -> Node | None:
        """Builds the tiles of a row for each token, if those rows are pointwise results of a matmul on these tiles."""
        if x not in self._kept and depth < _SEARCHED_DEPTH and x.rank and x.type.size == self._tokens * x.shape[-1]:
            self._kept[x] = self._recomputed(x, depth + 1)
        return self._kept.get(x)

    def _recomputed(self, x: Node, depth: int) -> Node | None:
        match x.op:
            case views.Take(0) if views.under_views(x.inputs[1]) is self._places:
                return reshape(x.inputs[0], (*self._tile_tokens.shape, x.shape[-1]))
            case views.Reshape():
                return self._kept_in_tiles(x.inputs[0], depth)
            case views.Slice(axis, start, step, count) if axis == x.rank - 1:
                tiles = self._kept_in_tiles(x.inputs[0], depth)
                return tiles and build.slice_axis(tiles, 2, start, count, step)
            case ops.Pointwise() | ops.Cast():
                operands = {operand: self._kept_in_tiles(operand, depth) for operand in x.inputs}
                if any(operands.values()):
                    return x.with_inputs(operands[operand] or self._gathered(operand) for operand in x.inputs)
        return None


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
    # Unused rows go on through all tokens. If they all read the last, the GPU would queue for its few cache lines.
    tile_tokens = take(order, apply(Fn.REM, sub(rows, reshape(take(padding, tile_experts, 0), tile.shape)), tokens), 0)
    return tile_tokens, tile_experts, add(_argsort(order), take(padding, chosen, 0))


def _count(matrix: Node) -> Node:
    """Returns the sum of each row, as a vector of int64."""
    return reshape(build.reduce(ReduceOp.SUM, build.cast(matrix, DType.I64), [1]), matrix.shape[:1])


def _argsort(vector: Node) -> Node:
    size = math.prod(vector.shape)
    return reshape(sort(reshape(build.cast(vector, DType.I32), (1, size)), size, descending=False), (size,))
