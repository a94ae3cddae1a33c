"""Imports MatMul and Gemm."""

from __future__ import annotations

from passlens.frontend.call import Call, Refusal, operator
from passlens.ir import build
from passlens.ir.graph import Node
from passlens.ir.ops import require


@operator("MatMul")
def matmul(call: Call) -> Node:
    return build.matmul(call[0], call[1])


@operator("Gemm")
def gemm(call: Call) -> Node:
    a, b = call[0], call[1]
    require(b.rank == 2 and (a.rank == 2 or call.opset >= 29), "two matrices are needed", a.type, b.type)
    a = build.swap_last(a) if call.attribute("transA", 0) and a.rank > 1 else a
    b = build.swap_last(b) if call.attribute("transB", 0) else b
    result = _scaled(build.matmul(a, b), call.attribute("alpha", 1.0))
    if (bias := call.optional(2)) and (beta := call.attribute("beta", 1.0)):
        result = build.add(result, build.broadcast(_scaled(bias, beta), result.shape))
    return result


def _scaled(x: Node, factor: float) -> Node:
    if not x.dtype.is_float and not factor.is_integer():
        raise Refusal("it scales integers by a fraction. Export it with float operands")
    return x if factor == 1 else build.mul(x, factor)
