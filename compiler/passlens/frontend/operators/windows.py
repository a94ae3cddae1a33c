"""Imports the sliding-window operators: convolution and pooling."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.operators.norms import lp_norm
from passlens.frontend.statics import check_foldable
from passlens.ir import build, ops
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.symbolic import maximum, minimum, varies
from passlens.ir.types import DType, Shape


class Geometry(Struct, frozen=True):
    """The kernel shape (`taps`), strides, dilations and padding of a window, with `auto_pad` resolved."""

    taps: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape

    @classmethod
    def read(cls, call: Call, taps: Shape) -> Geometry:
        x, rank = call[0], len(taps)
        require(x.rank == rank + 2 and rank > 0, f"a window of {list(taps)} does not fit the input's rank", x.type)
        strides, dilations = call.attribute("strides", (1,) * rank), call.attribute("dilations", (1,) * rank)
        pads, rule = call.attribute("pads", (0,) * 2 * rank), call.attribute("auto_pad", "NOTSET")
        require(len(pads) == 2 * rank and min(pads) >= 0, f"the pads {list(pads)} do not fit", x.type)
        if not rule.startswith("SAME"):
            return cls(taps, strides, dilations, pads[:rank], pads[rank:])
        totals = [
            maximum((-(-size // stride) - 1) * stride + (tap - 1) * dilation + 1 - size, 0)
            for size, tap, stride, dilation in zip(x.shape[2:], taps, strides, dilations, strict=True)
        ]
        less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        return cls(taps, strides, dilations, *((less, more) if rule == "SAME_UPPER" else (more, less)))

    def rounded_up(self, sizes: Shape) -> Geometry:
        """Returns the geometry with the padding that `ceil_mode` adds. No window may start in the end padding."""
        after = []
        for size, (tap, stride, dilation, low, high) in zip(sizes, self.axes(), strict=True):
            span = (tap - 1) * dilation + 1
            count = -((span - size - low - high) // stride) + 1
            count -= minimum(maximum((count - 1) * stride - size - low + 1, 0), 1)  # if the last one starts too late
            after.append(maximum((count - 1) * stride + span - size - low, 0))
        return replace(self, after=tuple(after))

    def axes(self) -> list[tuple[int, int, int, int, int]]:
        """Returns the kernel size, stride, dilation, and padding before and after, for each spatial axis."""
        return list(zip(self.taps, self.strides, self.dilations, self.before, self.after, strict=True))


def convolution_op(call: Call, x: Node, w: Node) -> ops.Conv:
    at, operands = Geometry.read(call, w.shape[2:]), ops.MATRIX_TYPES.get(x.dtype, ops.Operands.F32)
    return ops.Conv(operands, at.strides, at.dilations, at.before, at.after, call.attribute("group", 1))


def convolve(x: Node, w: Node, op: ops.Conv) -> Node:
    """Returns a convolution node, or an equivalent reduction for a type that the matmul kernels do not take."""
    return Node(op, [x, w]) if x.dtype in ops.MATRIX_TYPES else build.conv_as_reduction(x, w, op)


@operator("Conv")
def conv(call: Call) -> Node:
    result = convolve(call[0], call[1], convolution_op(call, call[0], call[1]))
    return build.add(result, build.per_channel(bias, result.rank)) if (bias := call.optional(2)) else result


def _patches(call: Call, x: Node, fill: float) -> Node:
    at = Geometry.read(call, call.attribute("kernel_shape"))
    at = at.rounded_up(x.shape[2:]) if call.attribute("ceil_mode", 0) else at
    for size, (tap, _, dilation, low, high) in zip(x.shape[2:], at.axes(), strict=True):
        if size + low + high <= (tap - 1) * dilation:  # ONNX Runtime pools what there is, or gives an empty result
            raise Refusal(
                f"its window {list(at.taps)} is larger than its input {list(x.shape[2:])}. Use a larger input"
            )
    return build.windows(x, at.taps, at.strides, at.dilations, at.before, at.after, fill)


def _pool(call: Call, x: Node, reduce_op: ReduceOp) -> Node:
    patches = _patches(call, x, reduce_op.identity(x.dtype))
    return build.reshape(build.reduce(reduce_op, patches, range(x.rank, patches.rank)), patches.shape[: x.rank])


@operator("MaxPool")
def max_pool(call: Call) -> list[Node]:
    x = call[0]
    top = _pool(call, x, ReduceOp.MAX)
    if not call.wants(1):
        return [top]
    space, no_position = x.shape[2:], x.type.size
    area = math.prod(space)
    check_foldable(int(area))
    positions = _patches(call, build.constant(np.arange(area).reshape(1, 1, *space)), no_position)
    values = _patches(call, x, ReduceOp.MAX.identity(x.dtype))
    hit = build.apply(Fn.EQ, values, build.reshape(top, (*top.shape, *[1] * len(space))))
    hit = build.apply(Fn.OR, hit, build.apply(Fn.ISNAN, values)) if x.dtype.is_float else hit
    first = build.reshape(
        build.reduce(ReduceOp.MIN, build.where(hit, positions, no_position), range(x.rank, hit.rank)), top.shape
    )
    if call.attribute("storage_order", 0):
        first = build.take(build.constant(np.arange(area).reshape(space, order="F").reshape(-1)), first, 0)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(space))
    return [top, build.add(first, build.constant(planes * area))]


@operator("LpPool")
def lp_pool(call: Call) -> Node:
    return build.cast(lp_norm(call[0], call.attribute("p", 2), lambda x: _pool(call, x, ReduceOp.SUM)), call[0].dtype)


@operator("GlobalLpPool")
def global_lp_pool(call: Call) -> Node:
    norm = lp_norm(call[0], call.attribute("p", 2), lambda x: build.reduce(ReduceOp.SUM, x, range(2, x.rank)))
    return build.cast(norm, call[0].dtype)


@operator("AveragePool")
def average_pool(call: Call) -> Node:
    total = _pool(call, build.cast(call[0], call[0].dtype.compute), ReduceOp.SUM)
    at = Geometry.read(call, call.attribute("kernel_shape"))
    if varies(*call[0].shape[2:]):
        return build.cast(build.div(total, _varying_counts(call, at, total)), call[0].dtype)
    counts = np.ones((), np.int64)
    for size, windows, (tap, stride, dilation, low, high) in zip(
        call[0].shape[2:], total.shape[2:], at.axes(), strict=True
    ):
        first, end = (-low, size + high) if call.attribute("count_include_pad", 0) else (0, size)
        covered = np.arange(windows)[:, None] * stride + np.arange(tap) * dilation - low
        if dilation > 1 and call.attribute("count_include_pad", 0) and covered.max() >= end:
            raise Refusal(
                "ONNX's tests and ONNX Runtime disagree on how to count a dilated window that ceil_mode lets hang "
                "over the edge. Export it with explicit pads"
            )
        along = ((covered >= first) & (covered < end)).sum(axis=1)
        counts = counts[..., None] * (along if along.min() < along.max() else along[:1])
    return build.cast(build.div(total, build.constant(counts, total.dtype)), call[0].dtype)


def _varying_counts(call: Call, at: Geometry, total: Node) -> Node:
    """Returns how many elements each window of an average pool counts, where the input's size varies."""
    if max(at.dilations) > 1:
        raise Refusal("it is dilated, and its input's size varies. Give it one size")
    counts, axes = build.constant(1, DType.I64), zip(call[0].shape[2:], total.shape[2:], at.axes(), strict=True)
    for size, windows, (tap, stride, _, low, high) in axes:
        first, end = (-low, size + high) if call.attribute("count_include_pad", 0) else (0, size)
        start = build.sub(build.mul(build.iota((windows,), 0), stride), low)
        along = build.sub(build.apply(Fn.MIN, build.add(start, tap), end), build.apply(Fn.MAX, start, first))
        counts = build.mul(build.reshape(counts, (*counts.shape, 1)), build.apply(Fn.MAX, along, 0))
    return build.cast(counts, total.dtype)


@operator("GlobalAveragePool")
def global_average_pool(call: Call) -> Node:
    return build.mean(call[0], range(2, call[0].rank))


@operator("GlobalMaxPool")
def global_max_pool(call: Call) -> Node:
    return build.reduce(ReduceOp.MAX, call[0], range(2, call[0].rank))
