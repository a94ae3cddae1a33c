"""Runs a matmul or convolution between DQ nodes on the quantised values, and dequantises its result instead.

    DQ(a) @ DQ(b)  ->  DQ(a @ b)

It uses int8 or float8 instructions where it can. Otherwise it multiplies the quantised values in fp16 or bf16.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from passlens.ir import build, integer_matmul, ops, quantisation, views
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import Fn, Operands
from passlens.ir.quantisation import Quantise, dequantises_bytes, is_quantised
from passlens.ir.types import Array, DType, compact
from passlens.ir.views import under_views
from passlens.passes.base import Context
from passlens.passes.quantise.qdq import applied_to, fold_multiply_by_zero
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant, repeats_to_broadcast

_INTEGERS = DType.I8, DType.U8


class _Operand(Struct, frozen=True):
    """A quantised operand of a matmul or convolution.

    The scale and the zero point have the same rank as the values, and the size 1 along each axis where they are
    constant.
    """

    values: Node
    scale: Array
    zero: Array

    def varies_along(self, *axes: int) -> bool:
        return any(each.shape[axis] > 1 for each in (self.scale, self.zero) for axis in axes)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.values.op, ops.Constant)


def multiply_levels(graph: Graph, context: Context) -> Graph:
    if not is_quantised(graph):
        return graph
    return rewrite(
        graph,
        context,
        quantised_matmul,
        quantised_convolution,
        fold_multiply_by_zero,
        evaluate_constant,
        repeats_to_broadcast,
    )


@rule(ops.Dot, "narrow_product")
def quantised_matmul(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    a, b = map(_operand, node.inputs)
    if not a or not b or a.varies_along(-1) or b.varies_along(-2):
        return None
    scale = a.scale * b.scale
    if b.is_constant and _are_integers(a, b) and a.values.shape[-1] <= integer_matmul.MAX_TERMS:
        zeros = build.constant(a.zero), build.constant(b.zero)
        result, offset = integer_matmul.matmul_and_offset(a.values, zeros[0], b.values, zeros[1])
        return _dequantised(node, result, scale, offset)
    if b.is_constant and (operands := _float8_operands(a, b, rewriter.context)):
        return _dequantised(node, Node(ops.Dot(operands), [a.values, b.values]), scale)
    return _in_half_precision(node, op, a, b, scale)


@rule(ops.Conv, "narrow_convolution")
def quantised_convolution(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    x, w = map(_operand, node.inputs)
    if not x or not w or not w.is_constant or x.varies_along(*range(node.rank)) or w.varies_along(*range(1, node.rank)):
        return None
    filters = np.asarray(ops.value_of(w.values))
    if op.groups > 1 and filters.shape[1] == 1:
        return None  # a depthwise convolution has no matrix to multiply
    scale, multiple = x.scale * w.scale.swapaxes(0, 1), rewriter.context.traits.channel_multiple
    is_integer = _are_integers(x, w) and filters[0].size <= integer_matmul.MAX_TERMS
    if is_integer and (centred := integer_matmul.centred_filters(filters, w.zero)) is not None:
        op, image, centred = _with_padded_input(op, x, centred, multiple)
        result, offset = integer_matmul.convolution_and_offset(op, image, build.constant(x.zero), centred)
        return _dequantised(node, result, scale, offset)
    if operands := _float8_operands(x, w, rewriter.context):
        op, image, filters = _with_padded_input(op, x, filters, multiple)
        return _dequantised(node, Node(replace(op, operands=operands), [image, build.constant(filters)]), scale)
    return _in_half_precision(node, op, x, w, scale)


def _operand(node: Node) -> _Operand | None:
    """Returns the quantised operand, if the node is a view of an 8-bit DQ with constant scales and zero points."""
    if isinstance(node.op, views.Transpose | views.Broadcast) and (inner := _operand(node.inputs[0])):
        values = node.with_inputs([inner.values])
        if (value := ops.value_of(inner.values)) is not None:
            values = build.constant(evaluate(values, [value]))
        axes = node.op.axes if isinstance(node.op, views.Transpose) else None
        return _Operand(values, *(each.transpose(axes) if axes else each for each in (inner.scale, inner.zero)))
    if not dequantises_bytes(node):
        return None
    values, (scale, zero) = node.inputs[0], map(ops.value_of, node.inputs[1:])
    if scale is None or zero is None or zero.dtype != values.dtype.numpy or values.dtype.bits != 8:
        return None
    return _Operand(values, compact(scale), compact(zero))


def _are_integers(*operands: _Operand) -> bool:
    return all(operand.values.dtype in _INTEGERS for operand in operands)


def _float8_operands(a: _Operand, b: _Operand, context: Context) -> Operands | None:
    """Returns the float8 type of both operands, if the hardware multiplies it and the zero points are 0."""
    dtype = a.values.dtype
    if dtype is not b.values.dtype or dtype not in context.traits.float8_types or a.zero.any() or b.zero.any():
        return None
    return Operands(str(dtype))


def _in_half_precision(node: Node, op: ops.Contraction, a: _Operand, b: _Operand, scale: Array) -> Node | None:
    """Multiplies the quantised values in fp16 or bf16, both of which hold them exactly.

    This serves attention, and types for which the hardware has no instruction.
    """
    if not op.operands.dtype.is_half:
        op = replace(op, operands=Operands.F16)
    elif (a.scale == 1).all() and (b.scale == 1).all():
        return None
    centred = [quantisation.dequantise(each.values, None, build.constant(each.zero)) for each in (a, b)]
    return _dequantised(node, Node(op, centred), scale)


def _with_padded_input(conv: ops.Conv, x: _Operand, filters: Array, multiple: int) -> tuple[ops.Conv, Node, Array]:
    """Returns the op, the image and the filters, with the padding moved into the image if that is a model input.

    A model input is copied anyway, to make it channels-last. That copy gets the spatial and the channel padding.
    """
    source = under_views(x.values)
    if isinstance(source.op, Quantise):
        source = under_views(source.inputs[0])
    if not isinstance(source.op, ops.Input) or conv.groups > 1:
        return conv, x.values, filters
    extra, unpadded = -filters.shape[1] % multiple, (0,) * len(conv.strides)
    pads = (0, 0, *conv.before), (0, extra, *conv.after)
    if isinstance(x.values.op, Quantise) and _has_same_parameters(x.values, x):
        padded = applied_to(x.values, build.pad(x.values.inputs[0], *pads))
    else:
        padded = build.apply(Fn.COPY, build.pad(x.values, *pads, float(x.zero.item())))
    filters = np.pad(filters, [(0, 0), (0, extra), *[(0, 0)] * len(unpadded)])
    return replace(conv, before=unpadded, after=unpadded), padded, filters


def _has_same_parameters(q_node: Node, x: _Operand) -> bool:
    """Returns whether a Q has the same scale and zero point as this operand's DQ."""
    return [build.uniform_value(each) for each in q_node.inputs[1:]] == [x.scale.item(), x.zero.item()]


def _dequantised(node: Node, result: Node, scale: Array, offset: Node | None = None) -> Node:
    return quantisation.dequantise(result, build.constant(scale), offset, node.dtype)
