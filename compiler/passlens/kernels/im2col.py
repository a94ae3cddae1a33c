"""Finds the convolutions whose image TMA can load in its im2col mode, and describes both operands for it.

One such copy loads one tap's channels for a run of output pixels, with zeros for the padding. The run may go on into
the next row or image, so a tile is as full as a GEMM's.
"""

from __future__ import annotations

import math

from msgspec import Struct

from passlens.ir.index import ZERO, Bound, Guard, Index, Var, flatten
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Convolution, Kernel, Load, Matmul
from passlens.kernels.tma_views import ALIGNMENT, MAX_ELEMENTS, operand_view
from passlens.runtime.binary import Im2col, TensorMap

# TMA also has a rank of 3. It is left to the other maps, so that a copy's rank tells whether it is in im2col mode.
RANKS = (4, 5)
_MAX_STEP = 8
_LEAST_SKIPPED = 0.05


class Axis(Struct, frozen=True):
    """An axis of the image. Output pixel `p` reads position `p * step + t * dilation - before` for tap `t`."""

    pixels: int
    size: int
    stride: int  # in memory
    taps: int = 1
    step: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def upper(self) -> int:
        """How far the last pixel's first tap lies beyond the last position."""
        return (self.pixels - 1) * self.step - self.before - (self.size - 1)


class Im2colOperands(Struct, frozen=True):
    """A convolution's operands as tensor maps that still lack their boxes.

    The image is `axes` by channels, and the matmul's batch and rows together count through those axes' pixels. The
    filters are [taps, filters of all groups, channels].
    """

    axes: tuple[Axis, ...]
    image: TensorMap
    filters: TensorMap

    @property
    def taps(self) -> int:
        return self.filters.shape[0]

    @property
    def channels(self) -> int:
        return self.filters.shape[-1]

    def steps(self, depth: int) -> int:
        """Returns the steps along K, each of which takes up to `depth` channels of one tap."""
        return self.taps * ceil_div(self.channels, depth)

    @property
    def tap_rows(self) -> tuple[Axis, int]:
        """The outermost axis with several taps, and the pixels in one step along it."""
        number = next((number for number, axis in enumerate(self.axes) if axis.taps > 1), -1)
        return self.axes[number], math.prod(axis.pixels for axis in self.axes[number:][1:])

    def skipped_share(self, rows: int) -> float:
        """Estimates the share of steps that are padding for a whole tile of these rows, or returns 0 if it is small."""
        axis, line = self.tap_rows
        starts = (tap * axis.dilation - axis.before for tap in range(axis.taps))
        outside = (max(-start, start + axis.pixels * axis.step - axis.size) / axis.step for start in starts)
        skipped = sum(min(max(pixels - rows / line, 0), axis.pixels) for pixels in outside)
        share = skipped / (axis.taps * axis.pixels)
        return share if share >= _LEAST_SKIPPED and axis.taps > 1 else 0


def im2col_operands(kernel: Kernel, core: Matmul) -> Im2colOperands | None:
    """Returns the operands' tensor maps, or None if this is no convolution of an image that TMA can load."""
    shape, image = core.convolution, kernel.values[core.a]
    weights = operand_view(kernel, core.b, core.operands, core.batch, (core.k, core.n))
    if not (shape and weights and isinstance(image, Load) and image.fill == 0):
        return None
    terms, taps, buffer = core.k.extent, math.prod(shape.taps), kernel.buffers[image.buffer]
    dense_filters = flatten([Index.of(each) for each in (core.batch, core.n, core.k)], (1, core.n.extent, terms))
    loaded_filters = Index(tuple(zip(weights.axes, weights.strides, strict=True)))
    if buffer.dtype is not core.operands.dtype or terms != taps * shape.channels or loaded_filters != dense_filters:
        return None
    if not (found := _image_axes(core, shape, image)):
        return None
    start, axes = found
    inner = axes[1:]
    path = Im2col(tuple(-x.before for x in inner), tuple(x.upper for x in inner), tuple(x.step for x in inner))
    sizes = (*(x.size for x in axes), shape.channels)
    strides = (*(x.stride if x.size > 1 else ALIGNMENT for x in axes), 1)
    end = start + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    is_aligned = all(x >= 0 and x * buffer.dtype.size % ALIGNMENT == 0 for x in (start, shape.channels, *strides[:-1]))
    if not (is_aligned and end < buffer.size <= MAX_ELEMENTS and _is_within_limits(axes, path)):
        return None
    filters = (taps, core.batch.extent * core.n.extent, shape.channels)
    return Im2colOperands(
        axes,
        TensorMap(image.buffer, start, sizes, strides, (), im2col=path),
        TensorMap(weights.buffer, weights.offset, filters, (shape.channels, terms, 1), ()),
    )


def _is_within_limits(axes: tuple[Axis, ...], path: Im2col) -> bool:
    limit = 2**path.bits
    return (
        len(axes) + 1 in RANKS
        and axes[0].size <= 2**path.COORDINATE_BITS
        and max(path.steps) <= _MAX_STEP
        and all(-limit <= 2 * corner < limit for corner in (*path.lower, *path.upper))
        and all((axis.taps - 1) * axis.dilation < limit for axis in axes)
    )


def _image_axes(core: Matmul, shape: Convolution, image: Load) -> tuple[int, tuple[Axis, ...]] | None:
    """Returns the image's first element and its axes, if the load reads a strided array with zeros around it."""
    images, *pixels = (Var(f"pixel{axis}", size) for axis, size in enumerate(shape.pixels))
    taps = [Var(f"tap{axis}", size) for axis, size in enumerate(shape.taps)]
    channel = Var("channel", shape.channels)
    parts = {core.m: _joined(images, *pixels), core.k: _joined(*taps, channel)}
    index = image.index.substitute(parts)
    bounds = tuple(Bound(bound.index.substitute(parts), bound.limit) for bound in image.guard)
    scales = dict(index.terms)

    # A group is an axis too, so that no copy reaches into the next group's channels.
    outer = [core.batch, images] if core.batch.extent > 1 or len(pixels) == 1 else [images]
    axes = [Axis(each.extent, each.extent, scales.get(each, 0)) for each in outer]
    rebuilt = sum((Index.of(each) * scales.get(each, 0) for each in outer), Index.of(channel))
    for pixel, tap, step, dilation in zip(pixels, taps, shape.strides, shape.dilations, strict=True):
        step = step if pixel.extent > 1 else 1
        reach = Index.of(pixel) * step + Index.of(tap) * dilation
        own, bounds = _bound_along(reach, bounds)
        stride = scales.get(pixel, 0) // step or scales.get(tap, 0) // dilation
        axes.append(Axis(pixel.extent, own.limit, stride, tap.extent, step, dilation, -own.index.constant))
        rebuilt += own.index * stride
    start = index - rebuilt
    if start.terms or bounds or any(axis.stride == 0 and axis.size > 1 for axis in axes):
        return None
    return start.constant, tuple(axes)


def _joined(*digits: Var) -> Index:
    return flatten([Index.of(digit) for digit in digits], [digit.extent for digit in digits])


def _bound_along(reach: Index, bounds: Guard) -> tuple[Bound, Guard]:
    """Returns the bound on the positions along one axis, and the other bounds. An axis with no padding has none yet."""
    for bound in bounds:
        if reach != ZERO and bound.index.terms == reach.terms:
            return bound, tuple(other for other in bounds if other is not bound)
    return Bound(reach, reach.high + 1), bounds
