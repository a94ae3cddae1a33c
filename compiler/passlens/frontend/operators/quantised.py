"""Imports the Q/DQ operators, and the integer matmuls and convolutions, whose sums are exact."""

from __future__ import annotations

import math

from msgspec.structs import replace

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.element_types import element_type
from passlens.frontend.operators.windows import convolution_op
from passlens.ir import build, integer_matmul, ops, quantisation
from passlens.ir.build import add, apply, cast, div, mul, reshape, sub
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.types import DType

# A sum of this many products of two numbers up to 255 stays below 2^24, so it is exact in float32. The operands are
# exact in tf32, fp16 and bf16 as well.
_EXACT_TERMS = 256


def _broadcastable(call: Call, parameter: Node) -> Node:
    """Shapes a per-tensor, per-axis or per-block scale or zero point to broadcast against the first input."""
    x, block = call[0], call.attribute("block_size", 0)
    if parameter.type.size == 1:
        return reshape(parameter, ())
    axis = build.axis_of(call.attribute("axis", 1), x.rank)
    if not block:
        return reshape(parameter, (x.shape[axis], *[1] * (x.rank - axis - 1)))
    return build.take(parameter, div(build.iota((x.shape[axis],), 0), block), axis)


def dequantise_blocks(values: Node, scale: Node, zero: Node | None, axis: int, block: int, to: DType) -> Node:
    """Dequantises values that have a scale and a zero point for each block along the axis.

    The scale and zero point are broadcast within a block, never repeated in memory.
    """
    size, count = values.shape[axis], -(-values.shape[axis] // block)
    fits = scale.rank == values.rank and scale.shape[axis] == count
    require(fits, f"there must be a scale for each block of {block} along axis {axis}", values.type, scale.type)

    def per_block(parameter: Node) -> Node:
        return reshape(parameter, (*parameter.shape[: axis + 1], 1, *parameter.shape[axis + 1 :]))

    blocks = _in_parts(values, axis, count, block)
    result = quantisation.dequantise(blocks, per_block(scale), zero and per_block(zero), to)
    joined = reshape(result, (*values.shape[:axis], count * block, *values.shape[axis + 1 :]))
    return build.slice_axis(joined, axis, 0, size)


def _in_parts(x: Node, axis: int, parts: int, length: int = 0) -> Node:
    """Splits an axis into [parts, length], padded with zeros. By default the parts are as short as possible."""
    length, none = length or -(-x.shape[axis] // parts), [0] * x.rank
    padded = build.pad(x, none, [*none[:axis], parts * length - x.shape[axis], *none[axis + 1 :]])
    return reshape(padded, (*x.shape[:axis], parts, length, *x.shape[axis + 1 :]))


def _named_type(call: Call, attribute: str, default: DType) -> DType:
    code = call.attribute(attribute, 0)
    return element_type(code, f"The {attribute} of the {call.node.op_type} '{call.node.name}'") if code else default


@operator("QuantizeLinear")
def quantise(call: Call) -> Node:
    zero, precision = call.optional(2), _named_type(call, "precision", call[1].dtype)
    precision = precision if precision.is_float else DType.F64
    x, scale = cast(call[0], precision), cast(_broadcastable(call, call[1]), precision)
    zero = _broadcastable(call, zero) if zero else build.constant(0, _named_type(call, "output_dtype", DType.U8))
    if zero.dtype.is_read_only or (zero.dtype.is_float and not zero.dtype.is_storage_only):
        raise Refusal(f"it quantises to {zero.dtype.value}. Export the model with integers or 8-bit floats")
    return quantisation.quantise(x, scale, zero, bool(call.attribute("saturate", 1)))


@operator("DequantizeLinear")
def dequantise(call: Call) -> Node:
    values, scale, zero = call[0], call[1], call.optional(2)
    to = _named_type(call, "output_dtype", scale.dtype)
    if (block := call.attribute("block_size", 0)) and scale.type.size > 1:
        return dequantise_blocks(values, scale, zero, build.axis_of(call.attribute("axis", 1), values.rank), block, to)
    return quantisation.dequantise(values, _broadcastable(call, scale), zero and _broadcastable(call, zero), to)


@operator("DynamicQuantizeLinear")
def quantise_dynamically(call: Call) -> list[Node]:
    x = call[0]
    low, high = (
        apply(reduce_op.fn, reshape(build.reduce(reduce_op, x, range(x.rank)), ()), 0)
        for reduce_op in (ReduceOp.MIN, ReduceOp.MAX)
    )
    scale = build.where(apply(Fn.EQ, high, low), 1, apply(Fn.QUOTIENT, sub(high, low), 255))
    zero = quantisation.quantise(apply(Fn.NEG, low), scale, build.constant(0, DType.U8))
    return [quantisation.quantise(x, scale, zero), scale, zero]


def by_row(parameter: Node) -> Node:
    """Shapes a per-row scale or zero point to broadcast against a matmul's first operand."""
    return reshape(parameter, (parameter.type.size, 1)) if parameter.rank == 1 else parameter


def _zero_point(x: Node, zero: Node | None) -> Node:
    require(x.dtype in (DType.I8, DType.U8), "8-bit integers are needed", x.type)
    if zero is None:
        return build.constant(0, x.dtype)
    require(zero.dtype is x.dtype, "the zero point has another type", x.type, zero.type)
    return reshape(zero, ()) if zero.type.size == 1 else zero


def exact_matmul(a: Node, a_zero: Node | None, b: Node, b_zero: Node | None) -> Node:
    """Computes (a - a_zero) @ (b - b_zero) exactly, in int32."""
    a_zero, b_zero = _zero_point(a, a_zero and by_row(a_zero)), _zero_point(b, b_zero)
    shape = build.matmul(cast(a, DType.F32), cast(b, DType.F32)).shape
    a, b = reshape(a, (1, *a.shape)) if a.rank == 1 else a, reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    return reshape(sub(*integer_matmul.matmul_and_offset(a, a_zero, b, b_zero)), shape)


def _integer_convolution(call: Call, x: Node, x_zero: Node | None, w: Node, w_zero: Node | None) -> Node:
    """Computes the convolution of (x - x_zero) with (w - w_zero) exactly, in int32."""
    conv, x_zero = convolution_op(call, cast(x, DType.F32), cast(w, DType.F32)), _zero_point(x, x_zero)
    w_zero = _zero_point(w, w_zero and reshape(w_zero, (w_zero.type.size, *[1] * (w.rank - 1))))
    filters, filter_zero = call.static_values.get(w), call.static_values.get(w_zero)
    is_depthwise = conv.groups > 1 and w.shape[1] == 1
    if filters is not None and filter_zero is not None and filters.size and not (is_depthwise or x_zero.rank):
        centred = integer_matmul.centred_filters(filters, filter_zero)
        if centred is not None:
            return sub(*integer_matmul.convolution_and_offset(conv, x, x_zero, centred))
    return _convolution_in_floats(
        conv, quantisation.dequantise(x, None, x_zero), quantisation.dequantise(w, None, w_zero)
    )


def _convolution_in_floats(conv: ops.Conv, x: Node, w: Node) -> Node:
    """Convolves quantised values from which the zero points have been subtracted, and returns int32.

    The channels are split into parts whose sums are short enough to be exact in float32.
    """
    taps = w.shape[2:]
    if math.prod(taps) > _EXACT_TERMS:
        return build.conv_as_reduction(cast(x, DType.I32), cast(w, DType.I32), conv)
    shape, groups = conv.infer(x.type, w.type).shape, conv.groups
    # Each part of a group's channels becomes a group of its own.
    parts = -(-w.shape[1] // (_EXACT_TERMS // math.prod(taps)))
    x = _in_parts(reshape(x, (x.shape[0], groups, w.shape[1], *x.shape[2:])), 2, parts)
    w = build.move_axis(_in_parts(reshape(w, (groups, shape[1] // groups, *w.shape[1:])), 2, parts), 2, 1)
    x = reshape(x, (x.shape[0], math.prod(x.shape[1:4]), *x.shape[4:]))
    w = reshape(w, (shape[1] * parts, *w.shape[3:]))
    partial = cast(Node(replace(conv, groups=groups * parts, operands=ops.Operands.F32), [x, w]), DType.I32)
    return reshape(
        build.reduce(ReduceOp.SUM, reshape(partial, (shape[0], groups, parts, shape[1] // groups, *shape[2:])), [2]),
        shape,
    )


@operator("MatMulInteger")
def matmul_integer(call: Call) -> Node:
    return exact_matmul(call[0], call.optional(2), call[1], call.optional(3))


@operator("ConvInteger")
def conv_integer(call: Call) -> Node:
    return _integer_convolution(call, call[0], call.optional(2), call[1], call.optional(3))


def _requantised(call: Call, total: Node, first_scale: Node, second_scale: Node) -> Node:
    """Scales the sums of a QLinear matmul or convolution, and quantises them to the output's type."""
    first, second, last = (cast(scale, DType.F32) for scale in (first_scale, second_scale, call[6]))
    ratio = apply(Fn.QUOTIENT, mul(first, second), last)
    expanded = build.broadcast(total, build.common_shape(total.shape, ratio.shape))
    scaled = reshape(quantisation.dequantise(expanded, ratio, None), total.shape)
    return quantisation.quantise(scaled, build.constant(1, DType.F32), reshape(call[7], ()))


@operator("QLinearMatMul")
def linear_matmul(call: Call) -> Node:
    if call[0].dtype.is_float:
        raise Refusal("its operands are 8-bit floats. Export it as DequantizeLinear, MatMul and QuantizeLinear")
    a, b = call[0], call[3]
    if call.static_values.get(b) is None and a.shape[-1] <= _EXACT_TERMS:
        # This is just as exact in floats, and a float matmul of two activations can be fused into an attention kernel.
        zeros = _zero_point(a, by_row(call[2])), _zero_point(b, call[5])
        total = build.matmul(quantisation.dequantise(a, None, zeros[0]), quantisation.dequantise(b, None, zeros[1]))
    else:
        total = exact_matmul(a, call[2], b, call[5])
    return _requantised(call, total, by_row(call[1]), call[4])


@operator("QLinearConv")
def linear_conv(call: Call) -> Node:
    total = _integer_convolution(call, call[0], call[2], call[3], call[5])
    if bias := call.optional(8):
        total = add(total, build.per_channel(bias, total.rank))
    return _requantised(call, total, call[1], build.per_channel(call[4], total.rank))
