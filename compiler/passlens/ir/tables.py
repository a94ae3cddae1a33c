"""The index of a row among several tables that are stored one after another."""

from __future__ import annotations

from passlens.ir import build, ops
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import TensorType


class TableRow(ops.Composite, frozen=True):
    """The row that an index picks from a table with this start and length. It wraps and clamps as a gather does."""

    mnemonic = "table_row"

    def infer(self, *operands: TensorType) -> TensorType:
        ops.require(len(set(operands)) == 1, "the index, the start and the length differ in type", *operands)
        return operands[0]

    def expand(self, *operands: Node) -> Node:
        index, start, length = operands
        wrapped = build.where(build.apply(Fn.LT, index, 0), build.add(index, length), index)
        return build.add(start, build.clip(wrapped, 0, build.sub(length, 1)))
