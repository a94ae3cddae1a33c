"""Generates the C kernel that zero-fills a buffer before atomic adds.

The size and the value are arguments, so one binary serves all buffers of a type.
"""

from __future__ import annotations

from passlens.codegen.artifacts import Source
from passlens.kernels.config import ceil_div
from passlens.kernels.description import Buffer

_BLOCK = 65536
_TEXT = """\
void {name}(void **arguments, long long task, char *scratch) {{
    __UINT{width}_TYPE__ *out = arguments[0], bits = (long long)arguments[2];
    const long long count = (long long)arguments[1], first = task * {block};
    for (long long element = first; element < count && element < first + {block}; element++)
        out[element] = bits;
}}
"""


def generate(buffer: Buffer) -> Source:
    """Generates the zero-fill. Profiles list it as `prefill_TYPE`, which has nothing to do with an LLM's prefill."""
    name = f"prefill_{buffer.dtype}"
    text = _TEXT.format(name=name, block=_BLOCK, width=buffer.dtype.size * 8)
    grid = ceil_div(buffer.size, _BLOCK)
    return Source(name, text, {"out": buffer.dtype}, grid, scalars=("count", "bits"), fills_per_block=_BLOCK)
