"""Imports the operators that sample an image at computed positions: GridSample, RoiAlign and DeformConv."""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.operators.windows import Geometry, convolution_op
from passlens.ir import build, views
from passlens.ir.build import add, apply, cast, div, mul, reshape, sub, where
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp, require
from passlens.ir.types import DType

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_CUBIC = -0.75


@operator("GridSample")
def grid_sample(call: Call) -> Node:
    x, grid = call[0], cast(call[1], call[1].dtype.compute)
    space, points = x.shape[2:], math.prod(grid.shape[1:-1])
    fits = grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(space))
    require(fits, "the grid does not fit the input", x.type, grid.type)
    taps, aligned = _TAPS[call.attribute("mode", "linear")], call.attribute("align_corners", 0)
    padding = call.attribute("padding_mode", "zeros")
    require(padding in ("zeros", "border", "reflection"), f"the padding mode '{padding}' is unknown")
    grid = reshape(grid, (x.shape[0], 1, points, len(space)))
    neighbours = []
    for axis, size in enumerate(space):
        unit = build.slice_axis(grid, 3, len(space) - 1 - axis, 1)
        at = div(mul(add(unit, 1), size - 1), 2) if aligned else div(sub(mul(add(unit, 1), size), 1), 2)
        if taps < 4:
            at = _apply_padding_mode(at, size, padding, aligned)
        positions, weights = _neighbours(at, taps)
        neighbours.append((_apply_padding_mode(positions, size, padding, aligned) if taps == 4 else positions, weights))
    return cast(reshape(_sample(x, neighbours), (*x.shape[:2], *call[1].shape[1:-1])), x.dtype)


def _apply_padding_mode(at: Node, size: int, padding: str, aligned: bool) -> Node:
    low, span = (0, size - 1) if aligned else (-0.5, size)
    if padding == "reflection" and span:
        phase = apply(Fn.REM, apply(Fn.ABS, sub(at, low)), 2 * span)
        at = add(apply(Fn.MIN, phase, sub(2 * span, phase)), low)
    return at if padding == "zeros" else build.clip(at, 0, size - 1)


