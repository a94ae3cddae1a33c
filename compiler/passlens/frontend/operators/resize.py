"""Imports Resize and Upsample.

The axes are resized one after another, using tables of indices and weights that are computed at compile time.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from msgspec import Struct

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.statics import check_foldable
from passlens.ir import build
from passlens.ir.build import cast, reshape
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.symbolic import combine, largest, varies
from passlens.ir.types import Array, DType

# A sum of up to this many taps is written out. It is then pointwise, and can share a kernel with other work.
_MAX_WRITTEN_TAPS = 4


class _Axis(Struct, frozen=True):
    """How one axis is resized."""

    number: int
    size: int
    resized: int
    scale: float
    region: tuple[float, float]
    scale_is_stored: bool  # the model gives the scale as a float32, so it is not the ratio of two sizes
    length: int  # in an import for a range, the varying size of the result; the two sizes above are the largest

    def table(self, values: Array, dtype: DType | None = None) -> Node:
        """Returns a constant with a row for each element of the result."""
        return build.slice_axis(build.constant(values, dtype), 0, 0, self.length)


@operator("Resize", "Upsample")
def resize(call: Call) -> Node:
    source, mode = call[0], call.attribute("mode", "nearest")
    require(mode in ("nearest", "linear", "bilinear", "cubic"), f"the mode '{mode}' is unknown")
    rule = call.attribute("coordinate_transformation_mode", "half_pixel" if call.opset >= 11 else "asymmetric")
    x = source if mode == "nearest" else cast(source, source.dtype.compute if source.dtype.is_float else DType.F32)
    outside = np.zeros((), bool)
    # Axes that shrink go first, which leaves less work for the others. An outer axis interpolates whole rows, which is
    # fast, so it is the first to shrink and the last to grow.
    for axis in sorted(_axes(call, rule), key=lambda x: (0, x.number) if x.scale < 1 else (1, -x.number)):
        check_foldable(axis.resized)
        points = _source_points(axis, rule)
        if np.array_equal(points, np.arange(axis.size)):
            continue
        if rule == "tf_crop_and_resize":
            outside = outside | ((points < 0) | (points > axis.size - 1)).reshape(-1, *[1] * (x.rank - axis.number - 1))
        x = (
            _nearest(call, x, axis, points, rule)
            if mode == "nearest"
            else _interpolate(call, x, axis, points, mode == "cubic")
        )
    if outside.any():
        x = build.where(build.constant(outside), call.attribute("extrapolation_value", 0.0), x)
    if x.dtype.is_float and not source.dtype.is_float:
        x = build.clip(build.apply(Fn.ROUND, x), *source.dtype.limits)
    return cast(x, source.dtype)


def _axes(call: Call, rule: str) -> list[_Axis]:
    x = call[0]
    numbers = [build.axis_of(axis, x.rank) for axis in call.attribute("axes", range(x.rank))]
    sizes, count = [x.shape[axis] for axis in numbers], len(numbers)
    region = call.static(1).tolist() if rule == "tf_crop_and_resize" else [0.0] * count + [1.0] * count
    by_sizes = (given := call.optional(3)) is not None and given.type.size > 0
    if by_sizes:
        resized = list(call.integers(3))
        scales = [largest(new) / largest(old) if old else 1.0 for new, old in zip(resized, sizes, strict=True)]
        if (policy := call.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * count
            resized = [math.floor(scales[0] * size + 0.5) for size in sizes]
    else:
        scales = call.attribute("scales", None) or call.static(2 if call.opset >= 11 else 1).tolist()
        require(len(scales) == count and min(scales) > 0, f"the scales {list(scales)} do not fit", x.type)
        # In float32, as the scales are stored: 10 times 0.7 is then 7.
        resized = [combine(_scaled, size, scale).as_size() for size, scale in zip(sizes, scales, strict=True)]
    for size, new, scale in zip(sizes, resized, scales, strict=True):
        if varies(size, new) and not (
            new == size * round(scale) and scale == round(scale) and _is_local(call, rule, scale)
        ):
            raise Refusal("its weights would depend on the size. Resize by a whole factor, or give it one size")
    regions = zip(region[:count], region[count:], strict=True)
    parts = zip(numbers, map(largest, sizes), map(largest, resized), scales, regions, strict=True)
    return [_Axis(*own, not by_sizes, length) for own, length in zip(parts, resized, strict=True)]


def _scaled(size: Array, scale: float) -> Array:
    return np.asarray(np.asarray(size, np.float32) * np.float32(scale)).astype(np.int64)


def _is_local(call: Call, rule: str, scale: float) -> bool:
    """Returns whether, at a whole scale, an element's sources and weights are the same for an axis of any size."""
    if scale == 1:
        return rule not in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
    return rule in ("asymmetric", "half_pixel", "pytorch_half_pixel") and not call.attribute("exclude_outside", 0)


