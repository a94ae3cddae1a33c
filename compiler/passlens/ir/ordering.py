"""Sort and scatter, the two ops in which data decides where an element goes. Each gets a kernel of its own."""

from __future__ import annotations

import numpy as np
from msgspec import field

from passlens.ir import build, views
from passlens.ir.graph import Node, Op
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.types import Array, DType, TensorType

SORTED_TYPES = (DType.F32, DType.F64, DType.I32, DType.I64)


class Sort(Op, frozen=True):
    """A stable argsort of each row of a matrix, which gives the positions of the first `count` elements.

    NaN counts as the largest number.
    """

    mnemonic = "sort"

    count: int
    descending: bool

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(len(x.shape) == 2 and x.dtype in SORTED_TYPES, "a matrix of 32-bit or 64-bit numbers is needed", x)
        return TensorType(DType.I64, (x.shape[0], self.count))

    def evaluate(self, x: Array) -> Array:
        if not self.descending:
            return np.argsort(x, kind="stable")[:, : self.count]
        from_end = np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
        return np.asarray(x.shape[1] - 1 - from_end[:, : self.count])


class Scatter(Op, frozen=True):
    """Writes updates [outer, count, inner] into data [outer, size, inner] along axis 1.

    The indices are [outer, count, inner or 1]. An index outside [0, size) drops its update. With no reduce op, an
    element takes the value of its last update.
    """

    reduce_op: ReduceOp | None = field(name="fold")

    @property
    def name(self) -> str:
        return f"scatter_{self.reduce_op}" if self.reduce_op else "scatter"

    def infer(self, *operands: TensorType) -> TensorType:
        data, indices, updates = operands
        (outer, _, inner), (_, count, index_width) = data.shape, indices.shape
        fits = indices.shape[0] == outer and updates.shape == (outer, count, inner) and index_width in (1, inner)
        require(fits and data.dtype is updates.dtype, "the updates do not fit", *operands)
        return TensorType(data.dtype, data.shape)

    def evaluate(self, data: Array, indices: Array, updates: Array) -> Array:
        indices, result = np.broadcast_to(indices, updates.shape), data.copy()
        inside = np.nonzero((indices >= 0) & (indices < data.shape[1]))
        reached = inside[0], indices[inside], inside[2]
        if self.reduce_op is None:
            result[reached] = updates[inside]
        else:
            self.reduce_op.ufunc.at(result, reached, updates[inside])
        return result


def sort(x: Node, count: int, descending: bool) -> Node:
    """Builds a `Sort` of a matrix of any element type, by first casting it to a type that can be sorted."""
    if x.dtype is DType.U64:
        x = build.cast(build.apply(Fn.XOR, x, build.constant(1 << 63, DType.U64)), DType.I64)
    elif x.dtype not in SORTED_TYPES:
        x = build.cast(x, DType.F32 if x.dtype.is_float else DType.I64 if x.dtype is DType.U32 else DType.I32)
    return Node(Sort(count, descending), [x])


def pick(updates: Node, numbers: Node) -> Node:
    """Gathers from updates [outer, count, inner] along axis 1, by numbers [outer, any, inner or 1]."""
    return Node(views.Take(1), [updates, build.broadcast(numbers, (*numbers.shape[:2], updates.shape[2]))])


def scatter_as_gather(data: Node, numbers: Node, updates: Node, reduce_op: ReduceOp | None) -> Node:
    """Builds a scatter as a gather, given the updates that each element receives.

    `numbers` is [outer, size, arrivals, inner or 1]. It holds the numbers of each element's updates, padded with -1.
    """
    outer, size, arrivals, index_width = numbers.shape
    if reduce_op is None:
        last = build.reshape(build.reduce(ReduceOp.MAX, numbers, [2]), (outer, size, index_width))
        return build.where(build.apply(Fn.LT, last, 0), data, pick(updates, last))
    offered = pick(updates, build.reshape(numbers, (outer, size * arrivals, index_width)))
    offered = build.reshape(offered, (outer, size, arrivals, data.shape[2]))
    terms = build.where(build.apply(Fn.LT, numbers, 0), reduce_op.identity(data.dtype), offered)
    return build.apply(reduce_op.fn, data, build.reshape(build.reduce(reduce_op, terms, [2]), data.shape))
