"""Generates the kernel that converts weights to their stored type and layout on the device.

Shapes and strides are arguments, so one binary serves a whole model.
"""

from __future__ import annotations

from passlens.codegen.artifacts import Source
from passlens.ir.types import DType

AXES, BLOCK = 4, 512
_SCALARS = tuple(f"{kind}_{axis}" for kind in ("size", "from", "to") for axis in range(AXES))
_TEXT = """\
import triton
import triton.language as tl


@triton.jit
def {name}(given, stored, {scalars}):
    element = tl.program_id(0) * {block} + tl.arange(0, {block})
    at_3, rest = element % size_3.to(tl.int32), element // size_3.to(tl.int32)
    at_2, rest = rest % size_2.to(tl.int32), rest // size_2.to(tl.int32)
    at_1, at_0 = rest % size_1.to(tl.int32), rest // size_1.to(tl.int32)
    inside = at_0 < size_0
    value = tl.load(given + at_0 * from_0 + at_1 * from_1 + at_2 * from_2 + at_3 * from_3, mask=inside)
    tl.store(stored + at_0 * to_0 + at_1 * to_1 + at_2 * to_2 + at_3 * to_3, value.to(tl.{to}), mask=inside)
"""


def generate(given: DType, stored: DType) -> Source:
    """Generates the converter between two types. Each launch sets its own grid.

    The scalar arguments are the sizes of the axes, and then the source's and the destination's strides in elements.
    """
    name = f"convert_{given}_to_{stored}"
    text = _TEXT.format(name=name, scalars=", ".join(_SCALARS), block=BLOCK, to=stored.value)
    return Source(name, text, {"given": given, "stored": stored}, grid=1, warps=4, scalars=_SCALARS)
