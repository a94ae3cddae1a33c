"""The split sum, which is the only op whose result is complete only after its whole kernel has ended."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.ir import ops
from passlens.ir.graph import Node


class SplitSum(ops.Reduce, frozen=True):
    """A sum that many blocks add to atomically, in a zero-filled buffer. Nothing in its own kernel can read it."""

    @property
    def name(self) -> str:
        return "split_sum"


def split_sum(x: Node, axes: Iterable[int]) -> Node:
    return Node(SplitSum(ops.ReduceOp.SUM, tuple(axes)), [x])
