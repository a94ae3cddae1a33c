"""Folds a norm into the matmuls before and after it, for `fold_norms` and `fold_norms_of_few_rows`.

A norm scales each row by one number, so the scaling can also be done after the second matmul. The first matmul's
epilogue sums each row and its squares, and stores x times the norm's weights. The second matmul reads that.

The variance is then a difference of float32 sums. With fp16 or bf16 operands this loses no accuracy, since x itself has
fewer digits.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node, joined_origin
from passlens.ir.ops import Fn
from passlens.ir.split_sum import split_sum
from passlens.ir.types import Array, DType
from passlens.passes.analysis.magnitudes import large_values
from passlens.passes.analysis.norms import Norm, norm_around, row_vector
from passlens.passes.base import Context
from passlens.passes.matmul.siblings import (
    has_weights,
)
from passlens.passes.precision import OPERANDS, kept_in_float32
from passlens.passes.rebuild import Rebuilder
from passlens.passes.simplify.fold_constants import dequantised_value

# A norm's largest weight may be this many times its 10th percentile. All channels are stored at a scale at which the
# largest cannot overflow, so each factor of two takes one bit of float16's range from the others.
_MAX_WEIGHT_SPREAD = 64


def fold_into_matmuls(graph: Graph, context: Context, is_wanted: Callable[[Norm], bool]) -> Graph:
    """Returns the graph with each wanted norm folded, where that is possible and safe."""
    dtype = OPERANDS[context.options.precision].dtype
    if context.options.deterministic or not (dtype.is_half and context.traits.has_tensor_cores):
        return graph
    norms = [norm for node in graph.nodes if (norm := norm_around(graph, node)) and is_wanted(norm)]
    if dtype is DType.F16:
        norms = list(filter(_has_even_weights, norms))
    kept = kept_in_float32(graph.nodes, context.options)
    large = large_values(graph, kept) if norms else set()
    folds = [
        _Fold(norm, *readers)
        for norm in norms
        if norm.x not in large and norm.result not in kept and _ends_an_epilogue(graph, norm.x)
        if (readers := _readers(graph, norm.result))
    ]
    return _Folding(graph, context).run(folds) if folds else graph


def _has_even_weights(norm: Norm) -> bool:
    """Returns whether the norm's weights are close enough in size to share one scale in float16."""
    if norm.weights is None or not norm.weights.any():
        return True
    sizes = np.sort(np.abs(norm.weights[norm.weights != 0]))
    return bool(sizes[-1] <= _MAX_WEIGHT_SPREAD * sizes[len(sizes) // 10])


class _Fold(Struct, frozen=True):
    """A norm to be folded, with the readers of its result."""

    norm: Norm
    matmuls: list[Node]  # the matmuls that read it
    others: list[Node]  # the pointwise nodes that read it, such as a residual add


def _ends_an_epilogue(graph: Graph, node: Node) -> bool:
    """Returns whether the node will be computed in a matmul's epilogue."""
    while isinstance(node.op, ops.Elementwise | views.Rearrangement):
        latest = max(node.inputs, key=lambda x: -1 if isinstance(x.op, ops.Constant) else graph.positions[x])
        if graph.sole_user(latest) is not node:
            return False
        node = latest
    return isinstance(node.op, ops.Dot)


def _readers(graph: Graph, result: Node) -> tuple[list[Node], list[Node]] | None:
    """Returns the matmuls and the pointwise nodes that read a norm's result.

    It returns None if no matmul reads the result, or if any other kind of node does.
    """
    matmuls, others, pending = [], [], [result]
    for node in pending:
        if node in graph.results:
            return None
        for user in graph.users[node]:
            if _moves_whole_rows(user):
                pending.append(user)
            elif _has_half_weights(user):
                matmuls.append(user)
            elif node is result and isinstance(user.op, ops.Elementwise):
                others.append(user)
            else:
                return None
    return (matmuls, others) if matmuls else None


def _moves_whole_rows(node: Node) -> bool:
    if isinstance(node.op, views.Transpose):
        return node.op.axes[-1] == node.rank - 1
    if isinstance(node.op, views.Roll):
        return node.op.axis < node.rank - 1
    return isinstance(node.op, views.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]


def _has_half_weights(node: Node) -> bool:
    if not isinstance(node.op, ops.Dot) or node.rank != 2 or not node.op.operands.dtype.is_half:
        return False
    return has_weights(node)


class _RowSums:
    """The tensors that the first matmul's epilogue stores for a norm: row sums, and x times the weights."""

    def __init__(self, norm: Norm, x: Node, shared_headroom: float | None) -> None:
        self.norm, self.x, self._shares_headroom = norm, x, shared_headroom is not None
        self._headroom = 1.0 if norm.weights is None else shared_headroom or _headroom(norm.weights)
        self.total = split_sum(x, [x.rank - 1]) if norm.is_centred else None
        self.squares = split_sum(build.mul(x, x), [x.rank - 1])
        weights = np.ones(norm.width, np.float32) if norm.weights is None else norm.weights
        self.weights = weights / self._headroom
        self.weighted = x if norm.weights is None else build.mul(x, build.constant(self.weights))

    def stored(self) -> list[Node]:
        return [node for node in (self.total, self.squares, self.weighted) if node]

    def mean_and_scale(self, moves: list[Node], shape: tuple[int, ...]) -> tuple[Node | None, Node]:
        """Builds each row's mean and scale, rearranged by the views in `moves` and broadcast to `shape`.

        Each call builds new nodes, so that each reader's kernel can compute them itself.
        """
        norm = self.norm
        squares, mean = _broadcast_sums(self.squares, moves, shape), None
        if self.total:
            total = _broadcast_sums(self.total, moves, shape)
            mean = build.mul(total, 1 / norm.width)
            squares = build.apply(Fn.RELU, build.sub(squares, build.mul(total, mean)))
        scale = squares
        for node in norm.scale_nodes:
            numbers = map(build.uniform_value, node.inputs)
            scale = Node(node.op, [scale if x is None else build.full(shape, x, DType.F32) for x in numbers])
        return mean, build.div(1, scale) if norm.divides else scale

    def with_headroom(self, scale: Node) -> Node:
        """Multiplies the rows' scale by what the weights were divided by."""
        if self._shares_headroom or self.norm.weights is None:
            return scale if self._headroom == 1 else build.mul(scale, self._headroom)
        # A scalar would become a literal in the kernel's code, and each layer would then need its own kernel.
        loaded = Node(views.Slice(0, 0, 1, 1), [build.constant([self._headroom, 0], DType.F32)])
        return build.mul(scale, loaded)

    def normalised(self) -> Node:
        """Builds the norm's result from the stored sums, for a reader that is not a matmul."""
        norm = self.norm
        mean, scale = self.mean_and_scale([], self.x.shape)
        result = build.mul(build.sub(self.x, mean) if mean else self.x, scale)
        if norm.weights is not None:
            result = build.mul(result, build.constant(norm.weights))
        return result if norm.bias is None else build.add(result, build.constant(norm.bias))


def _broadcast_sums(sums: Node, moves: list[Node], shape: tuple[int, ...]) -> Node:
    """Rearranges row sums as the views in `moves` rearrange the rows, and broadcasts them to `shape`."""
    for view in moves:
        is_reshape = isinstance(view.op, views.Reshape)
        sums = build.reshape(sums, (*view.shape[:-1], 1)) if is_reshape else Node(view.op, [sums])
    return build.broadcast(sums, shape)


class _Folding:
    """One rebuild of a graph, which folds a list of norms."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context = graph, context
        self._new = Rebuilder(graph)

    def run(self, folds: list[_Fold]) -> Graph:
        new = self._new
        starting_at = {fold.norm.x: fold for fold in folds}  # of two norms of one tensor, one keeps its kernel
        headroom = _shared_headroom(folds)
        multiplied: dict[Node, _RowSums] = {}
        read: dict[Node, dict[Node, _RowSums]] = {}
        for node in new.walk({node for fold in folds for node in (fold.norm.x, *fold.matmuls, *fold.others)}):
            if rows := multiplied.get(node):
                self._replace_matmul(node, rows)
            elif node not in new.replaced:
                norms = read.get(node, {})
                inputs = [self._normalised(norms[x]) if x in norms else new.replaced[x] for x in node.inputs]
                new.replace(node, node.with_inputs(inputs))
            # The sums come straight after x, so that they can join the kernel that computes x.
            if fold := starting_at.get(node):
                self._context.rewrites["layer_norm" if fold.norm.is_centred else "rms_norm"] += 1
                rows = _RowSums(fold.norm, new.replaced[node], headroom)
                for stored in rows.stored():
                    new.adopt(stored, joined_origin(fold.norm.members))
                multiplied |= dict.fromkeys(fold.matmuls, rows)
                for other in fold.others:
                    read.setdefault(other, {})[fold.norm.result] = rows
        return new.graph().without_dead_nodes()

    def _normalised(self, rows: _RowSums) -> Node:
        return self._new.adopt(rows.normalised(), joined_origin(rows.norm.members))

    def _replace_matmul(self, matmul: Node, rows: _RowSums) -> None:
        """Replaces a matmul that reads a norm, or each piece of a gated GEMM, together with its bias."""
        norm, (operand, weights) = rows.norm, matmul.inputs
        moves: list[Node] = []
        while operand is not norm.result:
            moves.insert(0, operand)
            operand = operand.inputs[0]
        operand = rows.weighted
        for view in moves:
            operand = Node(view.op, [operand], view.origin)
        plain = self._new.replace(matmul, matmul.with_inputs([operand, self._new.replaced[weights]]))
        of_mean = _times(rows.weights, weights) if norm.is_centred else None
        of_bias = None if norm.bias is None else _times(norm.bias, weights)

        pieces = [user for user in self._graph.users[matmul] if isinstance(user.op, views.Piece)]
        parts = {piece: self._new.adopt(piece.with_inputs([plain])) for piece in pieces} or {matmul: plain}
        mean, scale = rows.mean_and_scale(moves, next(iter(parts)).shape)
        scale = rows.with_headroom(scale)
        for old, new in parts.items():
            if mean and of_mean is not None:
                new = build.sub(new, build.mul(mean, build.constant(_columns(of_mean, old))))
            new = build.mul(new, scale)
            if of_bias is not None:
                old, bias = self._with_own_bias(old, _columns(of_bias, old))
                new = build.add(new, build.constant(bias))
            self._new.replace(old, new, joined_origin([*norm.members, old]))

    def _with_own_bias(self, matmul: Node, bias: Array) -> tuple[Node, Array]:
        """Returns the node to replace and its total bias, including any bias that the model adds next."""
        user = self._graph.sole_user(matmul)
        own = row_vector(user, Fn.ADD, matmul) if user else None
        return (user, bias + own) if user and own is not None else (matmul, bias)


def _headroom(weights: Array) -> float:
    """Returns the power of two by which a norm's weights are divided, so that x times them has the range of x."""
    largest = float(np.abs(weights).max())
    return float(2.0 ** np.ceil(np.log2(largest))) if 0 < largest < 2.0**127 else 1.0


def _shared_headroom(folds: list[_Fold]) -> float | None:
    """Returns one headroom for all norms, if that costs none of them more than a bit of its range."""
    own = [_headroom(fold.norm.weights) for fold in folds if fold.norm.weights is not None] or [1.0]
    return max(own) if max(own) <= 2 * min(own) else None


def _times(vector: Array, weights: Node) -> Array:
    """Returns vector @ weights, computed at compile time."""
    matrix = weights.op.value if isinstance(weights.op, ops.Constant) else dequantised_value(weights)
    return np.asarray(vector @ np.asarray(matrix), np.float32)


def _columns(vector: Array, part: Node) -> Array:
    """Returns the elements of a per-column vector that belong to this matmul, or to this piece of a gated GEMM."""
    if not isinstance(piece := part.op, views.Piece):
        return vector
    return vector.reshape(-1, piece.count, piece.run)[:, piece.number].reshape(-1)
