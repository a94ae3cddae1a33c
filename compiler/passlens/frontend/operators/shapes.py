"""Imports the operators that reshape, slice, pad or rearrange a tensor by a fixed rule."""

from __future__ import annotations

import itertools
import math
from typing import Literal

import numpy as np

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.statics import check_foldable
from passlens.ir import build
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.symbolic import equals, from_end, largest, least, maximum, minimum, varies
from passlens.ir.types import DType


@operator("Identity")
def identity(call: Call) -> Node:
    return call.inputs[0] or call[0]


@operator("Dropout")
def dropout(call: Call) -> list[Node]:
    if call.optional(2) and call.static(2).any() and (call.optional(1) is None or call.static(1).any()):
        raise Refusal("it is in training mode. Export the model in evaluation mode")
    return [call[0], build.full(call[0].shape, 1, DType.BOOL if call.opset >= 10 else call[0].dtype)]


@operator("Reshape")
def reshape(call: Call) -> Node:
    x, keep_zeros = call[0], call.attribute("allowzero", 0)
    shape = list(call.integers(1))
    for axis, size in enumerate(shape):
        # A 0 copies the input's size. Where the two are one length, it does not matter whether that is 0.
        if not keep_zeros and least(size) == 0 and (size,) != x.shape[axis : axis + 1] and not size:
            shape[axis] = x.shape[axis]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) and x.type.size % rest == 0:
        shape[shape.index(-1)] = x.type.size // rest
    return build.reshape(x, shape)


@operator("Flatten")
def flatten(call: Call) -> Node:
    x, axis = call[0], call.attribute("axis", 1)
    return build.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(call: Call) -> Node:
    x = call[0]
    given = call.integers(1, "axes", None)
    axes = build.axes_of((at for at, size in enumerate(x.shape) if equals(size, 1)) if given is None else given, x.rank)
    return build.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


@operator("Unsqueeze")
def unsqueeze(call: Call) -> Node:
    x, axes = call[0], call.integers(1, "axes")
    shape = list(x.shape)
    for axis in build.axes_of(axes, x.rank + len(axes)):
        shape.insert(axis, 1)
    return build.reshape(x, shape)


@operator("Transpose")
def transpose(call: Call) -> Node:
    return build.transpose(call[0], call.attribute("perm", range(call[0].rank)[::-1]))


@operator("Expand")
def expand(call: Call) -> Node:
    return build.broadcast(call[0], build.common_shape(call[0].shape, call.integers(1)))


@operator("Tile")
def tile(call: Call) -> Node:
    pairs = list(zip(call.integers(1), call[0].shape, strict=True))
    spread = build.reshape(call[0], itertools.chain.from_iterable((1, size) for _, size in pairs))
    return build.reshape(build.broadcast(spread, itertools.chain.from_iterable(pairs)), map(math.prod, pairs))


@operator("Concat")
def concat(call: Call) -> Node:
    return build.concat(call.operands, call.attribute("axis"))


@operator("Split")
def split(call: Call) -> list[Node]:
    x, parts = call[0], len(call.node.output)
    axis = build.axis_of(call.attribute("axis", 0), x.rank)
    total = x.shape[axis]
    each = -(-total // parts)
    sizes = call.integers(1, "split", None) or [maximum(minimum(each, total - part * each), 0) for part in range(parts)]
    require(sum(sizes) == total, f"the parts {list(sizes)} do not add up to axis {axis}", x.type)
    starts = itertools.accumulate(sizes, initial=0)
    return [build.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@operator("Slice")
def slice_(call: Call) -> Node:
    x, starts, ends = call[0], call.integers(1, "starts"), call.integers(2, "ends")
    axes, steps = call.integers(3, "axes", range(len(starts))), call.integers(4, default=[1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis := build.axis_of(axis, x.rank)]
        # With a negative step, ONNX clamps a start before the beginning to the first element. Python would take none.
        require(bool(step), "a step is 0")
        last = size if step > 0 else size - 1
        first = minimum(maximum(from_end(start, size), 0), last)
        end = minimum(maximum(from_end(end, size), 0 if step > 0 else -1), last)
        count = maximum(-((first - end) // step), 0)
        x = build.slice_axis(x, axis, first, count, step if largest(count) > 1 else 1)
    return x


@operator("Pad")
def pad(call: Call) -> Node:
    x, pads, mode = call[0], call.integers(1, "pads"), call.attribute("mode", "constant")
    before, after = [0] * x.rank, [0] * x.rank
    axes = [build.axis_of(axis, x.rank) for axis in call.integers(3, default=range(x.rank))]
    for axis, low, high in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        total, kept = x.shape[axis] + low + high, maximum(x.shape[axis] + minimum(low, 0) + minimum(high, 0), 0)
        require(total >= 0, f"the pads {list(pads)} remove more than there is", x.type)
        x = build.slice_axis(x, axis, maximum(-low, 0), kept)
        before[axis] = minimum(maximum(low, 0), total)
        after[axis] = total - kept - before[axis]
    if mode != "constant":
        require(mode in ("edge", "reflect", "wrap"), f"the mode '{mode}' is unknown")
        for axis in (axis for axis in axes if (before[axis], after[axis]) != (0, 0)):
            x = build.take(x, _padded_positions(x.shape[axis], before[axis], after[axis], mode), axis)
        return x
    if (fill := call.optional(2)) is None:
        return build.pad(x, before, after, call.attribute("value", 0))
    if (known := call.static_values.get(fill)) is not None:
        return build.pad(x, before, after, known.astype(x.dtype.compute.numpy).item())
    inside = build.pad(build.full(x.shape, True, DType.BOOL), before, after, False)
    return build.where(inside, build.pad(x, before, after), build.reshape(fill, ()))


def _padded_positions(size: int, before: int, after: int, mode: Literal["edge", "reflect", "wrap"]) -> Node:
    """Returns the position that each element of a padded axis comes from."""
    check_foldable(largest(size + before + after))
    if not varies(size, before, after):
        return build.constant(np.pad(np.arange(size), (before, after), mode))
    at = build.sub(build.iota((size + before + after,), 0), before)
    if mode == "edge":
        return build.clip(at, 0, size - 1)
    period = size if mode == "wrap" else maximum(2 * size - 2, 1)
    at = build.modulo(at, build.full((), period, DType.I64))
    return at if mode == "wrap" else build.apply(Fn.MIN, at, build.sub(period, at))


@operator("DepthToSpace")
def depth_to_space(call: Call) -> Node:
    (batch, channels, height, width), block = call[0].shape, call.attribute("blocksize")
    depth = channels // block**2
    if call.attribute("mode", "DCR") == "DCR":
        x = build.transpose(build.reshape(call[0], (batch, block, block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        x = build.transpose(build.reshape(call[0], (batch, depth, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return build.reshape(x, (batch, depth, height * block, width * block))


@operator("SpaceToDepth")
def space_to_depth(call: Call) -> Node:
    (batch, depth, height, width), block = call[0].shape, call.attribute("blocksize")
    x = build.reshape(call[0], (batch, depth, height // block, block, width // block, block))
    x = build.transpose(x, (0, 3, 5, 1, 2, 4) if call.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4))
    return build.reshape(x, (batch, depth * block**2, height // block, width // block))
