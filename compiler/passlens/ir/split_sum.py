"""The one op whose result is complete only when its whole kernel has ended."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.ir import ops
from passlens.ir.graph import Node


class SplitSum(ops.Reduce, frozen=True):
    """A sum that many blocks add to atomically, over a prefill of zero. Nothing in its kernel can read it."""

    @property
    def name(self) -> str:
        return "split_sum"


def split_sum(x: Node, axes: Iterable[int]) -> Node:
    return Node(SplitSum(ops.ReduceOp.SUM, tuple(axes)), [x])
