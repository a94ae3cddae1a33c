"""Imports the operators on sequences of tensors.

Lengths and positions are known at compile time, so a sequence costs nothing at run time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from passlens.frontend.call import Call, TensorList, operator
from passlens.ir import build
from passlens.ir.graph import Node
from passlens.ir.ops import require
from passlens.ir.types import DType


def _sequence(items: Iterable[Node]) -> Node:
    return Node(TensorList(), list(items))


def _items(call: Call) -> list[Node]:
    sequence = call.inputs[0]
    if sequence is None or not isinstance(sequence.op, TensorList):
        raise ValueError("its first input is not a sequence")
    return list(sequence.inputs)


@operator("SequenceConstruct", "SequenceEmpty")
def construct(call: Call) -> Node:
    return _sequence(call.operands if call.inputs else ())


@operator("SequenceLength")
def length(call: Call) -> Node:
    return build.constant(len(_items(call)), DType.I64)


@operator("SequenceAt")
def at(call: Call) -> Node:
    return _items(call)[int(call.static(1).item())]


@operator("SequenceInsert")
def insert(call: Call) -> Node:
    items = _items(call)
    items.insert(call.integers(2, default=[len(items)])[0], call[1])
    return _sequence(items)


@operator("SequenceErase")
def erase(call: Call) -> Node:
    items = _items(call)
    del items[call.integers(1, default=[-1])[0]]
    return _sequence(items)


@operator("ConcatFromSequence")
def concat(call: Call) -> Node:
    return (build.stack if call.attribute("new_axis", 0) else build.concat)(_items(call), call.attribute("axis"))


@operator("SplitToSequence")
def split(call: Call) -> Node:
    x, sizes = call[0], call.integers(1, default=[1])
    total = x.shape[axis := build.axis_of(call.attribute("axis", 0), x.rank)]
    if call.optional(1) is None or call[1].rank == 0:
        call.scope.reserve(total // sizes[0])
        sizes = [min(sizes[0], total - start) for start in range(0, total, sizes[0])]
    require(sum(sizes) == total, f"the parts {list(sizes)} do not add up to axis {axis}", x.type)
    starts = itertools.accumulate(sizes, initial=0)
    parts = [build.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]
    if call.optional(1) is None and not call.attribute("keepdims", 1):
        parts = [build.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
    return _sequence(parts)
