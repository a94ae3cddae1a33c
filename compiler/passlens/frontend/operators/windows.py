"""Sliding-window operators: convolution and pooling."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from passlens.frontend.call import Call, operator
from passlens.ir import build, ops
from passlens.ir.graph import Node
from passlens.ir.ops import Fold, require
from passlens.ir.types import Shape


@dataclass(frozen=True)
class Geometry:
    """Where the windows lie, with `auto_pad` resolved."""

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
            max((-(-size // stride) - 1) * stride + (tap - 1) * dilation + 1 - size, 0)
            for size, tap, stride, dilation in zip(x.shape[2:], taps, strides, dilations, strict=True)
        ]
        less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        return cls(taps, strides, dilations, *((less, more) if rule == "SAME_UPPER" else (more, less)))

    def rounded_up(self, sizes: Shape) -> Geometry:
        """With the extra padding of `ceil_mode`. A window that would start in the padding is still left out."""
        after = []
        for size, (tap, stride, dilation, low, high) in zip(sizes, self.axes(), strict=True):
            span = (tap - 1) * dilation + 1
            count = math.ceil((size + low + high - span) / stride) + 1
            count -= (count - 1) * stride >= size + low
            after.append(max((count - 1) * stride + span - size - low, 0))
        return dataclasses.replace(self, after=tuple(after))

    def axes(self) -> list[tuple[int, int, int, int, int]]:
        return list(zip(self.taps, self.strides, self.dilations, self.before, self.after, strict=True))


@operator("Conv")
def conv(call: Call) -> Node:
    x, w = call[0], call[1]
    at = Geometry.read(call, w.shape[2:])
    operands = ops.MATRIX_TYPES.get(x.dtype, ops.Operands.F32)
    op = ops.Conv(operands, at.strides, at.dilations, at.before, at.after, call.attribute("group", 1))
    result = Node(op, [x, w]) if x.dtype in ops.MATRIX_TYPES else build.conv_as_reduction(x, w, op)
    return build.add(result, build.per_channel(bias, x.rank)) if (bias := call.optional(2)) else result


def _pool(call: Call, fold: Fold) -> tuple[Node, Geometry]:
    x = call[0]
    declared = Geometry.read(call, call.attribute("kernel_shape"))
    at = declared.rounded_up(x.shape[2:]) if call.attribute("ceil_mode", 0) else declared
    patches = build.windows(x, at.taps, at.strides, at.dilations, at.before, at.after, fold.identity(x.dtype))
    return build.reshape(build.reduce(fold, patches, range(x.rank, patches.rank)), patches.shape[: x.rank]), declared


@operator("MaxPool")
def max_pool(call: Call) -> Node:
    return _pool(call, Fold.MAX)[0]


@operator("AveragePool")
def average_pool(call: Call) -> Node:
    total, at = _pool(call, Fold.SUM)
    counts = np.ones((), np.int64)
    for size, windows, (tap, stride, dilation, low, high) in zip(
        call[0].shape[2:], total.shape[2:], at.axes(), strict=True
    ):
        first, end = (-low, size + high) if call.attribute("count_include_pad", 0) else (0, size)
        covered = np.arange(windows)[:, None] * stride + np.arange(tap) * dilation - low
        along = ((covered >= first) & (covered < end)).sum(axis=1)
        counts = counts[..., None] * (along if along.min() < along.max() else along[:1])
    return build.div(total, build.constant(counts, total.dtype))


@operator("GlobalAveragePool")
def global_average_pool(call: Call) -> Node:
    return build.mean(call[0], range(2, call[0].rank))


@operator("GlobalMaxPool")
def global_max_pool(call: Call) -> Node:
    return build.reduce(Fold.MAX, call[0], range(2, call[0].rank))
