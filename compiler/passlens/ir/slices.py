"""Tensors that lie within a larger one, so that their concatenation needs no copy."""

from __future__ import annotations

import itertools

import numpy as np
from msgspec.structs import replace

from passlens.ir.graph import Graph, Node, Op
from passlens.ir.types import Array, Shape, TensorType
from passlens.ir.views import Concat


class SliceType(TensorType, frozen=True):
    """The type of a slice of a dense tensor with the shape `within`. Its address is that of its first element."""

    within: Shape = ()

    @property
    def strides(self) -> Shape:
        return TensorType(self.dtype, self.within, self.order).strides

    def __str__(self) -> str:
        return f"{TensorType(self.dtype, self.shape, self.order)} in [{','.join(map(str, self.within))}]"


class Assembled(Op, frozen=True):
    """A concatenation whose operands were stored in their places. It is no kernel, and only names their memory.

    It is itself a slice if its operands are only some of the whole's parts.
    """

    mnemonic = "assembled"

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        first = operands[0]
        assert isinstance(first, SliceType)
        shape = Concat(self.axis).infer(*operands).shape
        return TensorType(first.dtype, shape, first.order) if shape == first.within else replace(first, shape=shape)


def span(tensor: TensorType) -> int:
    """Returns the number of elements from a tensor's first to its last, including any gaps."""
    steps = zip(tensor.shape, tensor.strides, strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.size else 0


def elements_in(memory: Array, tensor: TensorType) -> Array:
    """Returns a view of a tensor, with its axes in logical order, in the flat array of its span."""
    strides = [stride * memory.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, memory.dtype, memory.view(np.uint8), strides=strides)


def byte_offsets(whole: Node) -> dict[Node, int]:
    """Returns where each operand of an `Assembled` starts within it."""
    assert isinstance(whole.op, Assembled)
    axis = whole.op.axis
    starts = itertools.accumulate((part.shape[axis] for part in whole.inputs[:-1]), initial=0)
    step = whole.type.strides[axis] * whole.dtype.size
    return {part: start * step for part, start in zip(whole.inputs, starts, strict=True)}


def wholes(graph: Graph) -> dict[Node, list[Node]]:
    """Returns each dense `Assembled` of a graph, with all those that lie in its memory, itself among them."""
    assembled = [node for node in graph.nodes if isinstance(node.op, Assembled)]
    owners = {part: node for node in assembled if not isinstance(node.type, SliceType) for part in node.inputs}
    found: dict[Node, list[Node]] = {}
    for node in assembled:
        found.setdefault(owners[node.inputs[0]], []).append(node)
    return found


def tensors_read(kernel: Node) -> set[Node]:
    """Returns a kernel's operands, with its parts in the place of each `Assembled`."""
    return {part for x in kernel.inputs for part in (x.inputs if isinstance(x.op, Assembled) else (x,))}
