"""Multiplies the levels of two dequantised factors, and dequantises the product in their place."""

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
from passlens.passes.quantise.qdq import times_zero, with_first
from passlens.passes.rewrite import Rewriter, rewrite, rule
from passlens.passes.simplify.fold_constants import evaluate_constant, find_repeats

_INTEGERS = DType.I8, DType.U8


class _Factor(Struct, frozen=True):
    """The scale and the zero point have the levels' rank, and the size 1 along each axis on which they do not vary."""

    levels: Node
    scale: Array
    zero: Array

    def varies_along(self, *axes: int) -> bool:
        return any(each.shape[axis] > 1 for each in (self.scale, self.zero) for axis in axes)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.levels.op, ops.Constant)


def multiply_levels(graph: Graph, context: Context) -> Graph:
    if not is_quantised(graph):
        return graph
    return rewrite(graph, context, narrow_product, narrow_convolution, times_zero, evaluate_constant, find_repeats)


@rule(ops.Dot)
def narrow_product(node: Node, op: ops.Dot, rewriter: Rewriter) -> Node | None:
    a, b = map(_factor, node.inputs)
    if not a or not b or a.varies_along(-1) or b.varies_along(-2):
        return None
    scale = a.scale * b.scale
    if b.is_constant and _are_integers(a, b) and a.levels.shape[-1] <= integer_matmul.MAX_TERMS:
        zeros = build.constant(a.zero), build.constant(b.zero)
        product, offset = integer_matmul.matmul_and_offset(a.levels, zeros[0], b.levels, zeros[1])
        return _scaled(node, product, scale, offset)
    if b.is_constant and (operands := _float8_operands(a, b, rewriter.context)):
        return _scaled(node, Node(ops.Dot(operands), [a.levels, b.levels]), scale)
    return _in_halves(node, op, a, b, scale)


@rule(ops.Conv)
def narrow_convolution(node: Node, op: ops.Conv, rewriter: Rewriter) -> Node | None:
    x, w = map(_factor, node.inputs)
    if not x or not w or not w.is_constant or x.varies_along(*range(node.rank)) or w.varies_along(*range(1, node.rank)):
        return None
    filters = np.asarray(ops.value_of(w.levels))
    if op.groups > 1 and filters.shape[1] == 1:
        return None  # a depthwise convolution has no matrix to multiply
    scale, multiple = x.scale * w.scale.swapaxes(0, 1), rewriter.context.traits.channel_multiple
    is_integer = _are_integers(x, w) and filters[0].size <= integer_matmul.MAX_TERMS
    if is_integer and (centred := integer_matmul.centred_filters(filters, w.zero)) is not None:
        op, image, centred = _staged(op, x, centred, multiple)
        product, offset = integer_matmul.convolution_and_offset(op, image, build.constant(x.zero), centred)
        return _scaled(node, product, scale, offset)
    if operands := _float8_operands(x, w, rewriter.context):
        op, image, filters = _staged(op, x, filters, multiple)
        return _scaled(node, Node(replace(op, operands=operands), [image, build.constant(filters)]), scale)
    return _in_halves(node, op, x, w, scale)


def _factor(node: Node) -> _Factor | None:
    """If the node is a view of bytes that are dequantised by known scales and zero points."""
    if isinstance(node.op, views.Transpose | views.Broadcast) and (inner := _factor(node.inputs[0])):
        levels = node.with_inputs([inner.levels])
        if (value := ops.value_of(inner.levels)) is not None:
            levels = build.constant(evaluate(levels, [value]))
        axes = node.op.axes if isinstance(node.op, views.Transpose) else None
        return _Factor(levels, *(each.transpose(axes) if axes else each for each in (inner.scale, inner.zero)))
    if not dequantises_bytes(node):
        return None
    levels, (scale, zero) = node.inputs[0], map(ops.value_of, node.inputs[1:])
    if scale is None or zero is None or zero.dtype != levels.dtype.numpy or levels.dtype.bits != 8:
        return None
    return _Factor(levels, compact(scale), compact(zero))


def _are_integers(*factors: _Factor) -> bool:
    return all(factor.levels.dtype in _INTEGERS for factor in factors)


def _float8_operands(a: _Factor, b: _Factor, context: Context) -> Operands | None:
    dtype = a.levels.dtype
    if dtype is not b.levels.dtype or dtype not in context.traits.float8_types or a.zero.any() or b.zero.any():
        return None
    return Operands(str(dtype))


def _in_halves(node: Node, op: ops.Contraction, a: _Factor, b: _Factor, scale: Array) -> Node | None:
    """Where there is no instruction for the bytes, and in attention. Levels are exact in either half type."""
    if not op.operands.dtype.is_half:
        op = replace(op, operands=Operands.F16)
    elif (a.scale == 1).all() and (b.scale == 1).all():
        return None
    centred = [quantisation.dequantise(each.levels, None, build.constant(each.zero)) for each in (a, b)]
    return _scaled(node, Node(op, centred), scale)


def _staged(conv: ops.Conv, x: _Factor, filters: Array, multiple: int) -> tuple[ops.Conv, Node, Array]:
    """A model's input is copied anyway, to be channels-last. That copy gets the padding, of channels too."""
    source = under_views(x.levels)
    if isinstance(source.op, Quantise):
        source = under_views(source.inputs[0])
    if not isinstance(source.op, ops.Input) or conv.groups > 1:
        return conv, x.levels, filters
    extra, unpadded = -filters.shape[1] % multiple, (0,) * len(conv.strides)
    pads = (0, 0, *conv.before), (0, extra, *conv.after)
    if isinstance(x.levels.op, Quantise) and _has_same_step(x.levels, x):
        padded = with_first(x.levels, build.pad(x.levels.inputs[0], *pads))
    else:
        padded = build.apply(Fn.COPY, build.pad(x.levels, *pads, float(x.zero.item())))
    filters = np.pad(filters, [(0, 0), (0, extra), *[(0, 0)] * len(unpadded)])
    return replace(conv, before=unpadded, after=unpadded), padded, filters


def _has_same_step(quantiser: Node, x: _Factor) -> bool:
    return [build.uniform_value(each) for each in quantiser.inputs[1:]] == [x.scale.item(), x.zero.item()]


def _scaled(node: Node, product: Node, scale: Array, offset: Node | None = None) -> Node:
    return quantisation.dequantise(product, build.constant(scale), offset, node.dtype)
