"""Imports elementwise maths, comparisons, logic and casts."""

from __future__ import annotations

import functools
import math

from passlens.frontend.call import Call, Refusal, operator
from passlens.frontend.element_types import element_type
from passlens.ir import build, functions, ops, views
from passlens.ir.build import apply, cast, where
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require
from passlens.ir.quantisation import saturating_cast
from passlens.ir.types import DType

_UNARY = {
    "Abs": Fn.ABS,
    "BitwiseNot": Fn.NOT,
    "Ceil": Fn.CEIL,
    "Cos": Fn.COS,
    "Exp": Fn.EXP,
    "Floor": Fn.FLOOR,
    "IsNaN": Fn.ISNAN,
    "Neg": Fn.NEG,
    "Not": Fn.NOT,
    "Relu": Fn.RELU,
    "Round": Fn.ROUND,
    "Sigmoid": Fn.SIGMOID,
    "Sin": Fn.SIN,
    "Sqrt": Fn.SQRT,
    "Tanh": Fn.TANH,
}
_BINARY = {
    "Add": Fn.ADD,
    "And": Fn.AND,
    "BitwiseAnd": Fn.AND,
    "BitwiseOr": Fn.OR,
    "BitwiseXor": Fn.XOR,
    "Div": Fn.DIV,
    "Equal": Fn.EQ,
    "Less": Fn.LT,
    "LessOrEqual": Fn.LE,
    "Mul": Fn.MUL,
    "Or": Fn.OR,
    "Sub": Fn.SUB,
    "Xor": Fn.XOR,
}
_SWAPPED = {"Greater": Fn.LT, "GreaterOrEqual": Fn.LE}
_VARIADIC = {"Max": Fn.MAX, "Min": Fn.MIN, "Sum": Fn.ADD}
_COMPOSED = {
    "Acos": functions.acos,
    "Acosh": functions.acosh,
    "Asin": functions.asin,
    "Asinh": functions.asinh,
    "Atan": functions.atan,
    "Atanh": functions.atanh,
    "Cosh": functions.cosh,
    "Expm1": functions.expm1,
    "Log1p": build.log1p,
    "Sinh": functions.sinh,
}


@operator(*_UNARY)
def unary(call: Call) -> Node:
    return apply(_UNARY[call.node.op_type], call[0])


@operator("Erf")
def erf(call: Call) -> Node:
    """Imports Erf, whose first version also takes integers."""
    x = call[0]
    return apply(Fn.ERF, x) if x.dtype.is_float else cast(apply(Fn.ERF, build.in_floats(x)), x.dtype)


@operator("Log")
def log(call: Call) -> Node:
    """Imports Log. In a decomposed log-softmax, it uses the same accurate form as LogSoftmax."""
    total = _without_casts(call[0])
    if isinstance(total.op, ops.Reduce) and total.op.reduce_op is ops.ReduceOp.SUM:
        terms, axes = _without_casts(total.inputs[0]), total.op.axes
        if ops.is_fn(terms, Fn.EXP) and ops.is_fn(shifted := terms.inputs[0], Fn.SUB):
            x, maximum = (
                _without_casts(x.inputs[0] if isinstance(x.op, views.Broadcast) else x) for x in shifted.inputs
            )
            if maximum.op == ops.Reduce(ops.ReduceOp.MAX, axes) and _without_casts(maximum.inputs[0]) is x:
                return cast(build.log_sum_of_shifted(cast(shifted, shifted.dtype.compute), axes), call[0].dtype)
    return apply(Fn.LOG, call[0])


def _without_casts(x: Node) -> Node:
    """Returns `x` without the casts between a half type and float32 that surround a reduction."""
    while isinstance(x.op, ops.Cast) and x.dtype.compute is x.inputs[0].dtype.compute:
        x = x.inputs[0]
    return x


@operator(*_COMPOSED)
def composed(call: Call) -> Node:
    return functions.in_compute_type(_COMPOSED[call.node.op_type], call[0])


@operator(*_BINARY)
def binary(call: Call) -> Node:
    return apply(_BINARY[call.node.op_type], call[0], call[1])