def _source_points(axis: _Axis, rule: str, dtype: type[np.floating[Any]] = np.float64) -> Array:
    """Returns the input coordinate of each output element along the axis."""
    at, last, exact = np.arange(axis.resized, dtype=dtype), axis.size - 1, axis.size * axis.scale
    (start, end), centred = axis.region, (at + 0.5) / axis.scale - 0.5
    match rule:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            # As in ONNX Runtime, only the shift and the sum are rounded. The middle element is often on a boundary.
            shift = dtype(axis.size / 2) * (1 - dtype(axis.resized) / dtype(exact))
            return np.asarray(shift + (at.astype(np.float64) + 0.5) / axis.scale - 0.5, dtype)
        case "pytorch_half_pixel":
            return centred if axis.resized > 1 else at
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return at / axis.scale
        case "align_corners":
            return at * last / (axis.resized - 1) if axis.resized > 1 else at
        case "tf_crop_and_resize":
            share = at / (axis.resized - 1) if axis.resized > 1 else at + 0.5
            return (start + share * (end - start)) * last
    raise ValueError(f"the coordinate transformation '{rule}' is unknown")


def _nearest(call: Call, x: Node, axis: _Axis, points: Array, rule: str) -> Node:
    if axis.scale_is_stored:
        # As in other runtimes, float32 rounding then decides on which side of a boundary a point falls.
        points = _source_points(axis, rule, np.float32).astype(np.float64)
    else:
        halves = np.rint(points * 2) / 2
        points = np.where(np.abs(points - halves) <= 1e-7 * (1 + np.abs(points)), halves, points)
    old_rule = "floor" if axis.scale >= 1 else "ceil"
    rounded = {
        "round_prefer_floor": np.ceil(points - 0.5),
        "round_prefer_ceil": np.floor(points + 0.5),
        "floor": np.floor(points),
        "ceil": np.ceil(points),
    }[call.attribute("nearest_mode", "round_prefer_floor" if call.opset >= 11 else old_rule)]
    picked, repeats = rounded.clip(0, axis.size - 1).astype(np.int32), axis.resized // axis.size
    if not np.array_equal(picked, np.arange(axis.size).repeat(repeats)):
        return build.take(x, axis.table(picked), axis.number)
    return _repeated(x, axis)


def _repeated(x: Node, axis: _Axis) -> Node:
    """Resizes one axis by a whole factor, by repeating each element."""
    outer, size, inner = x.shape[: axis.number], x.shape[axis.number], x.shape[axis.number + 1 :]
    repeated = build.broadcast(reshape(x, (*outer, size, 1, *inner)), (*outer, size, axis.resized // axis.size, *inner))
    return reshape(repeated, (*outer, axis.length, *inner))


def _interpolate(call: Call, x: Node, axis: _Axis, points: Array, cubic: bool) -> Node:
    """Resizes one axis by linear or cubic interpolation, as a weighted sum of gathers."""
    squeeze = min(axis.scale, 1) if call.attribute("antialias", 0) else 1
    radius = math.ceil((2 if cubic else 1) / squeeze)
    taps = np.floor(points)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(taps - points[:, None]) * squeeze
    weights = np.maximum(1 - distance, 0)
    if cubic:
        a = call.attribute("cubic_coeff_a", -0.75)
        lobe = np.where(distance < 2, a * (((distance - 5) * distance + 8) * distance - 4), 0)
        weights = np.where(distance <= 1, ((a + 2) * distance - a - 3) * distance**2 + 1, lobe)
    if call.attribute("exclude_outside", 0):
        weights = weights * ((taps >= 0) & (taps < axis.size))
    total = weights.sum(axis=1, keepdims=True)
    weights = (weights / np.where(total == 0, 1, total)).reshape(*taps.shape, *[1] * (x.rank - axis.number - 1))
    sources = taps.clip(0, axis.size - 1)
    if axis.size == 1 and total.all():
        return _repeated(x, axis)
    if 2 * radius <= _MAX_WRITTEN_TAPS:
        pixels = (build.take(x, axis.table(tap, DType.I32), axis.number) for tap in sources.T)
        shares = (axis.table(tap, x.dtype) for tap in weights.swapaxes(0, 1))
        return functools.reduce(build.add, map(build.mul, pixels, shares))
    neighbours = build.take(x, axis.table(sources, DType.I32), axis.number)
    interpolated = build.reduce(ReduceOp.SUM, build.mul(neighbours, axis.table(weights, x.dtype)), [axis.number + 1])
    return reshape(interpolated, (*x.shape[: axis.number], axis.length, *x.shape[axis.number + 1 :]))
