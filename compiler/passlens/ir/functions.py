"""Elementary functions, built from the primitive ones in ways that keep their relative accuracy near zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from passlens.ir.build import add, apply, cast, div, log1p, mul, sub, where
from passlens.ir.graph import Node
from passlens.ir.ops import Fn
from passlens.ir.types import DType

Function = Callable[[Node], Node]
_HUGE = 1e9  # above this, x * x + 1 equals x * x even in float64


def in_compute_type(function: Function, x: Node) -> Node:
    """Applies the function in x's compute type, so that no intermediate result is rounded to a half type."""
    return cast(function(cast(x, x.dtype.compute)), x.dtype)


def _odd(function: Function) -> Function:
    """Extends a function of non-negative numbers to an odd function: f(-x) = -f(x)."""

    @functools.wraps(function)
    def extended(x: Node) -> Node:
        result = function(apply(Fn.ABS, x))
        return where(apply(Fn.LT, x, 0), apply(Fn.NEG, result), result)

    return extended


def _polynomial(x: Node, coefficients: list[float]) -> Node:
    """Evaluates a polynomial by Horner's rule. The coefficients start with the lowest power."""
    result = add(mul(x, coefficients[-1]), coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = add(mul(result, x), coefficient)
    return result


def expm1(x: Node) -> Node:
    terms = 11 if x.dtype is DType.F64 else 6
    series = mul(x, _polynomial(x, [1 / math.factorial(power + 1) for power in range(terms)]))
    return where(apply(Fn.LT, apply(Fn.ABS, x), 0.125), series, sub(apply(Fn.EXP, x), 1))


@_odd
def sinh(x: Node) -> Node:
    grown = expm1(x)
    return where(apply(Fn.LT, x, 20), mul(add(grown, div(grown, add(grown, 1))), 0.5), _half_exp(x))


def cosh(x: Node) -> Node:
    half = _half_exp(apply(Fn.ABS, x))
    return add(half, div(0.25, half))


def _half_exp(x: Node) -> Node:
    """Returns exp(x) / 2, computed so that it overflows later than exp(x) does."""
    root = apply(Fn.EXP, mul(x, 0.5))
    return mul(mul(root, 0.5), root)


@_odd
def asinh(x: Node) -> Node:
    square = mul(x, x)
    return _or_log_of_twice(x, log1p(add(x, div(square, add(apply(Fn.SQRT, add(square, 1)), 1)))))


def acosh(x: Node) -> Node:
    excess = sub(x, 1)
    return _or_log_of_twice(x, log1p(add(excess, mul(apply(Fn.SQRT, excess), apply(Fn.SQRT, add(x, 1))))))


def _or_log_of_twice(x: Node, moderate: Node) -> Node:
    """Returns log(2x) where x is huge, and `moderate` elsewhere."""
    return where(apply(Fn.LT, _HUGE, x), add(apply(Fn.LOG, x), math.log(2)), moderate)


@_odd
def atanh(x: Node) -> Node:
    return mul(log1p(div(add(x, x), sub(1, x))), 0.5)


@_odd
def atan(x: Node) -> Node:
    steep = apply(Fn.LT, 1, x)
    tangent = where(steep, div(1, x), x)
    for _ in range(2):  # each round halves the angle; it ends below 0.2, where a short series is enough
        tangent = div(tangent, add(apply(Fn.SQRT, add(mul(tangent, tangent), 1)), 1))
    terms = 11 if x.dtype is DType.F64 else 5
    angle = mul(tangent, _polynomial(mul(tangent, tangent), [4 * (-1) ** n / (2 * n + 1) for n in range(terms)]))
    return where(steep, sub(math.pi / 2, angle), angle)


def asin(x: Node) -> Node:
    return atan(div(x, apply(Fn.SQRT, mul(sub(1, x), add(x, 1)))))


def acos(x: Node) -> Node:
    return mul(atan(apply(Fn.SQRT, div(sub(1, x), add(x, 1)))), 2)
