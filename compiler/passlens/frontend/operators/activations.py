"""Imports softmax, and the activation functions that are built from several primitives."""

from __future__ import annotations

import math

from passlens.frontend.call import Call, operator
from passlens.ir import build, ops
from passlens.ir.build import add, apply, mul, where
from passlens.ir.functions import expm1, in_compute_type
from passlens.ir.graph import Node
from passlens.ir.ops import Fn


@operator("LeakyRelu", "PRelu")
def leaky_relu(call: Call) -> Node:
    x = call[0]
    slope = call[1] if call.node.op_type == "PRelu" else call.attribute("alpha", 0.01)
    return where(apply(Fn.LT, x, 0), mul(x, slope), x)


def elu_of(x: Node, alpha: float) -> Node:
    return in_compute_type(lambda x: where(apply(Fn.LT, x, 0), mul(expm1(x), alpha), x), x)


@operator("Elu")
def elu(call: Call) -> Node:
    return elu_of(call[0], call.attribute("alpha", 1.0))


@operator("Selu")
def selu(call: Call) -> Node:
    alpha, gamma = call.attribute("alpha", 1.6732632), call.attribute("gamma", 1.050701)
    return in_compute_type(lambda x: mul(elu_of(x, alpha), gamma), call[0])


@operator("Shrink")
def shrink(call: Call) -> Node:
    """Imports Shrink. It is computed in floats, since its attributes are fractions even for an integer input."""
    x, threshold, bias = build.in_floats(call[0]), call.attribute("lambd", 0.5), call.attribute("bias", 0.0)
    above = where(apply(Fn.LT, threshold, x), build.sub(x, bias), 0)
    return build.cast(where(apply(Fn.LT, x, -threshold), add(x, bias), above), call[0].dtype)


@operator("ThresholdedRelu")
def thresholded_relu(call: Call) -> Node:
    """Imports ThresholdedRelu. The threshold is a float32, and must not be rounded to the tensor's type."""
    return where(apply(Fn.LT, call.attribute("alpha", 1.0), build.in_floats(call[0])), call[0], 0)


@operator("HardSigmoid")
def hard_sigmoid(call: Call) -> Node:
    return build.clip(add(mul(call[0], call.attribute("alpha", 0.2)), call.attribute("beta", 0.5)), 0, 1)


def softplus_of(x: Node) -> Node:
    return add(apply(Fn.RELU, x), build.log1p(apply(Fn.EXP, apply(Fn.NEG, apply(Fn.ABS, x)))))


@operator("Softplus")
def softplus(call: Call) -> Node:
    return in_compute_type(softplus_of, call[0])


@operator("Gelu")
def gelu(call: Call) -> Node:
    x = call[0]
    if call.attribute("approximate", "none") == "tanh":
        gate = apply(Fn.TANH, mul(add(x, mul(mul(mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        gate = apply(Fn.ERF, mul(x, math.sqrt(0.5)))
    return mul(mul(x, 0.5), add(gate, 1))


@operator("Softmax", "LogSoftmax")
def softmax(call: Call) -> Node:
    x = call[0]
    axis = build.axis_of(call.attribute("axis", -1 if call.opset >= 13 else 1), x.rank)
    # Before opset 13, all axes from `axis` on count as one.
    axes = (axis,) if call.opset >= 13 else tuple(range(axis, x.rank))
    return build.log_softmax(x, axes) if call.node.op_type == "LogSoftmax" else Node(ops.Softmax(axes), [x])
