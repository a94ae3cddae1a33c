"""The sums that a kernel adds atomically. Their results are complete only after the whole kernel has ended."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from passlens.ir import ops
from passlens.ir.graph import Node, Op
from passlens.ir.ordering import Scatter
from passlens.ir.types import Array, TensorType


class SplitSum(ops.Reduce, frozen=True):
    """A sum that many blocks add to atomically, in a zero-filled buffer. Nothing in its own kernel can read it."""

    @property
    def name(self) -> str:
        return "split_sum"


class ScatterSum(Op, frozen=True):
    """Adds updates [outer, count, inner] atomically to a zero-filled [outer, size, inner], at indices along axis 1.

    The indices have the updates' shape, and one outside [0, size) drops its update.
    """

    mnemonic = "scatter_sum"

    size: int

    def infer(self, *operands: TensorType) -> TensorType:
        indices, updates = operands
        ops.require(indices.shape == updates.shape, "the updates do not fit", *operands)
        return TensorType(updates.dtype, (updates.shape[0], self.size, updates.shape[2]))

    def evaluate(self, indices: Array, updates: Array) -> Array:
        zeros = np.zeros((updates.shape[0], self.size, updates.shape[2]), updates.dtype)
        return Scatter(ops.ReduceOp.SUM).evaluate(zeros, indices, updates)


AtomicSum = SplitSum | ScatterSum


def split_sum(x: Node, axes: Iterable[int]) -> Node:
    return Node(SplitSum(ops.ReduceOp.SUM, tuple(axes)), [x])
