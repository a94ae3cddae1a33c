"""Tensor types, and type aliases for arrays and shapes."""

from __future__ import annotations

import math
from typing import Any

from msgspec import Struct
from numpy.typing import NDArray

from passlens.ir.dtypes import DType as DType
from passlens.ir.dtypes import ShapeError as ShapeError

Array = NDArray[Any]
Shape = tuple[int, ...]


class TensorType(Struct, frozen=True):
    """The element type, static shape and memory layout of a dense tensor."""

    dtype: DType
    shape: Shape
    order: tuple[int, ...] | None = None  # axes from outermost to innermost; None is row-major

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes in memory order."""
        return self.order or tuple(range(len(self.shape)))

    @property
    def strides(self) -> Shape:
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.axes):
            strides[axis] = step
            step *= self.shape[axis]
        return tuple(strides)

    def ordered(self, order: tuple[int, ...] | None) -> TensorType:
        """Returns this type with another order of axes in memory. Moving only axes of size 1 leaves it row-major."""
        moved = [axis for axis in order or () if self.shape[axis] != 1]
        return TensorType(self.dtype, self.shape, None if moved == sorted(moved) else order)

    def with_innermost(self, axis: int) -> TensorType:
        """Returns this type with one axis contiguous in memory, and the others in row-major order."""
        return self.ordered((*(each for each in range(len(self.shape)) if each != axis), axis))

    def __str__(self) -> str:
        order = "" if self.order is None else "{" + ",".join(map(str, self.order)) + "}"
        return f"{self.dtype}[{','.join(map(str, self.shape))}]{order}"


def compact(array: Array) -> Array:
    """Returns a view of the array in which each broadcast axis has the size 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides)]
