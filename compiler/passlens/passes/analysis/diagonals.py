"""Finds the masks and indices of an attention that depend only on the distance from the query to the key."""

from __future__ import annotations

import numpy as np

from passlens.ir import ops, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.types import Array, compact

_MAX_ELEMENTS = 1 << 27


class KnownValues:
    """Evaluates nodes that depend only on constants, but were too large for constant folding, and remembers them."""

    def __init__(self) -> None:
        self._values: dict[Node, Array | None] = {}

    def of(self, node: Node, depth: int) -> Array | None:
        """Returns the node's value, if at most `depth` cheap ops lie between it and each constant."""
        if not node.inputs:
            return ops.value_of(node)
        cheap = isinstance(node.op, ops.Elementwise | views.View) and not isinstance(node.op, views.Diagonals)
        if depth == 0 or not cheap:
            return None
        if node not in self._values:
            operands = [self.of(operand, depth - 1) for operand in node.inputs]
            known = [value for value in operands if value is not None]
            shape = np.broadcast_shapes(*(compact(value).shape for value in known))
            fits = len(known) == len(operands) and np.prod(shape) <= _MAX_ELEMENTS
            self._values[node] = evaluate(node, known) if fits else None
        return self._values[node]


def diagonals_of(matrices: Array) -> Array | None:
    """Returns the value of each diagonal from the lower left, if the array repeats one Toeplitz matrix."""
    matrix = matrices[(0,) * (matrices.ndim - 2)]
    if not (matrix[1:, 1:] == matrix[:-1, :-1]).all() or not (compact(matrices) == matrix).all():
        return None
    return np.concatenate([matrix[::-1, 0], matrix[0, 1:]])
