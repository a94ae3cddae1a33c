"""Element types and tensor types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class ShapeError(ValueError):
    """An op was given operands that do not fit it."""


class DType(Enum):
    BOOL = "bool"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    F64 = "float64"

    __hash__ = object.__hash__  # Enum's own is written in Python, and every tensor type's hash calls it

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> DType:
        if dtype not in _FROM_NUMPY:
            raise ShapeError(f"the element type {dtype} is not supported")
        return _FROM_NUMPY[dtype]

    @property
    def numpy(self) -> np.dtype[Any]:
        return _TO_NUMPY[self]

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_signed_integer(self) -> bool:
        return self.value.startswith("int")

    @property
    def is_half(self) -> bool:
        return self in (DType.F16, DType.BF16)

    @property
    def compute(self) -> DType:
        """The type in which kernels do arithmetic on this one."""
        return DType.F32 if self.is_half else self

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_float:
            return -math.inf, math.inf
        return (0, 1) if self is DType.BOOL else (int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max))

    def __str__(self) -> str:
        return self.name.lower()


_TO_NUMPY: dict[DType, np.dtype[Any]] = {
    dtype: np.dtype(ml_dtypes.bfloat16 if dtype is DType.BF16 else dtype.value) for dtype in DType
}
_FROM_NUMPY = {numpy_type: dtype for dtype, numpy_type in _TO_NUMPY.items()}


@dataclass(frozen=True, slots=True)
class TensorType:
    """A static shape, and how a dense tensor of that shape lies in memory."""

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
        """This type in another memory order. An order that only moves unit axes is row-major."""
        moved = [axis for axis in order or () if self.shape[axis] != 1]
        return TensorType(self.dtype, self.shape, None if moved == sorted(moved) else order)

    def __str__(self) -> str:
        order = "" if self.order is None else "{" + ",".join(map(str, self.order)) + "}"
        return f"{self.dtype}[{','.join(map(str, self.shape))}]{order}"


def compact(array: Array) -> Array:
    """The array without its broadcast axes' repeats: a view that broadcasts back to it."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides)]
