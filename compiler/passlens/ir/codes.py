"""Converts between the values of a storage-only type, such as int4 or float8, and the bytes that hold them.

The conversions use only integer and float32 arithmetic, so every target supports these types.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from passlens.ir import build
from passlens.ir.build import add, apply, cast, div, mul, sub, where
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import DType

_SIGN = 0x80
_FLOAT4_TABLE = 0xC8643210 - 2**32  # as an int32


def decode(code: Node, dtype: DType) -> Node:
    """Converts uint8 codes of a storage-only type to `dtype.compute`."""
    if dtype is DType.F4E2M1:
        return _decode_float4(cast(code, DType.I32))
    if dtype is DType.F8E8M0:
        return _decode_power_of_two(cast(code, DType.I32))
    if dtype.is_float:
        return _decode_float(cast(code, DType.I32), dtype)
    low_bits = apply(Fn.AND, code, 2**dtype.bits - 1)
    if not dtype.is_signed_integer:
        return low_bits
    sign = 2 ** (dtype.bits - 1)
    return sub(cast(apply(Fn.XOR, low_bits, sign), DType.I8), sign)


def encode(x: Node, dtype: DType) -> Node:
    """Converts values to the uint8 codes of a storage-only type.

    As in NumPy, an integer wraps around. A float that is too large becomes infinity, or NaN if the type has no
    infinity.
    """
    assert not dtype.is_read_only
    if dtype.is_float:
        return cast(_encode_float(cast(x, DType.F32), dtype), DType.U8)
    return cast(apply(Fn.AND, cast(x, DType.I32), 2**dtype.bits - 1), DType.U8)


def largest(dtype: DType) -> float:
    """Returns the largest finite number of a float type."""
    return float(_format(dtype).max)


def fraction_bits(dtype: DType) -> int:
    return int(_format(dtype).nmant)


def _format(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]


def _code_of(number: float, dtype: DType) -> int:
    return int(np.asarray(number).astype(dtype.numpy).view(np.uint8))


def _has_negative_zero(dtype: DType) -> bool:
    """Returns whether a float8 type has -0. The FNUZ types use that code for NaN."""
    return _code_of(math.nan, dtype) != _SIGN


def _decode_float(code: Node, dtype: DType) -> Node:
    info, unsigned = _format(dtype), apply(Fn.AND, code, _SIGN - 1)
    doublings = sub(apply(Fn.MAX, apply(Fn.SHR, unsigned, info.nmant), 1), 1)
    significand = sub(unsigned, apply(Fn.SHL, doublings, info.nmant))
    power = cast(apply(Fn.SHL, 1, doublings), DType.F32)
    size = mul(mul(cast(significand, DType.F32), power), float(info.smallest_subnormal))
    if not _has_negative_zero(dtype):
        size = where(apply(Fn.EQ, code, _SIGN), math.nan, size)
    else:
        size = where(apply(Fn.LT, _code_of(largest(dtype), dtype), unsigned), math.nan, size)
        if (infinity := _code_of(math.inf, dtype)) != _code_of(math.nan, dtype):
            size = where(apply(Fn.EQ, unsigned, infinity), math.inf, size)
    return mul(size, where(apply(Fn.LT, code, _SIGN), 1, build.constant(-1, DType.F32)))


def _decode_float4(code: Node) -> Node:
    """Decodes the lowest four bits as E2M1. Twice each of its eight magnitudes is one hex digit of a table."""
    doubled = apply(Fn.AND, apply(Fn.SHR, _FLOAT4_TABLE, apply(Fn.SHL, apply(Fn.AND, code, 7), 2)), 15)
    return mul(cast(doubled, DType.F32), _by_bit(code, 3, 0.5, -0.5))


def _decode_power_of_two(code: Node) -> Node:
    """Decodes E8M0, which is 2 ** (code - 127), or NaN for 255. No factor is subnormal or overflows."""
    power = cast(apply(Fn.SHL, 1, apply(Fn.AND, code, 15)), DType.F32)
    for bit, (clear, is_set) in enumerate([(0, 16), (0, 32), (-63, 1), (-64, 64)], 4):
        power = mul(power, _by_bit(code, bit, 2.0**clear, 2.0**is_set))
    return where(apply(Fn.EQ, code, 255), math.nan, power)


def _by_bit(code: Node, bit: int, clear: float, is_set: float) -> Node:
    return where(apply(Fn.EQ, apply(Fn.AND, code, 1 << bit), 0), clear, build.constant(is_set, DType.F32))


def _encode_float(x: Node, dtype: DType) -> Node:
    info = _format(dtype)
    # A binary search for the exponent leaves a significand below 2, and below 1 for a subnormal number.
    significand, doublings = mul(apply(Fn.ABS, x), 2.0**-info.minexp), build.constant(0, DType.F32)
    for step in (2**bit for bit in reversed(range(info.nexp))):
        fits = apply(Fn.LE, 2.0**step, significand)
        significand = where(fits, mul(significand, 2.0**-step), significand)
        doublings = where(fits, add(doublings, step), doublings)
    code = add(mul(doublings, 2**info.nmant), apply(Fn.ROUND, mul(significand, 2**info.nmant)))
    code = where(apply(Fn.LE, code, _code_of(largest(dtype), dtype)), code, _code_of(math.inf, dtype))
    code = cast(where(apply(Fn.ISNAN, x), _code_of(math.nan, dtype), code), DType.I32)
    if _has_negative_zero(dtype):
        negative = apply(Fn.OR, apply(Fn.LT, x, 0), apply(Fn.LT, div(1, x), 0))
    else:
        negative = apply(Fn.AND, apply(Fn.LT, x, 0), apply(Fn.LT, 0, code))
    return where(negative, apply(Fn.OR, code, _SIGN), code)