def _neighbours(at: Node, taps: int) -> tuple[Node, Node]:
    """Returns the integer positions around each point [..., 1] and their weights, both as [..., taps]."""
    if taps == 1:
        return apply(Fn.ROUND, at), build.full(at.shape, 1, at.dtype)
    positions = add(apply(Fn.FLOOR, at), build.constant(range(1 - taps // 2, 1 + taps // 2), at.dtype))
    distance = apply(Fn.ABS, sub(positions, at))
    if taps == 2:
        return positions, sub(1, distance)
    near = add(mul(mul(sub(mul(distance, _CUBIC + 2), _CUBIC + 3), distance), distance), 1)
    return positions, where(
        apply(Fn.LE, distance, 1), near, mul(mul(mul(sub(distance, 1), sub(distance, 2)), sub(distance, 2)), _CUBIC)
    )


def _sample(x: Node, neighbours: Sequence[tuple[Node, Node]], reduce_op: ReduceOp = ReduceOp.SUM) -> Node:
    """Interpolates an image at some points, and returns [N, C, points].

    `neighbours` holds positions and weights [N, 1, points, taps] for each spatial axis.
    """
    lead, dtype = neighbours[0][0].shape[:3], x.dtype.compute if x.dtype.is_float else DType.F32
    flat, weight, inside = build.full((), 0, DType.I64), build.full((), 1, dtype), build.constant(True)
    for axis, (size, (positions, weights)) in enumerate(zip(x.shape[2:], neighbours, strict=True)):
        shape = (*lead, *(positions.shape[3] if other == axis else 1 for other in range(len(neighbours))))
        positions = reshape(positions, shape)
        valid = apply(Fn.AND, apply(Fn.LE, 0, positions), apply(Fn.LT, positions, size))
        flat = add(mul(flat, size), cast(where(valid, positions, 0), DType.I64))
        weight, inside = mul(weight, cast(reshape(weights, shape), dtype)), apply(Fn.AND, inside, valid)
    count = math.prod(flat.shape[2:])
    planes = reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    taken = Node(views.Take(2), [planes, build.broadcast(reshape(flat, (lead[0], 1, count)), (*x.shape[:2], count))])
    terms = where(inside, mul(cast(reshape(taken, (*x.shape[:2], *flat.shape[2:])), dtype), weight), 0)
    return reshape(build.reduce(reduce_op, terms, range(3, terms.rank)), (*x.shape[:2], lead[2]))


@operator("RoiAlign")
def roi_align(call: Call) -> Node:
    if (ratio := call.attribute("sampling_ratio", 0)) <= 0:
        raise Refusal("the number of its samples depends on the boxes. Export it with a positive sampling_ratio")
    images, count = build.take(call[0], call[2], 0), call[1].shape[0]
    rule = call.attribute("coordinate_transformation_mode", "half_pixel" if call.opset >= 16 else "output_half_pixel")
    boxes = mul(cast(call[1], call[1].dtype.compute), call.attribute("spatial_scale", 1.0))
    boxes = reshape(sub(boxes, 0.5) if rule == "half_pixel" else boxes, (count, 4, 1, 1))
    bins = call.attribute("output_height", 1), call.attribute("output_width", 1)
    grid, neighbours = (count, 1, bins[0] * ratio, bins[1] * ratio), []
    for axis, size in enumerate(images.shape[2:]):
        start, end = (build.slice_axis(boxes, 1, corner - axis, 1) for corner in (1, 3))
        extent = sub(end, start) if rule == "half_pixel" else apply(Fn.MAX, sub(end, start), 1)
        steps = add(cast(build.iota(grid[2:], axis), boxes.dtype), 0.5)
        at = reshape(add(start, mul(steps, div(extent, grid[2 + axis]))), (count, 1, grid[2] * grid[3], 1))
        positions, weights = _neighbours(build.clip(at, 0, size - 1), 2)
        neighbours.append((positions, where(apply(Fn.AND, apply(Fn.LE, -1, at), apply(Fn.LE, at, size)), weights, 0)))
    reduce_op = ReduceOp.MAX if call.attribute("mode", "avg") == "max" else ReduceOp.SUM
    samples = reshape(_sample(images, neighbours, reduce_op), (*images.shape[:2], bins[0], ratio, bins[1], ratio))
    pooled = build.reduce(reduce_op, samples, [3, 5]) if reduce_op is ReduceOp.MAX else build.mean(samples, [3, 5])
    return cast(reshape(pooled, (*images.shape[:2], *bins)), images.dtype)


@operator("DeformConv")
def deformable_conv(call: Call) -> Node:
    """Imports DeformConv. It samples each tap of each window at its offset, and applies the filters in one matmul."""
    x, w, at = call[0], call[1], Geometry.read(call, call[1].shape[2:])
    conv, planes = convolution_op(call, x, w), x.shape[0] * call.attribute("offset_group", 1)
    shape = conv.infer(x.type, w.type).shape
    space, taps, pixels = shape[2:], math.prod(at.taps), math.prod(shape[2:])
    offsets = reshape(cast(call[2], x.dtype.compute), (planes, *at.taps, len(space), *space))
    neighbours = []
    for axis, (tap, stride, dilation, low, _) in enumerate(at.axes()):
        along_taps = build.iota([tap if other == axis else 1 for other in range(2 * len(space) + 1)], axis)
        along_pixels = build.iota([space[axis], *[1] * (len(space) - axis - 1)], 0)
        regular = cast(add(mul(along_taps, dilation), sub(mul(along_pixels, stride), low)), offsets.dtype)
        moved = add(regular, build.slice_axis(offsets, len(space) + 1, axis, 1))
        neighbours.append(_neighbours(reshape(moved, (planes, 1, taps * pixels, 1)), 2))
    samples = _sample(reshape(x, (planes, math.prod(x.shape[:2]) // planes, *x.shape[2:])), neighbours)
    if mask := call.optional(4):
        samples = mul(samples, reshape(cast(mask, samples.dtype), (planes, 1, taps * pixels)))
    columns = reshape(cast(samples, x.dtype), (x.shape[0], conv.groups, w.shape[1] * taps, pixels))
    filters = reshape(w, (conv.groups, w.shape[0] // conv.groups, w.shape[1] * taps))
    result = reshape(build.matmul(filters, columns), shape)
    return add(result, build.per_channel(bias, result.rank)) if (bias := call.optional(3)) else result
