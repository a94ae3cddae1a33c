"""Quantising in the few instructions that an epilogue can afford. These ops stand only in the bodies of kernels."""

from __future__ import annotations

from passlens.ir import build, ops
from passlens.ir.build import add, apply, cast, div, mul, sub
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import DType, TensorType

# A float32 this large has no bits for a fraction, so adding it rounds to the nearest whole number, and ties to even.
ROUNDER = 1.5 * 2**23


class RoundToSteps(ops.Composite, frozen=True):
    """Of x, a scale and a zero point: ROUNDER plus the whole steps that x is from 0, as far as the levels reach.

    Without `exact`, the quotient may be off by a few hundred-thousandths of a step. With it, a tie stays one.
    NaN becomes the lowest level, as in `Quantise`.
    """

    mnemonic = "quantise"

    levels: DType
    exact: bool

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.F32, operands[0].shape)

    def expand(self, *operands: Node) -> Node:
        x, scale, zero = operands
        lowest, highest = (sub(limit, cast(zero, DType.F32)) for limit in self.levels.limits)
        if not self.exact:
            # As a share of the whole range, which a GPU holds between 0 and 1 as part of the multiplication.
            span = 2**self.levels.bits - 1
            share = apply(Fn.FMA, x, div(1 / span, scale), mul(lowest, -1 / span))
            return apply(Fn.FMA, apply(Fn.SATURATE, share), span, add(lowest, ROUNDER))
        x = apply(Fn.MIN, apply(Fn.AT_LEAST, x, mul(lowest, scale)), mul(highest, scale))
        reciprocal = apply(Fn.QUOTIENT, 1, scale)
        estimate = mul(x, reciprocal)
        remainder = apply(Fn.FMA, estimate, apply(Fn.NEG, scale), x)
        return add(apply(Fn.FMA, remainder, reciprocal, estimate), ROUNDER)


class LowByte(ops.Elementwise, frozen=True):
    """The last byte of a float32. Of ROUNDER plus a level, it is the level, with no conversion."""

    mnemonic = "quantise"

    to: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.to, operands[0].shape)


class ConvertFloat8(ops.Elementwise, frozen=True):
    """Between float32 and a float8 type, by the platform's own instruction. What is too large becomes the largest."""

    to: DType

    @property
    def name(self) -> str:
        return "quantise" if self.to.is_storage_only else "dequantise"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.to, operands[0].shape)


def quantised_byte(steps: Node, zero: Node) -> Node:
    moved = steps if build.uniform_value(zero) == 0 else add(steps, cast(zero, DType.F32))
    return Node(LowByte(zero.dtype), [moved])
