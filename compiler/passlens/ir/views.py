"""Ops that only move elements. Kernels absorb them into their index expressions, so they need no copy."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from passlens.ir.graph import Node, Op
from passlens.ir.index import ZERO, Position, flatten, interleaved, unflatten
from passlens.ir.ops import require, window_counts
from passlens.ir.types import DType, Shape, TensorType


class View(Op, frozen=True):
    """An op whose result is made of its one operand's elements, at positions known at compile time."""

    def source(self, position: Position, shape: Shape) -> Position:
        """Maps a position in the result to the position that it comes from, in an operand of `shape`."""
        raise NotImplementedError


class Rearrangement(View, frozen=True):
    """A view that contains every element exactly once, so that a producer can write through it."""

    def destination(self, position: Position, shape: Shape) -> Position:
        """Maps a position in an operand of `shape` to its position in the result."""
        raise NotImplementedError


class Reshape(Rearrangement, frozen=True):
    mnemonic = "reshape"

    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = math.prod(self.shape) == x.size and all(size >= 0 for size in self.shape)
        require(fits, f"the elements do not fill the shape {list(self.shape)}", x)
        return TensorType(x.dtype, self.shape)

    def source(self, position: Position, shape: Shape) -> Position:
        return _regroup(position, self.shape, shape)

    def destination(self, position: Position, shape: Shape) -> Position:
        return _regroup(position, shape, self.shape)


@functools.lru_cache(maxsize=1024)  # a model's layers repeat their reshapes
def _regroup(position: Position, old: Shape, new: Shape) -> Position:
    """Maps a position from one shape to another. Axes that the reshape does not mix keep their indices."""
    result: Position = ()
    for before, after in _runs(old, new):
        result += unflatten(flatten(position[before], old[before]), new[after])
    return result + (ZERO,) * (len(new) - len(result))


def _runs(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """Yields the shortest runs of old axes and of new axes that hold the same elements."""
    old_start = new_start = 0
    for old_end in range(1, len(old) + 1):
        wanted, size, new_end = math.prod(old[old_start:old_end]), 1, new_start
        while size < wanted:
            size *= new[new_end]
            new_end += 1
        if size == wanted:
            yield slice(old_start, old_end), slice(new_start, new_end)
            old_start, new_start = old_end, new_end


def index_copies(old: Shape, new: Shape) -> int:
    """Returns how often a reshape may repeat an index expression: once for each axis that it is split into."""
    return max([1, *(sum(size > 1 for size in new[after]) for _, after in _runs(old, new))])


class Transpose(Rearrangement, frozen=True):
    mnemonic = "transpose"

    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(
            sorted(self.axes) == list(range(len(x.shape))), f"{list(self.axes)} is not a permutation of the axes", x
        )
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.axes))

    def source(self, position: Position, shape: Shape) -> Position:
        return tuple(position[self.axes.index(axis)] for axis in range(len(shape)))

    def destination(self, position: Position, shape: Shape) -> Position:
        return tuple(position[axis] for axis in self.axes)


class Roll(Rearrangement, frozen=True):
    """A rotation of one axis, which then begins at `start`. The elements before `start` move to its end."""

    mnemonic = "roll"

    axis: int
    start: int

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(operands[0].dtype, operands[0].shape)

    def source(self, position: Position, shape: Shape) -> Position:
        return self._moved(position, shape, self.start)

    def destination(self, position: Position, shape: Shape) -> Position:
        return self._moved(position, shape, shape[self.axis] - self.start)

    def _moved(self, position: Position, shape: Shape, steps: int) -> Position:
        axis = self.axis
        return (*position[:axis], (position[axis] + steps) % shape[axis], *position[axis + 1 :])


class Broadcast(View, frozen=True):
    """A view that repeats axes of size 1. It does not change the rank."""

    mnemonic = "broadcast"

    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = len(x.shape) == len(self.shape) and all(a in (1, b) for a, b in zip(x.shape, self.shape, strict=True))
        require(fits, f"cannot broadcast to {list(self.shape)}", x)
        return TensorType(x.dtype, self.shape)

    def source(self, position: Position, shape: Shape) -> Position:
        return tuple(ZERO if size == 1 else index for index, size in zip(position, shape, strict=True))


