"""Operators whose result is known when compiling."""

from __future__ import annotations

import math

import numpy as np

from passlens.frontend.call import Call, Refusal, operator
from passlens.ir import build
from passlens.ir.graph import Node
from passlens.ir.types import DType

_SPELLINGS = {
    "value": None,
    "value_float": DType.F32,
    "value_floats": DType.F32,
    "value_int": DType.I64,
    "value_ints": DType.I64,
}


@operator("Constant")
def constant(call: Call) -> Node:
    for name, dtype in _SPELLINGS.items():
        if (value := call.attribute(name, None)) is not None:
            return build.constant(value, dtype)
    raise Refusal("it holds strings or a sparse tensor. Export the model with dense numeric constants")


@operator("ConstantOfShape")
def constant_of_shape(call: Call) -> Node:
    value = call.attribute("value", np.zeros(1, np.float32))
    return build.constant(np.broadcast_to(value.reshape(()), call.integers(0)))


@operator("Shape")
def shape(call: Call) -> Node:
    return build.constant(call[0].shape[call.attribute("start", 0) : call.attribute("end", None)], DType.I64)


@operator("Size")
def size(call: Call) -> Node:
    return build.constant(call[0].type.size, DType.I64)


@operator("Range")
def arange(call: Call) -> Node:
    start, limit, step = (
        call.static(position).astype(call[0].dtype.compute.numpy).reshape(()) for position in range(3)
    )
    count = max(math.ceil((limit - start).item() / step.item()), 0)
    return build.constant(start + np.arange(count) * step, call[0].dtype)
