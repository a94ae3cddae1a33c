"""Follows one element of an anchor's result through the ops after it. Fusion and lowering both use this rule."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from passlens.ir import ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.index import ZERO, Index, Position
from passlens.ir.lengths import Bounded
from passlens.ir.types import Shape


class Domain(Struct, frozen=True):
    """The iteration space of a kernel: the element at `position` of a tensor of `shape`, reduced along `reduced`."""

    shape: Shape
    position: Position
    reduced: tuple[int, ...] = ()

    @property
    def row(self) -> Position:
        """The position in the reduction's result that the element belongs to."""
        return tuple(ZERO if axis in self.reduced else index for axis, index in enumerate(self.position))


def place(node: Node, placed: Mapping[Node, Position], domain: Domain) -> Position | None:
    """Returns the position of the element of `node` that a kernel can compute from its placed operands, if any."""
    positions = {placed[operand] for operand in node.inputs if operand in placed}
    if len(positions) > 1:
        return None
    position = positions.pop() if positions else domain.position
    source = node.inputs[0].shape
    match node.op:
        case ops.Elementwise() | views.LookUp() | Bounded():
            return position
        case views.Rearrangement():
            return node.op.destination(position, source)
        case views.Broadcast(shape) if shape == domain.shape and domain.reduced:
            reduced_shape = tuple(1 if axis in domain.reduced else size for axis, size in enumerate(shape))
            return domain.position if (position, source) == (domain.row, reduced_shape) else None
        case ops.Reduce(axes=axes) | ops.Softmax(axes=axes):
            if (axes, source, position) == (domain.reduced, domain.shape, domain.position):
                return domain.row if isinstance(node.op, ops.Reduce) else position
    return None


class GatedPieces(Struct, frozen=True):
    """The pieces of a gated GEMM. `path` is the GEMM and the views that make a matrix of its result."""

    path: list[Node]
    pieces: dict[Node, views.Piece]
    row: Index  # of the element in that matrix


def column_axis(product: Node) -> int:
    """Returns the axis of a result that is the GEMM's columns. For a convolution, those are its channels."""
    return 1 if isinstance(product.op, ops.Conv) else product.rank - 1


def gated_pieces(graph: Graph, product: Node, position: Position) -> GatedPieces | None:
    """Follows an element of a matmul or convolution to the pieces that separate its columns, if there are any."""
    path, column = [product], position[column_axis(product)]
    while (user := graph.sole_user(path[-1])) and isinstance(user.op, views.Rearrangement):
        position = user.op.destination(position, path[-1].shape)
        path.append(user)
    pieces = {user: user.op for user in graph.users[path[-1]] if isinstance(user.op, views.Piece)}
    return GatedPieces(path, pieces, position[0]) if pieces and position[1] == column else None
