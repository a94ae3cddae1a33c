"""Element types. NumPy is imported only where it is used, so that builder processes start sooner."""

from __future__ import annotations

import functools
import math
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


class ShapeError(ValueError):
    """An op was given operands that do not fit it."""


class DType(Enum):
    """The element type of a tensor."""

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
    # Storage-only types: no target computes in them. Each element takes a byte, which kernels decode as they load it.
    I2 = "int2"
    I4 = "int4"
    U2 = "uint2"
    U4 = "uint4"
    F8E4M3FN = "float8_e4m3fn"
    F8E4M3FNUZ = "float8_e4m3fnuz"
    F8E5M2 = "float8_e5m2"
    F8E5M2FNUZ = "float8_e5m2fnuz"
    F4E2M1 = "float4_e2m1fn"  # the weights of NVFP4 and MXFP4
    F8E8M0 = "float8_e8m0fnu"  # a power of two, which is a block's scale in MXFP4 and MXFP8

    __hash__ = object.__hash__  # Enum's hash is slow Python code, and hashing a tensor type calls it

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> DType:
        if dtype not in _from_numpy():
            raise ShapeError(f"the element type {dtype} is not supported")
        return _from_numpy()[dtype]

    @property
    def numpy(self) -> np.dtype[Any]:
        return _to_numpy(self)

    @property
    def size(self) -> int:
        """The bytes that one element takes in memory."""
        return _BYTES[self]

    @property
    def bits(self) -> int:
        return _FEW_BITS.get(self, 8 * self.size)

    @property
    def is_storage_only(self) -> bool:
        return self in _DECODED

    @property
    def is_read_only(self) -> bool:
        """Whether kernels can decode this type, but cannot round a value to it."""
        return self in (DType.F4E2M1, DType.F8E8M0)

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
        """The type in which kernels do arithmetic on values of this type."""
        return DType.F32 if self.is_half else _DECODED.get(self, self)

    @property
    def stored(self) -> DType:
        """The type that kernels use to load and store values of this type."""
        return DType.U8 if self.is_storage_only else self

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_float:
            return -math.inf, math.inf
        if self is DType.BOOL:
            return 0, 1
        return (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1) if self.is_signed_integer else (0, 2**self.bits - 1)

    def __str__(self) -> str:
        return self.name.lower()


_FEW_BITS = {DType.I2: 2, DType.U2: 2, DType.I4: 4, DType.U4: 4, DType.F4E2M1: 4}
_DECODED = {
    **dict.fromkeys([DType.I2, DType.I4], DType.I8),
    **dict.fromkeys([DType.U2, DType.U4], DType.U8),
    **dict.fromkeys([DType.F8E4M3FN, DType.F8E4M3FNUZ, DType.F8E5M2, DType.F8E5M2FNUZ], DType.F32),
    **dict.fromkeys([DType.F4E2M1, DType.F8E8M0], DType.F32),
}
_BYTES = {
    **dict.fromkeys(DType, 1),
    **dict.fromkeys([DType.I16, DType.U16, DType.F16, DType.BF16], 2),
    **dict.fromkeys([DType.I32, DType.U32, DType.F32], 4),
    **dict.fromkeys([DType.I64, DType.U64, DType.F64], 8),
}


@functools.cache
def _to_numpy(dtype: DType) -> np.dtype[Any]:
    import ml_dtypes
    import numpy as np

    return np.dtype(getattr(ml_dtypes, dtype.value, dtype.value))


@functools.cache
def _from_numpy() -> dict[np.dtype[Any], DType]:
    return {dtype.numpy: dtype for dtype in DType}
