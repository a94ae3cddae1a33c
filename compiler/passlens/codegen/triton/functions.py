"""How each pointwise function is spelt in Triton."""

from __future__ import annotations

from passlens.codegen.triton.sine import SINE
from passlens.codegen.triton.swapped_pairs import SWAP_PAIRS
from passlens.ir.ops import Fn

KEEP_NAN = "propagate_nan=tl.PropagateNan.ALL"
_ANY_TYPE = {
    Fn.NEG: "-{0}",
    Fn.ABS: "tl.abs({0})",
    Fn.NOT: "~{0}",
    Fn.ADD: "{0} + {1}",
    Fn.SUB: "{0} - {1}",
    Fn.MUL: "{0} * {1}",
    Fn.EQ: "{0} == {1}",
    Fn.LT: "{0} < {1}",
    Fn.LE: "{0} <= {1}",
    Fn.AND: "{0} & {1}",
    Fn.OR: "{0} | {1}",
    Fn.XOR: "{0} ^ {1}",
    Fn.SHL: "{0} << {1}",
    Fn.SHR: "{0} >> {1}",
    Fn.WHERE: "tl.where({0}, {1}, {2})",
}
ON_FLOATS = _ANY_TYPE | {
    **{fn: f"tl.{fn}({{0}})" for fn in (Fn.EXP, Fn.LOG, Fn.SQRT, Fn.ERF, Fn.SIN, Fn.COS, Fn.FLOOR, Fn.CEIL)},
    Fn.NEG: "{0} * -1.0",  # Triton's minus subtracts from 0, which loses the sign of a zero
    Fn.RELU: f"tl.maximum({{0}}, 0.0, {KEEP_NAN})",
    Fn.TANH: "tanh({0})",
    Fn.SIGMOID: "1.0 / (1.0 + tl.exp(-{0}))",
    Fn.ROUND: "round_to_even({0})",
    Fn.ISNAN: "{0} != {0}",
    Fn.DIV: "{0} / {1}",
    Fn.QUOTIENT: "tl.div_rn({0}, {1})",
    Fn.REM: "{0} % {1}",
    Fn.POW: "power({0}, {1})",
    Fn.FMA: "tl.fma({0}, {1}, {2})",
    Fn.SATURATE: "tl.minimum(tl.maximum({0}, 0.0), 1.0)",
    Fn.AT_LEAST: "tl.maximum({0}, {1})",
    Fn.MAX: f"tl.maximum({{0}}, {{1}}, {KEEP_NAN})",
    Fn.MIN: f"tl.minimum({{0}}, {{1}}, {KEEP_NAN})",
}
ON_NVIDIA_FLOAT32 = ON_FLOATS | {
    # An exponential and a division each take five more instructions to handle denormals. These need none.
    Fn.SIGMOID: "reciprocal(1.0 + tl.exp2({0} * -1.4426950408889634))",
    Fn.SIN: "sine({0}, 0)",
    Fn.COS: "sine({0}, 1)",
}
ON_INTEGERS = _ANY_TYPE | {
    Fn.RELU: "tl.where({0} > 0, {0}, 0)",
    Fn.DIV: "tl.where({1} == 0, 0, {0} // tl.where({1} == 0, 1, {1}))",
    Fn.REM: "{0} % tl.where({1} == 0, 1, {1})",
    Fn.MAX: "tl.maximum({0}, {1})",
    Fn.MIN: "tl.minimum({0}, {1})",
}

# These functions are defined here because libdevice differs between vendors, and the interpreter has none.
# `reciprocal` and `sine` are only for NVIDIA GPUs.
HELPERS = {
    "tanh": """(x):
    square = x * x
    series = x + x * square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0)))
    ratio = 1.0 - 2.0 / (tl.exp(2.0 * tl.abs(x)) + 1.0)
    return tl.where(tl.abs(x) < 0.03, series, tl.where(x < 0.0, -ratio, ratio))""",
    "round_to_even": """(x):
    below = tl.floor(x)
    is_odd = tl.floor(below * 0.5) * 2.0 != below
    return tl.where((x - below > 0.5) | ((x - below == 0.5) & is_odd), below + 1.0, below)""",
    "power": """(x, y):
    magnitude = tl.where((y == 0.0) | (tl.abs(x) == 1.0), 1.0, tl.exp(y * tl.log(tl.abs(x))))
    is_whole = tl.floor(y) == y
    is_odd = is_whole & (tl.floor(y * 0.5) * 2.0 != y)
    signed = tl.where(is_odd & ((x < 0.0) | (1.0 / x < 0.0)), -magnitude, magnitude)
    return tl.where((x < 0.0) & (x > float("-inf")), tl.where(is_whole, signed, float("nan")), signed)""",
    "reciprocal": """(x):
    return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)""",
    "sine": SINE,
    "swap_pairs": SWAP_PAIRS,
    "multiply": """(a, b):
    return a * b""",
}
