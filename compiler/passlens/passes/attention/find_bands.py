"""Detects a causal mask or a sliding-window mask in attention, so that the kernel can skip masked tiles.

    softmax(scores + mask[queries, keys])  ->  softmax(scores + diagonals(pad(constant)))

Exporters write such a mask as a large constant, or compute it from ranges. Either way it is a band matrix: it is
constant along each diagonal, and one run of diagonals differs from the rest. It becomes a view of one padded vector,
which a kernel turns into a comparison of the key and query positions.

A padding mask that hides both keys and queries is the outer product of one vector. The kernel gets that vector instead.
"""

from __future__ import annotations

import numpy as np

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.lengths import Bounded
from passlens.ir.ops import Fn
from passlens.ir.types import Array, DType, compact
from passlens.passes.analysis.diagonals import KnownValues, diagonals_of
from passlens.passes.base import Context
from passlens.passes.rewrite import Rewriter, rewrite, rule

MIN_QUERIES = 32  # fewer queries fit in one tile, which has no masked tiles of keys to skip
_MAX_DEPTH = 12  # the most ops between a softmax and the constant part of its mask


def find_bands(graph: Graph, context: Context) -> Graph:
    if not context.traits.has_tensor_cores:
        return graph
    masks = _Masks()

    @rule(ops.Softmax, "band_mask")
    def detect_causal_or_window_mask(node: Node, op: ops.Softmax, rewriter: Rewriter) -> Node | None:
        if node.rank < 2 or op.axes != (node.rank - 1,) or node.shape[-2] < MIN_QUERIES:
            return None
        scores = masks.with_mask_views(node.inputs[0], _MAX_DEPTH)
        return None if scores is node.inputs[0] else node.with_inputs([scores, *node.inputs[1:]])

    return rewrite(graph, context, detect_causal_or_window_mask)


class _Masks:
    """A search for causal and sliding-window masks, which remembers the nodes that it has evaluated."""

    def __init__(self) -> None:
        self._values = KnownValues()
        self._diagonals: dict[Node, Array | None] = {}
        self._bools: dict[Node, Node] = {}

    def with_mask_views(self, node: Node, depth: int) -> Node:
        """Returns the scores with each causal or sliding-window mask in them replaced by a `Diagonals` view.

        Each softmax gets its own copy, because arithmetic is fused into its reader only if it has just one reader.
        """
        if depth == 0 or isinstance(node.op, views.Diagonals):
            return node
        if (diagonals := self._diagonals_of(node, depth)) is not None:
            return build.broadcast(_mask_view(diagonals, node), node.shape)
        if both := self._both_kept(node):
            return both
        moves_heads = isinstance(node.op, views.Broadcast | views.Reshape) and (
            node.inputs[0].shape[-2:] == node.shape[-2:]
        )
        if not moves_heads and not isinstance(node.op, ops.Elementwise | Bounded):
            return node
        return node.with_inputs([self.with_mask_views(operand, depth - 1) for operand in node.inputs])

    def _both_kept(self, node: Node) -> Node | None:
        """Turns the product of a padding mask with its transpose into two tests, which a kernel can make apart."""
        if node.rank < 2 or node.op != ops.Cast(DType.BOOL) or not ops.is_fn(product := node.inputs[0], Fn.MUL):
            return None
        shapes = {x.inputs[0].shape[-2:] for x in product.inputs if isinstance(x.op, views.Broadcast)}
        if product.dtype not in (DType.I32, DType.I64) or shapes != {(node.shape[-2], 1), (1, node.shape[-1])}:
            return None
        return build.apply(Fn.AND, *map(self._as_bool, product.inputs))

    def _as_bool(self, node: Node) -> Node:
        """Casts a view's source, so that one small kernel serves all views of it."""
        if isinstance(node.op, views.View):
            return node.with_inputs([self._as_bool(node.inputs[0])])
        return self._bools.setdefault(node, build.cast(node, DType.BOOL))

    def _diagonals_of(self, node: Node, depth: int) -> Array | None:
        """Returns the value of each diagonal, if the node is a causal or sliding-window mask."""
        if node not in self._diagonals:
            value = self._values.of(node, depth)
            self._diagonals[node] = (
                None if value is None else _causal_or_window_diagonals(compact(value), node.shape[-2:])
            )
        return self._diagonals[node]


def _causal_or_window_diagonals(mask: Array, shape: tuple[int, ...]) -> Array | None:
    """Returns the value of each diagonal of a causal or sliding-window mask, or None for any other array.

    The diagonals are listed from the lower left corner. One run of them must have one value, and all others another.
    """
    if mask.shape[-2:] != shape or min(shape) < 2 or (diagonals := diagonals_of(mask)) is None:
        return None
    changes = np.count_nonzero(diagonals[1:] != diagonals[:-1])
    return diagonals if changes == 1 or (changes == 2 and diagonals[0] == diagonals[-1]) else None


def _mask_view(diagonals: Array, like: Node) -> Node:
    """Builds the mask as a view of a padded constant.

    The constant is the first of two runs of diagonals (a causal mask), or the middle one of three (a sliding window).
    """
    inside = np.flatnonzero(diagonals != diagonals[-1])
    start, width = int(inside[0]), len(inside)
    run = build.full((width,), diagonals[start], like.dtype)
    padded = build.pad(
        run, (start,), (len(diagonals) - start - width,), diagonals[-1:].astype(like.dtype.compute.numpy).item()
    )
    return Node(views.Diagonals(like.shape[-2]), [padded])
