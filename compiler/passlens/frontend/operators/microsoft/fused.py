"""Imports the forms of GELU, and matmuls and convolutions with a fused activation.

Each is decomposed into primitives, which the passes fuse again.
"""

from __future__ import annotations

from collections.abc import Sequence

from passlens.frontend.call import Call, Refusal
from passlens.frontend.operators.microsoft import microsoft
from passlens.ir import build
from passlens.ir.build import add, apply, mul
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require

# The activations that may be fused, each with the names of its parameters in order.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Tanh": (),
}


def biased(x: Node, bias: Node | None) -> Node:
    return add(x, build.broadcast(bias, x.shape)) if bias else x


@microsoft("Gelu", "BiasGelu")
def gelu(call: Call) -> list[Node]:
    return call.standard("Gelu", biased(call[0], call.optional(1)))


@microsoft("FastGelu")
def fast_gelu(call: Call) -> list[Node]:
    return call.standard("Gelu", biased(call[0], call.optional(1)), approximate="tanh")


@microsoft("QuickGelu")
def quick_gelu(call: Call) -> Node:
    return mul(call[0], apply(Fn.SIGMOID, mul(call[0], call.attribute("alpha", 1.702))))


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(call: Call) -> Node:
    if call.attribute("transA", 0) and call[0].rank > 1 and call[1].rank == 1:
        raise Refusal("ONNX Runtime ignores transA when B is a vector. Export B as a matrix")
    operands = []
    for x, side in zip(call.operands, "AB", strict=True):
        if call.attribute(f"transBatch{side}", 0):
            require(x.rank > 2, f"transBatch{side} needs a batch of matrices", x.type)
            x = build.move_axis(x, 0, -2)
        operands.append(build.swap_last(x) if call.attribute(f"trans{side}", 0) and x.rank > 1 else x)
    result, alpha = build.matmul(operands[0], operands[1]), call.attribute("alpha", 1.0)
    return result if alpha == 1 else mul(result, alpha)


def _parameter_names(call: Call) -> Sequence[str]:
    if (name := call.attribute("activation")) not in _ACTIVATIONS:
        raise Refusal(f"its activation is {name!r}. Export it with one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


@microsoft("FusedConv")
def fused_conv(call: Call) -> list[Node]:
    (result,) = call.standard("Conv", call[0], call[1], call.optional(2))
    result = biased(result, call.optional(3))
    if not call.attribute("activation", ""):
        return [result]
    names, values = _parameter_names(call), call.attribute("activation_params", ())
    require(len(values) >= len(names), f"its activation needs {len(names)} activation_params")
    return call.standard(call.attribute("activation"), result, **dict(zip(names, values, strict=False)))


@microsoft("FusedGemm")
def fused_gemm(call: Call) -> list[Node]:
    (result,) = call.standard("Gemm", *call.inputs)
    parameters = {name: call.attribute(f"activation_{name}") for name in _parameter_names(call)}
    return call.standard(call.attribute("activation"), result, **parameters)