@operator(*_SWAPPED)
def swapped_comparison(call: Call) -> Node:
    return apply(_SWAPPED[call.node.op_type], call[1], call[0])


@operator(*_VARIADIC)
def variadic(call: Call) -> Node:
    return functools.reduce(functools.partial(apply, _VARIADIC[call.node.op_type]), call.operands)


@operator("Mean")
def mean(call: Call) -> Node:
    total = functools.reduce(build.add, map(build.in_floats, call.operands))
    return cast(build.div(total, len(call.operands)), call[0].dtype)


@operator("Where")
def select(call: Call) -> Node:
    return where(call[0], call[1], call[2])


@operator("Reciprocal")
def reciprocal(call: Call) -> Node:
    return build.div(1, call[0])


@operator("Tan")
def tan(call: Call) -> Node:
    return functions.in_compute_type(lambda x: build.div(apply(Fn.SIN, x), apply(Fn.COS, x)), call[0])


@operator("Sign")
def sign(call: Call) -> Node:
    x = call[0]
    one = build.full((), 1, x.dtype)
    return where(apply(Fn.LT, 0, x), one, where(apply(Fn.LT, x, 0), apply(Fn.NEG, one), x))


@operator("Pow")
def power(call: Call) -> Node:
    base, exponent = call[0], call[1]
    if base.dtype.is_float:
        working = base.dtype if exponent.dtype is base.dtype else base.dtype.compute
        return cast(apply(Fn.POW, cast(base, working), cast(exponent, working)), base.dtype)
    result = apply(Fn.POW, cast(base, DType.F64), cast(exponent, DType.F64))
    # Rounding error may leave an integer power just below its true value, and the cast would then truncate it.
    nearest = apply(Fn.ROUND, result)
    whole = apply(Fn.LE, apply(Fn.ABS, build.sub(result, nearest)), build.mul(apply(Fn.ABS, nearest), 1e-13))
    return cast(where(whole, nearest, result), base.dtype)


@operator("Mod")
def modulo(call: Call) -> Node:
    return apply(Fn.REM, call[0], call[1]) if call.attribute("fmod", 0) else build.modulo(call[0], call[1])


@operator("BitShift")
def shift(call: Call) -> Node:
    x, by, last = call[0], call[1], 8 * call[0].dtype.size - 1
    require(not x.dtype.is_float and x.dtype is not DType.BOOL, "integers are needed", x.type)
    fits, right = apply(Fn.AND, apply(Fn.LE, 0, by), apply(Fn.LE, by, last)), call.attribute("direction") == "RIGHT"
    shifted = apply(Fn.SHR if right else Fn.SHL, x, where(fits, by, last))
    return shifted if right and x.dtype.is_signed_integer else where(fits, shifted, 0)


@operator("IsInf")
def is_inf(call: Call) -> Node:
    result = build.full(call[0].shape, False, DType.BOOL)
    for name, value in (("detect_positive", math.inf), ("detect_negative", -math.inf)):
        if call.attribute(name, 1):
            result = apply(Fn.OR, result, apply(Fn.EQ, call[0], value))
    return result


@operator("Clip")
def clip(call: Call) -> Node:
    x = call[0]
    for position, name, fn in ((1, "min", Fn.MAX), (2, "max", Fn.MIN)):
        if (limit := call.optional(position) or call.attribute(name, None)) is not None:
            x = apply(fn, x, limit)
    return x


def _converted(call: Call, to: DType) -> Node:
    if to.is_read_only:
        raise Refusal(f"it rounds to {to.value}, which Passlens only reads. Store the tensor in that type")
    saturates = to.is_storage_only and to.is_float and call.attribute("saturate", 1)
    return saturating_cast(call[0], to) if saturates else cast(call[0], to)


@operator("Cast")
def convert(call: Call) -> Node:
    return _converted(call, element_type(call.attribute("to"), f"The result of the Cast '{call.node.name}'"))


@operator("CastLike")
def convert_like(call: Call) -> Node:
    return _converted(call, call[1].dtype)
