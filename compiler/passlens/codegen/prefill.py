"""The kernel that fills an accumulated buffer. Its size and value are arguments, so one binary serves each type."""

from __future__ import annotations

import numpy as np

from passlens.codegen.artifacts import Source
from passlens.kernels.architecture import Architecture
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Buffer

_GPU_BLOCK, _CPU_BLOCK = 1024, 65536
_TRITON = """\
import triton
import triton.language as tl
{imports}

@triton.jit
def {name}(out, count, bits):
    element = tl.program_id(0).to(tl.int64) * {block} + tl.arange(0, {block})
{wait}    tl.store(out + element, bits.to(tl.int{width}).to(tl.float{width}, bitcast=True), mask=element < count)
"""
_C = """\
void {name}(void **arguments, long long task, char *scratch) {{
    __UINT{width}_TYPE__ *out = arguments[0], bits = (long long)arguments[2];
    const long long count = (long long)arguments[1], first = task * {block};
    for (long long element = first; element < count && element < first + {block}; element++)
        out[element] = bits;
}}
"""


def prefill(buffer: Buffer, value: float, arch: Architecture) -> tuple[Source, tuple[int, int]]:
    """The source, and the scalar arguments that make it fill this buffer with this value."""
    name, block = f"prefill_{buffer.dtype}", _GPU_BLOCK if arch.is_gpu else _CPU_BLOCK
    text = (_TRITON if arch.is_gpu else _C).format(
        name=name,
        block=block,
        width=buffer.dtype.size * 8,
        imports="from triton.language.extra.cuda import gdc_wait\n" * arch.overlaps_launches,
        wait="    gdc_wait()\n" * arch.overlaps_launches,
    )
    source = Source(name, text, {"out": buffer.dtype}, ceil_div(buffer.size, block), warps=4, scalars=("count", "bits"))
    return source, (buffer.size, int.from_bytes(np.array(value, buffer.dtype.numpy).tobytes(), "little"))
