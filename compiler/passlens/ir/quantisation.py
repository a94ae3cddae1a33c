"""Quantising, dequantising and unpacking. They stay whole through the passes, so that narrow weights stay narrow."""

from __future__ import annotations

import math

from passlens.ir import build, codes, ops
from passlens.ir.build import add, apply, cast, mul, sub, where
from passlens.ir.graph import Graph, Node, Op
from passlens.ir.ops import Fn, require
from passlens.ir.types import DType, TensorType
from passlens.ir.views import under_views


class Quantise(ops.Composite, frozen=True):
    """Of x, a scale and a zero point: x / scale + zero, rounded to `to` and held within its range."""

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
        level = ratio if self.to.is_float else apply(Fn.ROUND, ratio)
        if build.uniform_value(zero) != 0:
            level = add(level, cast(zero, level.dtype))
        if self.to.is_float:
            return saturating_cast(level, self.to) if self.saturate else cast(level, self.to)
        # NaN has no integer, and each target would pick another.
        return cast(build.clip(where(apply(Fn.ISNAN, level), -math.inf, level), *self.to.limits), self.to)


class Dequantise(ops.Composite, frozen=True):
    """Of levels, a float32 scale and a zero point: (levels - zero) * scale, in float32 and then as `to`."""

    mnemonic = "dequantise"

    to: DType

    def infer(self, *operands: TensorType) -> TensorType:
        require(operands[1].dtype is DType.F32 and self.to.is_float, "the scale is no float", *operands)
        return TensorType(self.to, operands[0].shape)

    def expand(self, *operands: Node) -> Node:
        levels, scale, zero = operands
        if build.uniform_value(zero) != 0:
            exact = DType.F32 if levels.dtype.size <= 2 else levels.dtype
            levels = sub(cast(levels, exact), cast(zero, exact))
        result = cast(levels, DType.F32)
        return cast(result if build.uniform_value(scale) == 1 else mul(result, scale), self.to)


class FlipSign(ops.Composite, frozen=True):
    """uint8 less 128 as int8, and back. Levels whose zero point moves with them stand for the same numbers."""

    mnemonic = "flip_sign"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype in (DType.I8, DType.U8), "8-bit integers are needed", x)
        return TensorType(DType.U8 if x.dtype is DType.I8 else DType.I8, x.shape)

    def expand(self, *operands: Node) -> Node:
        (x,) = operands
        return cast(apply(Fn.XOR, cast(x, DType.U8), 128), self.infer(x.type).dtype)


class Unpack(Op, frozen=True):
    """Each byte as several elements of `to` along the last axis, the lowest bits first."""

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
    """To the zero point's type. The scale and the zero point are broadcast."""
    return Node(Quantise(zero.dtype, saturate), [x, *(build.broadcast(each, x.shape) for each in (scale, zero))])


def dequantise(levels: Node, scale: Node | None, zero: Node | None, to: DType = DType.F32) -> Node:
    """The scale and the zero point are broadcast."""
    scale = cast(scale, DType.F32) if scale else build.constant(1, DType.F32)
    zero = zero or build.constant(0, levels.dtype)
    return Node(Dequantise(to), [levels, *(build.broadcast(each, levels.shape) for each in (scale, zero))])


def signed(levels: Node) -> Node:
    return levels if levels.dtype is DType.I8 else Node(FlipSign(), [levels])


def is_quantised(graph: Graph) -> bool:
    return any(issubclass(kind, (Quantise, Dequantise, FlipSign)) for kind in graph.kinds)


def dequantises_bytes(node: Node) -> bool:
    return isinstance(node.op, Dequantise) and node.inputs[0].dtype.size == 1


def unpack(packed: Node, to: DType) -> Node:
    return packed if to is DType.U8 else Node(Unpack(to), [packed])


def saturating_cast(x: Node, to: DType) -> Node:
    """To a float8 type, with its largest number in place of all that are larger."""
    return cast(build.clip(cast(x, DType.F32), -codes.largest(to), codes.largest(to)), to)


def is_quantised_weight(node: Node) -> bool:
    """Whether it is a view of constants that are dequantised or unpacked. Its readers each do that themselves."""
    node = under_views(node)
    return isinstance(node.op, Dequantise | Unpack) and all(
        isinstance(under_views(operand).op, ops.Constant) or is_quantised_weight(operand) for operand in node.inputs
    )
