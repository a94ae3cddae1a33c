"""Prefetches a kernel's weights into the L2 cache while the previous kernel still runs.

Triton has no such operation, so this is inline PTX.
"""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter
from passlens.kernels.description import Buffer

_MOST_BLOCKS = 128  # only this many blocks prefetch, since later ones may start long after the first
_UNIT_BYTES = 16


def prefetch_weights(out: TritonEmitter, weights: Buffer | None, blocks: int) -> None:
    blocks = min(blocks, _MOST_BLOCKS)
    share = weights.bytes // blocks // _UNIT_BYTES * _UNIT_BYTES if weights else 0
    if not (weights and share and out.arch.has_dependent_launch):
        return
    out.line(
        f"# One thread of each of the first {blocks} blocks asks the L2 cache for a share of the weights.",
        "tl.inline_asm_elementwise(",
        '    "{ .reg .b32 who; .reg .pred asks; mov.u32 who, %tid.x; or.b32 who, who, $2; setp.eq.u32 asks, who, 0; "',
        f'    "@asks cp.async.bulk.prefetch.L2.global [$1], {share}; mov.u32 $0, 0; }}",',
        '    "=r,l,r",',
        f"    [{weights.name}.to(tl.int64) + tl.program_id(0) * {share}, tl.program_id(0) // {blocks}],",
        "    dtype=tl.int32, is_pure=False, pack=1,",
        ")",
    )
