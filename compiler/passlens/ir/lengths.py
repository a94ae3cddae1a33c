"""The ops of bounded shapes. An axis keeps a static capacity, and has a length that is a number in device memory."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from passlens.ir.graph import Graph, Node, Op
from passlens.ir.ops import Input, Limit
from passlens.ir.types import DType, Shape, TensorType
from passlens.ir.views import Pad, View


class Slot(Struct, frozen=True):
    """The bounds of one of the lengths."""

    least: int
    largest: int


class Lengths(Input, frozen=True):
    """The input that holds a padded graph's lengths, and every other size that the model uses as a value."""

    slots: tuple[Slot, ...]
    returned: tuple[tuple[str, Limit], ...]  # the limit of each output that has one


class Bounded(Op, frozen=True):
    """A tensor whose elements beyond a length read as `fill`. Its operands are the tensor and the lengths.

    The index `i` along `axis` is within the length if `i // stride % extent < lengths[slot]`. So an axis into which a
    reshape has merged a padded one can be bounded too. With a fill of None, the elements beyond are undefined, and the
    op only says that nothing needs to compute them.
    """

    mnemonic = "bounded"

    axis: int
    stride: int
    extent: int
    slot: int
    fill: float | None

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(operands[0].dtype, operands[0].shape)


class Sizes(Op, frozen=True, eq=False):
    """A tensor of sizes, some of which are a `symbolic.Length`. It exists only until the graph is padded."""

    mnemonic = "sizes"

    values: tuple[Any, ...]
    shape: Shape

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.I64, self.shape)


class Iota(Op, frozen=True):
    """The numbers below a `symbolic.Length`. It exists only until the graph is padded."""

    mnemonic = "iota"

    count: int

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.I64, (self.count,))


def lengths_of(graph: Graph) -> Node | None:
    """Returns the input with the lengths, if the graph is padded."""
    return next((node for node in graph.inputs.values() if isinstance(node.op, Lengths)), None)


def largest_lengths(node: Node) -> tuple[int, ...]:
    """Returns the largest value of each length if the node is the input of lengths, and otherwise nothing.

    Kernels are tuned and compared with these, at which they skip nothing.
    """
    return tuple(slot.largest for slot in node.op.slots) if isinstance(node.op, Lengths) else ()


def under_bounds(node: Node) -> Node:
    """Returns the tensor that a kernel loads this node from, through views, padding and bounds."""
    while isinstance(node.op, View | Pad | Bounded):
        node = node.inputs[0]
    return node
