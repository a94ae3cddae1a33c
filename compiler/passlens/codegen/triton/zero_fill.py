"""Generates the Triton kernel that zero-fills a buffer before atomic adds.

The size and the value are arguments, so one binary serves all buffers of a type.
"""

from __future__ import annotations

from passlens.architecture import Architecture
from passlens.codegen.artifacts import Source
from passlens.codegen.triton.language import type_name
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Buffer

_BLOCK = 1024
_TEXT = """\
import triton
import triton.language as tl
{imports}

@triton.jit
def {name}(out, count, bits):
    element = tl.program_id(0).to(tl.int64) * {block} + tl.arange(0, {block})
{wait}    tl.store(out + element, bits.to(tl.int{width}).to({type}, bitcast=True), mask=element < count)
"""


def generate(buffer: Buffer, arch: Architecture) -> Source:
    """Generates the zero-fill. Profiles list it as `prefill_TYPE`, which has nothing to do with an LLM's prefill."""
    name = f"prefill_{buffer.dtype}"
    text = _TEXT.format(
        name=name,
        block=_BLOCK,
        type=type_name(buffer.dtype),
        width=buffer.dtype.size * 8,
        imports="from triton.language.extra.cuda import gdc_wait\n" if arch.has_dependent_launch else "",
        wait="    gdc_wait()\n" if arch.has_dependent_launch else "",
    )
    grid = ceil_div(buffer.size, _BLOCK)
    return Source(name, text, {"out": buffer.dtype}, grid, warps=4, scalars=("count", "bits"), fills_per_block=_BLOCK)
