"""Follows one element of an anchor's result through the ops after it. Fusion and lowering share this rule."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from passlens.ir import ops, views
from passlens.ir.graph import Node
from passlens.ir.index import ZERO, Position
from passlens.ir.types import Shape


class Domain(Struct, frozen=True):
    """What a kernel iterates over: the element at `position` of a tensor of `shape`, folded along `reduced`."""

    shape: Shape
    position: Position
    reduced: tuple[int, ...] = ()

    @property
    def row(self) -> Position:
        return tuple(ZERO if axis in self.reduced else index for axis, index in enumerate(self.position))


def place(node: Node, placed: Mapping[Node, Position], domain: Domain) -> Position | None:
    """The element of `node` that the kernel can compute from the placed operands' elements, if there is one."""
    positions = {placed[operand] for operand in node.inputs if operand in placed}
    if len(positions) > 1:
        return None
    position = positions.pop() if positions else domain.position
    source = node.inputs[0].shape
    match node.op:
        case ops.Elementwise() | views.LookUp():
            return position
        case views.Rearrangement():
            return node.op.destination(position, source)
        case views.Broadcast(shape) if shape == domain.shape and domain.reduced:
            folded = tuple(1 if axis in domain.reduced else size for axis, size in enumerate(shape))
            return domain.position if (position, source) == (domain.row, folded) else None
        case ops.Reduce(axes=axes) | ops.Softmax(axes=axes):
            if (axes, source, position) == (domain.reduced, domain.shape, domain.position):
                return domain.row if isinstance(node.op, ops.Reduce) else position
    return None
