"""A float32 sine and cosine for NVIDIA GPUs, within two units in the last place for angles up to 65,536.

libdevice's have a branch in the middle, so a thread computes its elements one after another. In a matmul's epilogue,
that takes longer than the matmul. Here the branch for larger angles comes first, and the rest is straight code.
"""

from __future__ import annotations

import math
import struct

from passlens.ir.fast_quantise import ROUNDER

_LARGE_ANGLE = 65536.0
_INVERSE_TURN = "28be60d b939105 4a7f09d 5f47d4d 377036d 8a5664f"  # 1 / 2π in hexadecimal, 28 bits at a time
_QUARTER_TURN = (1.570796251296997, 7.549789415861596e-08, 5.390302529957765e-15)  # π / 2, as a sum of float32s


def _float64(value: float) -> str:
    return f"0d{struct.pack('>d', value).hex()}"


def _without_whole_turns() -> str:
    """Returns PTX that brings a large angle within half a turn of zero. Each of its float64 products is exact."""
    lines = [
        ".reg .pred small",
        ".reg .f64 angle, turns, whole",
        "abs.f32 $0, $1",
        f"setp.le.f32 small, $0, {_LARGE_ANGLE}",
        "mov.f32 $0, $1",
        "@small bra done",
        "cvt.f64.f32 angle, $1",
        f"mov.f64 turns, {_float64(0)}",
    ]
    for number, digits in enumerate(_INVERSE_TURN.split(), 1):
        part = _float64(math.ldexp(int(digits, 16), -28 * number))
        lines += (
            f"fma.rn.f64 turns, angle, {part}, turns",
            "cvt.rni.f64.f64 whole, turns",
            "sub.f64 turns, turns, whole",
        )
    lines += f"mul.f64 angle, turns, {_float64(math.tau)}", "cvt.rn.f32.f64 $0, angle"
    return f"{{ {'; '.join(lines)}; done: }}"


# The sine of x plus `lead` quarter turns. Both polynomials are least-squares fits within an eighth of a turn.
SINE = f"""(x, lead: tl.constexpr):
    x = tl.inline_asm_elementwise("{_without_whole_turns()}", "=&f,f", [x], tl.float32, True, 1)
    rounded = x * {2 / math.pi} + {ROUNDER}
    quarters = rounded - {ROUNDER}
    x = tl.fma(quarters, {-_QUARTER_TURN[0]}, x)
    x = tl.fma(quarters, {-_QUARTER_TURN[1]}, x)
    x = tl.fma(quarters, {-_QUARTER_TURN[2]}, x)
    square = x * x
    sin = x * (((-0.000195037879 * square + 0.00833207648) * square - 0.166666538) * square + 1.0)
    cos = (((2.43737868e-05 * square - 0.00138865842) * square + 0.0416666158) * square - 0.5) * square + 1.0
    quadrant = rounded.to(tl.int32, bitcast=True) + lead
    size = tl.where(quadrant & 1 == 0, sin, cos)
    return tl.where(quadrant & 2 == 0, size, size * -1.0)"""
