"""The Q/DQ and unpacking ops. They stay single nodes through the passes, so that quantised weights stay quantised."""

from __future__ import annotations

import math

from passlens.ir import build, codes, ops
from passlens.ir.build import add, apply, cast, mul, sub, where
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.ops import Fn, require
from passlens.ir.types import DType, TensorType
from passlens.ir.views import under_views


class Quantise(ops.Composite, frozen=True):
    """The Q op. From x, a scale and a zero point, it computes x / scale + zero, rounded and clamped to `to`."""

    mnemonic = "quantise"

    to: DType
    saturate: bool = True  # otherwise a float that is too large becomes infinity or NaN

    def infer(self, *operands: TensorType) -> TensorType:
        x, scale, zero = operands
        require(x.dtype.is_float and x.dtype is scale.dtype and zero.dtype is self.to, "the types differ", *operands)
        return TensorType(self.to, x.shape)

    def expand(self, *operands: Node) -> Node:
        x, scale, zero = operands
        ratio = x if build.uniform_value(scale) == 1 else apply(Fn.QUOTIENT, x, scale)
        ratio = cast(ratio, ratio.dtype.compute)
        value = ratio if self.to.is_float else apply(Fn.ROUND, ratio)
        if build.uniform_value(zero) != 0:
            value = add(value, cast(zero, value.dtype))
        if self.to.is_float:
            return saturating_cast(value, self.to) if self.saturate else cast(value, self.to)
        # NaN has no integer value, and each target would convert it differently.
        return cast(build.clip(where(apply(Fn.ISNAN, value), -math.inf, value), *self.to.limits), self.to)


class Dequantise(ops.Composite, frozen=True):
    """The DQ op. From quantised values, a float32 scale and a zero point, it computes (values - zero) * scale.

    It computes in float32, and then casts to `to`.
    """

    mnemonic = "dequantise"

    to: DType

    def infer(self, *operands: TensorType) -> TensorType:
        require(
            operands[1].dtype is DType.F32 and self.to.is_float,
            "the scale must be float32, and the result a float",
            *operands,
        )
        return TensorType(self.to, operands[0].shape)

    def expand(self, *operands: Node) -> Node:
        values, scale, zero = operands
        if build.uniform_value(zero) != 0:
            exact = DType.F32 if values.dtype.size <= 2 else values.dtype
            values = sub(cast(values, exact), cast(zero, exact))
        result = cast(values, DType.F32)
        return cast(result if build.uniform_value(scale) == 1 else mul(result, scale), self.to)


class FlipSign(ops.Composite, frozen=True):
    """Converts uint8 to int8 by subtracting 128, or int8 to uint8 by adding 128.

    Quantised values keep their meaning if their zero point is converted too.
    """

    mnemonic = "flip_sign"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype in (DType.I8, DType.U8), "8-bit integers are needed", x)
        return TensorType(DType.U8 if x.dtype is DType.I8 else DType.I8, x.shape)

    def expand(self, *operands: Node) -> Node:
        (x,) = operands
        return cast(apply(Fn.XOR, cast(x, DType.U8), 128), self.infer(x.type).dtype)


class Unpack(Op, frozen=True):
    """Splits each byte into several elements of type `to` along the last axis, with the lowest bits first."""

    mnemonic = "unpack"

    to: DType

    @property
    def per_byte(self) -> int:
        return 8 // self.to.bits

    def infer(self, *operands: TensorType) -> TensorType:
        (packed,) = operands
        require(packed.dtype is DType.U8 and len(packed.shape) > 0, "bytes are needed", packed)
        return TensorType(self.to, (*packed.shape[:-1], packed.shape[-1] * self.per_byte))


def quantise(x: Node, scale: Node, zero: Node, saturate: bool = True) -> Node:
    """Builds a Q to the zero point's type. The scale and the zero point are broadcast to x's shape."""
    return Node(Quantise(zero.dtype, saturate), [x, *(build.broadcast(each, x.shape) for each in (scale, zero))])


def dequantise(values: Node, scale: Node | None, zero: Node | None, to: DType = DType.F32) -> Node:
    """Builds a DQ. The scale and the zero point are broadcast, and default to 1 and 0."""
    scale = _as_float32(scale) if scale else build.constant(1, DType.F32)
    zero = zero or build.constant(0, values.dtype)
    return Node(Dequantise(to), [values, *(build.broadcast(each, values.shape) for each in (scale, zero))])


def _as_float32(scale: Node) -> Node:
    """Converts a scale. One that is stored in 8 bits goes through a DQ, so that it too stays quantised."""
    if scale.dtype is not DType.F32 and (scale.dtype.is_storage_only or dequantises_bytes(under_views(scale))):
        return dequantise(scale, None, build.constant(0, DType.F32))
    return cast(scale, DType.F32)


def signed(values: Node) -> Node:
    """Returns int8 values as they are, and uint8 values minus 128 as int8."""
    return values if values.dtype is DType.I8 else Node(FlipSign(), [values])


def is_quantised(graph: Graph) -> bool:
    """Returns whether the graph has any Q/DQ op."""
    return any(issubclass(kind, (Quantise, Dequantise, FlipSign)) for kind in graph.kinds)


def dequantises_bytes(node: Node) -> bool:
    """Returns whether the node is a DQ of a type with 8 bits or fewer."""
    return isinstance(node.op, Dequantise) and node.inputs[0].dtype.size == 1


def unpack(packed: Node, to: DType) -> Node:
    return packed if to is DType.U8 else Node(Unpack(to), [packed])


def saturating_cast(x: Node, to: DType) -> Node:
    """Casts to a float8 type, clamping to its largest finite magnitude."""
    return cast(build.clip(cast(x, DType.F32), -codes.largest(to), codes.largest(to)), to)


def is_quantised_weight(node: Node) -> bool:
    """Returns whether the node is a view of constants that are dequantised or unpacked.

    Such a node is never stored. Each kernel that reads it dequantises it.
    """
    node = under_views(node)
    return isinstance(node.op, Dequantise | Unpack) and all(
        isinstance(under_views(operand).op, ops.Constant) or is_quantised_weight(operand) for operand in node.inputs
    )
