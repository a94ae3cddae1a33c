"""Finds the causal and sliding-window parts of attention masks, and spells them so that kernels see their shape.

Exporters give such a mask as a large constant, or compute it from ranges. Either way it is the same along each
diagonal, so it is a view of one padded line, which a kernel reads as a test of its key and query positions.
"""

from __future__ import annotations

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Graph, Node
from passlens.ir.types import Array, compact
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule

MIN_QUERIES = 32  # fewer are one tile, which every tile of keys reaches
_MAX_MASK_ELEMENTS = 1 << 27
_MAX_DEPTH = 12  # of the ops between a softmax and the mask's known part


def find_bands(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    masks = _Masks()

    @rule(ops.Softmax)
    def band_mask(node: Node, op: ops.Softmax, rewriter: Rewriter) -> Node | None:
        if node.rank < 2 or op.axes != (node.rank - 1,) or node.shape[-2] < MIN_QUERIES:
            return None
        scores = masks.with_bands(node.inputs[0], _MAX_DEPTH)
        return None if scores is node.inputs[0] else node.with_inputs([scores])

    return rewrite(graph, context, band_mask)


class _Masks:
    def __init__(self) -> None:
        self._values: dict[Node, Array | None] = {}
        self._lines: dict[Node, Array | None] = {}

    def with_bands(self, node: Node, depth: int) -> Node:
        """Each softmax gets a copy of its own, since arithmetic that has one reader is done in that reader's kernel."""
        if depth == 0 or isinstance(node.op, views.Diagonals):
            return node
        if (line := self._line(node, depth)) is not None:
            return build.broadcast(_band(line, node), node.shape)
        moves_heads = isinstance(node.op, views.Broadcast | views.Reshape) and (
            node.inputs[0].shape[-2:] == node.shape[-2:]
        )
        if not moves_heads and not isinstance(node.op, ops.Elementwise):
            return node
        return node.with_inputs([self.with_bands(operand, depth - 1) for operand in node.inputs])

    def _line(self, node: Node, depth: int) -> Array | None:
        if node not in self._lines:
            value = self._known_value(node, depth)
            self._lines[node] = None if value is None else _line_of_band(compact(value), node.shape[-2:])
        return self._lines[node]

    def _known_value(self, node: Node, depth: int) -> Array | None:
        """The value of a node that is computed from constants alone, and was too large to fold."""
        if not node.inputs:
            return ops.value_of(node)
        cheap = isinstance(node.op, ops.Elementwise | views.View) and not isinstance(node.op, views.Diagonals)
        if depth == 0 or not cheap:
            return None
        if node not in self._values:
            operands = [self._known_value(operand, depth - 1) for operand in node.inputs]
            known = [value for value in operands if value is not None]
            spread = np.broadcast_shapes(*(compact(value).shape for value in known))
            fits = len(known) == len(operands) and np.prod(spread) <= _MAX_MASK_ELEMENTS
            self._values[node] = evaluate(node, known) if fits else None
        return self._values[node]


def _line_of_band(mask: Array, shape: tuple[int, ...]) -> Array | None:
    """The values of the diagonals from the lower left, if one run of them has one value and the rest another."""
    if mask.shape[-2:] != shape or min(shape) < 2:
        return None
    matrix = mask[(0,) * (mask.ndim - 2)]
    line: Array = np.concatenate([matrix[::-1, 0], matrix[0, 1:]])
    changes = np.count_nonzero(line[1:] != line[:-1])
    if changes != 1 and not (changes == 2 and line[0] == line[-1]):
        return None
    return line if (matrix[1:, 1:] == matrix[:-1, :-1]).all() and (mask == matrix).all() else None


def _band(line: Array, like: Node) -> Node:
    """Of two runs the first is the band, as in a causal mask, and of three the middle one."""
    inside = np.flatnonzero(line != line[-1])
    start, width = int(inside[0]), len(inside)
    run = build.full((width,), line[start], like.dtype)
    padded = build.pad(run, (start,), (len(line) - start - width,), line[-1:].astype(like.dtype.compute.numpy).item())
    return Node(views.Diagonals(like.shape[-2]), [padded])
