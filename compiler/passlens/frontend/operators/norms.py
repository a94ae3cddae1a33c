"""Imports the normalisation operators. Their statistics are computed in at least float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import onnx

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.element_types import element_type
from passlens.ir import build, views
from passlens.ir.build import add, apply, cast, div, mul, per_channel, sub
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, ReduceOp


def _inverse_root(call: Call, mean_square: Node) -> Node:
    return div(1, apply(Fn.SQRT, add(mean_square, call.attribute("epsilon", 1e-5))))


def _standardise(call: Call, x: Node, axes: Iterable[int]) -> tuple[Node, Node, Node]:
    """Returns the standardised tensor, its mean, and its inverse standard deviation."""
    x, axes = cast(x, x.dtype.compute), tuple(axes)
    mean = build.mean(x, axes)
    centred = sub(x, mean)
    scale = _inverse_root(call, build.mean(mul(centred, centred), axes))
    return mul(centred, scale), mean, scale


def _affine(x: Node, scale: Node, bias: Node | None, like: Node) -> Node:
    x = mul(x, cast(scale, x.dtype))
    return cast(add(x, cast(bias, x.dtype)) if bias else x, like.dtype)


def _trailing_axes(call: Call) -> range:
    return range(build.axis_of(call.attribute("axis", -1), call[0].rank), call[0].rank)


@operator("LayerNormalization")
def layer_norm(call: Call) -> list[Node]:
    result, mean, scale = _standardise(call, call[0], _trailing_axes(call))
    stashed = element_type(call.attribute("stash_type", onnx.TensorProto.FLOAT), "The attribute 'stash_type'")
    return [_affine(result, call[1], call.optional(2), call[0]), cast(mean, stashed), cast(scale, stashed)]


@operator("MeanVarianceNormalization")
def mean_variance_norm(call: Call) -> Node:
    x, axes = build.in_floats(call[0]), call.attribute("axes", (0, 2, 3))
    centred = sub(x, build.mean(x, axes))
    deviation = apply(Fn.SQRT, build.mean(mul(centred, centred), axes))
    return cast(div(centred, add(deviation, call.attribute("epsilon", 1e-9))), call[0].dtype)


@operator("RMSNormalization")
def rms_norm(call: Call) -> Node:
    x = cast(call[0], call[0].dtype.compute)
    return _affine(mul(x, _inverse_root(call, build.mean(mul(x, x), _trailing_axes(call)))), call[1], None, call[1])


@operator("InstanceNormalization")
def instance_norm(call: Call) -> Node:
    x = call[0]
    result, _, _ = _standardise(call, x, range(2, x.rank))
    return _affine(result, per_channel(call[1], x.rank), per_channel(call[2], x.rank), x)


@operator("GroupNormalization")
def group_norm(call: Call) -> Node:
    x, groups = call[0], call.attribute("num_groups")
    result, _, _ = _standardise(call, build.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups)), [2])
    # Opset 18 has a scale and a bias for each group; opset 21 has them for each channel.
    if call.opset >= 21:
        result = build.reshape(result, x.shape)
    result = _affine(result, per_channel(call[1], result.rank), per_channel(call[2], result.rank), x)
    return build.reshape(result, x.shape)


@operator("BatchNormalization")
def batch_norm(call: Call) -> Node | list[Node]:
    x = call[0]
    if call.attribute("training_mode", 0):
        if call.static_values.sources(x):
            raise Refusal("it is in training mode. Export the model in evaluation mode")
        return _standardised_weights(call)
    gamma, beta, mean, variance = (cast(call[position], x.dtype.compute) for position in range(1, 5))
    scale = mul(gamma, _inverse_root(call, variance))
    shape = (*scale.shape, *(1,) * (x.rank - 1 - scale.rank))
    shift = cast(build.reshape(sub(beta, mul(mean, scale)), shape), x.dtype)
    return add(mul(x, cast(build.reshape(scale, shape), x.dtype)), shift)


def _standardised_weights(call: Call) -> list[Node]:
    """Imports a batch norm of a constant by its own statistics, with which NFNet and BiT standardise filters."""
    x, momentum = call[0], call.attribute("momentum", 0.9)
    axes = (0, *range(2, x.rank))
    result, mean, _ = _standardise(call, x, axes)
    centred = sub(cast(x, mean.dtype), mean)
    running = (
        add(mul(old, momentum), cast(build.reshape(mul(new, 1 - momentum), old.shape), old.dtype))
        for old, new in ((call[3], mean), (call[4], build.mean(mul(centred, centred), axes)))
    )
    return [_affine(result, per_channel(call[1], x.rank), per_channel(call[2], x.rank), x), *running]


def lp_norm(x: Node, p: float, total: Callable[[Node], Node]) -> Node:
    """Returns the Lp norm, computed in at least float32. `total` sums the powers over the wanted axes."""
    return apply(Fn.POW, total(apply(Fn.POW, apply(Fn.ABS, cast(x, x.dtype.compute)), p)), 1 / p)


@operator("LpNormalization")
def lp_normalise(call: Call) -> Node:
    x = call[0]
    norm = lp_norm(x, call.attribute("p", 2), lambda y: build.reduce(ReduceOp.SUM, y, [call.attribute("axis", -1)]))
    return cast(build.where(apply(Fn.EQ, norm, 0), 0, div(cast(x, norm.dtype), norm)), x.dtype)


@operator("LRN")
def local_response_norm(call: Call) -> Node:
    x, size = build.move_axis(cast(call[0], call[0].dtype.compute), 1, -1), call.attribute("size")
    none = (0,) * (x.rank - 1)
    near = Node(views.Window((size,), (1,), (1,)), [build.pad(x, (*none, (size - 1) // 2), (*none, size // 2))])
    energy = build.reshape(build.reduce(ReduceOp.SUM, mul(near, near), [-1]), x.shape)
    base = add(mul(energy, call.attribute("alpha", 1e-4) / size), call.attribute("bias", 1.0))
    return cast(build.move_axis(div(x, apply(Fn.POW, base, call.attribute("beta", 0.75))), -1, 1), call[0].dtype)
