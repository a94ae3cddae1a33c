"""Ops that quantise in the few instructions that an epilogue can afford. They appear only in kernel bodies."""

from __future__ import annotations

from msgspec import field

from passlens.ir import build, ops
from passlens.ir.build import add, apply, cast, div, mul, sub
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import DType, TensorType

# A float32 this large has no fraction bits, so adding it rounds to the nearest integer, with ties to even.
ROUNDER = 1.5 * 2**23


class RoundToSteps(ops.Composite, frozen=True):
    """Computes ROUNDER + round(x / scale), clamped to the quantised range, from x, a scale and a zero point.

    Without `exact`, the quotient may be off by a few hundred-thousandths of a step. With it, an exact tie stays a tie.
    NaN becomes the lowest value, as in `Quantise`.
    """

    mnemonic = "quantise"

    quantised: DType = field(name="levels")
    exact: bool

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(DType.F32, operands[0].shape)

    def expand(self, *operands: Node) -> Node:
        x, scale, zero = operands
        lowest, highest = (sub(limit, cast(zero, DType.F32)) for limit in self.quantised.limits)
        if not self.exact:
            # This maps the range to [0, 1], because a GPU clamps to that for free as part of the multiply-add.
            span = 2**self.quantised.bits - 1
            share = apply(Fn.FMA, x, div(1 / span, scale), mul(lowest, -1 / span))
            return apply(Fn.FMA, apply(Fn.SATURATE, share), span, add(lowest, ROUNDER))
        x = apply(Fn.MIN, apply(Fn.AT_LEAST, x, mul(lowest, scale)), mul(highest, scale))
        reciprocal = apply(Fn.QUOTIENT, 1, scale)
        estimate = mul(x, reciprocal)
        remainder = apply(Fn.FMA, estimate, apply(Fn.NEG, scale), x)
        return add(apply(Fn.FMA, remainder, reciprocal, estimate), ROUNDER)


class LowByte(ops.Elementwise, frozen=True):
    """The lowest byte of a float32. For ROUNDER + n, that byte is n, so no conversion instruction is needed."""

    mnemonic = "quantise"

    to: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.to, operands[0].shape)


class ConvertFloat8(ops.Elementwise, frozen=True):
    """Converts between float32 and a float8 type with the hardware's instruction, which saturates."""

    to: DType

    @property
    def name(self) -> str:
        return "quantise" if self.to.is_storage_only else "dequantise"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.to, operands[0].shape)


def quantised_byte(steps: Node, zero: Node) -> Node:
    """Builds the int8 or uint8 value from the result of `RoundToSteps` and the zero point."""
    moved = steps if build.uniform_value(zero) == 0 else add(steps, cast(zero, DType.F32))
    return Node(LowByte(zero.dtype), [moved])
