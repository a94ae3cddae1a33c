"""Imports the operators whose result is known at compile time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.element_types import element_type
from passlens.frontend.statics import check_foldable
from passlens.ir import build, ops, symbolic
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import Array, DType

_VALUE_ATTRIBUTES = {
    "value": None,
    "sparse_value": None,
    "value_float": DType.F32,
    "value_floats": DType.F32,
    "value_int": DType.I64,
    "value_ints": DType.I64,
}


@operator("Constant")
def constant(call: Call) -> Node:
    for name, dtype in _VALUE_ATTRIBUTES.items():
        if (value := call.attribute(name, None)) is not None:
            return build.constant(value, dtype)
    raise Refusal("it holds strings. Export the model with numeric constants")


@operator("ConstantOfShape")
def constant_of_shape(call: Call) -> Node:
    value = call.attribute("value", np.zeros(1, np.float32))
    return build.full(call.integers(0), value.reshape(()), DType.of(value.dtype))


@operator("Shape")
def shape(call: Call) -> Node:
    return build.sizes(call[0].shape[call.attribute("start", 0) : call.attribute("end", None)])


@operator("Size")
def size(call: Call) -> Node:
    return build.full((), call[0].type.size, DType.I64)


@operator("Range")
def arange(call: Call) -> Node:
    if any(call.static_values.get(x) is None and call.static_values.sizes(x) for x in call.operands):
        return _varying_range(call)
    start, limit, step = (
        call.static(position).astype(call[0].dtype.compute.numpy).reshape(()) for position in range(3)
    )
    count = max(math.ceil((limit - start).item() / step.item()), 0)
    check_foldable(count)
    return build.constant(start + np.arange(count) * step, call[0].dtype)


def _varying_range(call: Call) -> Node:
    """Imports a Range whose start, limit or step follows a size."""
    dtype = call[0].dtype
    start, limit, step = ((call.static_values.sizes(call[at]) or call.static(at).flat)[0] for at in range(3))

    def count_of(*ends: Any) -> Array:
        start, limit, step = (np.asarray(end).astype(dtype.compute.numpy) for end in ends)
        ops.require(bool(step.all()), "the step is 0")
        return np.asarray(np.maximum(np.ceil((limit - start).astype(np.float64) / step), 0), np.int64)

    count = symbolic.combine(count_of, start, limit, step).as_size()
    check_foldable(symbolic.largest(count))
    wide = DType.F64 if dtype.is_float else DType.I64
    first, stride = (build.cast(build.reshape(call[at], ()), wide) for at in (0, 2))
    return build.cast(build.add(build.mul(build.cast(build.iota((count,), 0), wide), stride), first), dtype)


@operator("EyeLike")
def eye_like(call: Call) -> Node:
    (rows, columns), code = call[0].shape, call.attribute("dtype", 0)
    row, column = build.add(build.iota((rows, 1), 0), call.attribute("k", 0)), build.iota((1, columns), 1)
    dtype = element_type(code, f"The result of the EyeLike '{call.node.name}'") if code else call[0].dtype
    return build.cast(build.apply(Fn.EQ, row, column), dtype)


@operator("NonZero")
def non_zero(call: Call) -> Node:
    """Folds a NonZero of a constant. Exporters write some constant tables this way."""
    if (known := call.static_values.get(call[0])) is None:
        raise Refusal("the shape of its result depends on the data. Use a mask and Where in its place")
    return build.constant(np.argwhere(known).T, DType.I64)
