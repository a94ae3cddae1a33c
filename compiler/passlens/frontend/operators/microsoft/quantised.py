"""Imports matmuls with quantised weights, and the QLinear operators, which dequantise, compute and requantise."""

from __future__ import annotations

import math

from msgspec.structs import replace

from passlens.frontend.call import Call, Refusal
from passlens.frontend.operators.microsoft import microsoft
from passlens.frontend.operators.microsoft.attention import attend_to_projections
from passlens.frontend.operators.microsoft.fused import biased
from passlens.frontend.operators.microsoft.norms import embed_layer_norm
from passlens.frontend.operators.quantised import by_row, dequantise_blocks, exact_matmul
from passlens.frontend.operators.windows import Geometry
from passlens.ir import build, quantisation
from passlens.ir.build import apply, cast, mul, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.types import DType

_UNSIGNED = {2: DType.U2, 4: DType.U4, 8: DType.U8}


def packed_type(call: Call, attribute: str = "bits") -> DType:
    if (bits := call.attribute(attribute, 4)) not in _UNSIGNED:
        raise Refusal(f"its weights have {bits} bits. Quantise the model to 2, 4 or 8")
    return _UNSIGNED[bits]


def packed_zero_points(call: Call, packed: Node | None, dtype: DType, shape: tuple[int, ...]) -> Node:
    """Unpacks the zero points, which default to the middle of the range.

    They are few, so constant ones are unpacked at compile time.
    """
    if packed is None:
        return build.full(shape, 2 ** (dtype.bits - 1), DType.U8)
    rows = reshape(packed, (*shape[:-1], -(-shape[-1] * dtype.bits // 8)))
    zero = cast(build.slice_axis(quantisation.unpack(rows, dtype), len(shape) - 1, 0, shape[-1]), DType.U8)
    return zero if (known := call.static_values.get(zero)) is None else build.constant(known)


@microsoft("MatMulNBits")
def matmul_n_bits(call: Call) -> Node:
    """Imports MatMulNBits.

    The activations keep their precision: accuracy_level allows less, but does not require it.
    """
    call.refuse_attributes(weight_prepacked=0)
    call.refuse_inputs(g_idx=4)
    x, zero, dtype = call[0], call.optional(3), packed_type(call)
    depth, columns, block = (call.attribute(name) for name in ("K", "N", "block_size"))
    if not call[1].type.size:
        return biased(build.full((*x.shape[:-1], columns), 0, x.dtype), call.optional(5))
    blocks = columns, -(-depth // block)
    values = quantisation.unpack(reshape(call[1], (columns, blocks[1] * block * dtype.bits // 8)), dtype)
    scale = reshape(call[2], blocks)
    zero = reshape(zero, blocks) if zero and zero.dtype.is_float else packed_zero_points(call, zero, dtype, blocks)
    weights = build.slice_axis(dequantise_blocks(values, scale, zero, 1, block, x.dtype), 1, 0, depth)
    return biased(build.matmul(x, build.swap_last(weights)), call.optional(5))


@microsoft("GatherBlockQuantized")
def gather_block_quantised(call: Call) -> Node:
    values, indices, scale, zero = call[0], call[1], call[2], call.optional(3)
    if values.dtype is DType.U8:
        values = quantisation.unpack(values, packed_type(call))
        zero = packed_zero_points(call, zero, packed_type(call), scale.shape)
    blocked = build.axis_of(call.attribute("quantize_axis", 1), values.rank)
    block = call.attribute("block_size", 128) or values.shape[blocked]
    table = dequantise_blocks(values, scale, zero, blocked, block, scale.dtype)
    axis = build.axis_of(call.attribute("gather_axis", 0), table.rank)
    exists = apply(Fn.AND, apply(Fn.LE, -table.shape[axis], indices), apply(Fn.LT, indices, table.shape[axis]))
    exists = reshape(exists, (*indices.shape, *[1] * (table.rank - axis - 1)))
    return build.where(exists, build.take(table, indices, axis), 0)


def _scaled_total(total: Node, first_scale: Node, second_scale: Node) -> Node:
    scale = mul(cast(by_row(first_scale), DType.F32), cast(second_scale, DType.F32))
    return cast(reshape(mul(cast(total, DType.F32), scale), total.shape), second_scale.dtype)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(call: Call) -> Node:
    if call[2].type.size > 1 and (call.optional(6) or call[2].rank == 1):
        # ONNX Runtime multiplies the whole result by such scales, bias and all, and applies a vector by column.
        raise Refusal("its first operand has several scales, as a vector or with a bias. Export it with one scale")
    total = exact_matmul(call[0], call.optional(4), call[1], call.optional(5))
    return biased(_scaled_total(total, call[2], call[3]), call.optional(6))


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantise_matmul(call: Call) -> Node:
    values, scale, zero = call.standard("DynamicQuantizeLinear", call[0])
    total = exact_matmul(values, zero, call[1], call.optional(3))
    return biased(_scaled_total(total, scale, call[2]), call.optional(4))


@microsoft("QAttention")
def quantised_attention(call: Call) -> list[Node]:
    total = exact_matmul(call[0], call.optional(6), call[1], call.optional(7))
    projected = biased(_scaled_total(total, call[3], call[4]), call[2])
    return attend_to_projections(call, projected, mask=call.optional(5), past=call.optional(8), bias=None)


@microsoft("QEmbedLayerNormalization")
def quantised_embed_layer_norm(call: Call) -> list[Node]:
    """Imports QEmbedLayerNormalization by dequantising its three tables, gamma and beta.

    Those five inputs are followed by the mask, their five scales and their five zero points.
    """

    def dequantised(position: int) -> Node | None:
        values = call.optional(position)
        return values and quantisation.dequantise(
            values, reshape(call[position + 6], ()), reshape(call[position + 11], ())
        )

    return embed_layer_norm(replace(call, inputs=[*call.inputs[:2], *map(dequantised, range(2, 7)), call.optional(7)]))


@microsoft("QGemm")
def quantised_gemm(call: Call) -> Node:
    a = build.swap_last(call[0]) if call.attribute("transA", 0) else call[0]
    b = build.swap_last(call[3]) if call.attribute("transB", 0) else call[3]
    total = biased(exact_matmul(a, call.optional(2), b, call.optional(5)), call.optional(6))
    result = _scaled_total(total, mul(call[1], call.attribute("alpha", 1.0)), call[4])
    return _quantised(call, result, 7, call[0].dtype) if call.optional(7) else result


@microsoft("QuantizeLinear", "DequantizeLinear")
def as_standard(call: Call) -> list[Node]:
    return call.standard(call.node.op_type, *call.inputs)


def _dequantised(call: Call, position: int) -> Node:
    """Returns the input at `position`, dequantised with the scale and the zero point that follow it."""
    zero = call.optional(position + 2)
    return quantisation.dequantise(call[position], reshape(call[position + 1], ()), zero and reshape(zero, ()))


def _quantised(call: Call, x: Node, position: int, dtype: DType) -> Node:
    """Quantises `x` with the scale at `position` and the zero point that follows it."""
    zero = call.optional(position + 1) or build.constant(0, dtype)
    return quantisation.quantise(x, reshape(call[position], ()), reshape(zero, ()))


def _plain_name(call: Call) -> str:
    return str(call.node.op_type.removeprefix("QLinear"))


@microsoft("QLinearAdd", "QLinearMul")
def binary(call: Call) -> Node:
    (result,) = call.standard(_plain_name(call), _dequantised(call, 0), _dequantised(call, 3))
    return _quantised(call, result, 6, call[0].dtype)


@microsoft("QLinearLeakyRelu", "QLinearSigmoid", "QLinearReduceMean", "QLinearGlobalAveragePool")
def unary(call: Call) -> Node:
    (result,) = call.standard(_plain_name(call), _channels_first(call, _dequantised(call, 0)))
    return _quantised(call, _as_given(call, result), 3, call[0].dtype)


@microsoft("QLinearAveragePool")
def average_pool(call: Call) -> Node:
    """Imports QLinearAveragePool. Unlike in AveragePool, count_include_pad also counts the padding of ceil_mode."""
    x = _channels_first(call, _dequantised(call, 0))
    at = Geometry.read(replace(call, inputs=[x]), call.attribute("kernel_shape"))
    at = at.rounded_up(x.shape[2:]) if call.attribute("ceil_mode", 0) else at
    (result,) = call.standard("AveragePool", x, pads=at.before + at.after, auto_pad="NOTSET", ceil_mode=0)
    return _quantised(call, _as_given(call, result), 3, call[0].dtype)


@microsoft("QLinearSoftmax")
def softmax(call: Call) -> Node:
    x = _dequantised(call, 0)
    if call.attribute("opset") >= 13:
        (result,) = call.standard("Softmax", x)
    else:
        axis = build.axis_of(call.attribute("axis", -1), x.rank)
        (result,) = call.standard("Softmax", reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis=-1)
    return _quantised(call, reshape(result, x.shape), 3, call[0].dtype)


@microsoft("QLinearWhere")
def where(call: Call) -> Node:
    return _quantised(call, build.where(call[0], _dequantised(call, 1), _dequantised(call, 4)), 7, call[1].dtype)


@microsoft("QLinearConcat")
def concat(call: Call) -> Node:
    require(len(call.inputs) % 3 == 2, "each part needs a scale and a zero point")
    parts = [_dequantised(call, position) for position in range(2, len(call.inputs), 3)]
    return _quantised(call, build.concat(parts, call.attribute("axis")), 0, call[2].dtype)


@microsoft("QLinearConv")
def conv(call: Call) -> Node:
    (result,) = call.standard("QLinearConv", _channels_first(call, call[0]), *call.inputs[1:])
    return _as_given(call, result)


def _channels_first(call: Call, image: Node) -> Node:
    return build.move_axis(image, -1, 1) if call.attribute("channels_last", 0) else image


def _as_given(call: Call, image: Node) -> Node:
    return build.move_axis(image, 1, -1) if call.attribute("channels_last", 0) else image