class Slice(View, frozen=True):
    """A view of `count` elements along one axis, from `start`, with a step that may be negative."""

    mnemonic = "slice"

    axis: int
    start: int
    step: int
    count: int

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        ends = (self.start, self.start + self.step * (self.count - 1)) if self.count else ()
        require(all(0 <= end < x.shape[self.axis] for end in ends), "the slice leaves the tensor", x)
        return TensorType(x.dtype, (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]))

    def source(self, position: Position, shape: Shape) -> Position:
        return (*position[: self.axis], position[self.axis] * self.step + self.start, *position[self.axis + 1 :])


class Window(View, frozen=True):
    """Sliding windows over the last axes: [..., *space] becomes [..., *windows, *taps]."""

    mnemonic = "window"

    taps: Shape
    strides: Shape
    dilations: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        lead = len(x.shape) - len(self.taps)
        counts = window_counts(x.shape[lead:], self.taps, self.strides, self.dilations)
        return TensorType(x.dtype, (*x.shape[:lead], *counts, *self.taps))

    def source(self, position: Position, shape: Shape) -> Position:
        lead = len(shape) - len(self.taps)
        steps = zip(position[lead : len(shape)], position[len(shape) :], self.strides, self.dilations, strict=True)
        return (*position[:lead], *(window * stride + tap * dilation for window, tap, stride, dilation in steps))


class Diagonals(View, frozen=True):
    """A view of a vector as a Toeplitz matrix: each element fills one diagonal, starting at the lower left.

    Causal and sliding-window masks take this form.
    """

    mnemonic = "diagonals"

    rows: int

    def infer(self, *operands: TensorType) -> TensorType:
        (vector,) = operands
        fits = len(vector.shape) == 1 and 0 < self.rows <= vector.size
        require(fits, f"a vector of at least {self.rows} elements is needed", vector)
        return TensorType(vector.dtype, (self.rows, vector.size - self.rows + 1))

    def source(self, position: Position, shape: Shape) -> Position:
        row, column = position
        return (column - row + (self.rows - 1),)


class Piece(View, frozen=True):
    """A view of one of `count` matrices whose columns are interleaved in runs of `run`, as in a gated GEMM."""

    mnemonic = "piece"

    number: int
    count: int
    run: int

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = len(x.shape) == 2 and x.shape[1] % (self.count * self.run) == 0
        require(fits, "the columns do not divide into whole runs", x)
        return TensorType(x.dtype, (x.shape[0], x.shape[1] // self.count))

    def source(self, position: Position, shape: Shape) -> Position:
        return position[0], interleaved(position[1], self.number, self.count, self.run)


class Pad(Op, frozen=True):
    mnemonic = "pad"

    before: Shape
    after: Shape
    fill: float

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(len(self.before) == len(self.after) == len(x.shape), "there must be two pads for each axis", x)
        return TensorType(x.dtype, tuple(map(sum, zip(x.shape, self.before, self.after, strict=True))))


class Concat(Op, frozen=True):
    mnemonic = "concat"

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        others = {(x.dtype, x.shape[: self.axis], x.shape[self.axis + 1 :], len(x.shape)) for x in operands}
        require(len(others) == 1, f"the operands differ outside axis {self.axis}", *operands)
        dtype, outer, inner, _ = others.pop()
        return TensorType(dtype, (*outer, sum(x.shape[self.axis] for x in operands), *inner))


class Take(Op, frozen=True):
    """A gather along one axis. Negative indices count from the end, and indices out of range are clamped."""

    mnemonic = "take"

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        data, indices = operands
        require(indices.dtype in (DType.I32, DType.I64), "indices must be int32 or int64", indices)
        others = {(x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in operands}
        require(len(others) == 1, f"the operands differ outside axis {self.axis}", *operands)
        require(data.shape[self.axis] > 0 or indices.size == 0, "nothing can be taken from an empty axis", data)
        return TensorType(data.dtype, indices.shape)


class LookUp(Take, frozen=True):
    """A gather from one small table, which a kernel can do for each element that it computes."""

    mnemonic = "look_up"


def under_views(node: Node) -> Node:
    """Returns the tensor that the node is a view or a padded view of, or the node itself."""
    while isinstance(node.op, View | Pad):
        node = node.inputs[0]
    return node


def under_gathers(node: Node) -> Node:
    """Returns the tensor that the node's elements come from, through gathers as well as views."""
    while isinstance((node := under_views(node)).op, Take):
        node = node.inputs[0]
    return node


def source_of(node: Node, position: Position) -> tuple[Node, Position]:
    """Follows an element back through views. Returns the first node that is no view, and the position in it."""
    while isinstance(view := node.op, View):
        (node,) = node.inputs
        position = view.source(position, node.shape)
    return node, position
