"""Turns the tiled TMA copies of a convolution's image into im2col copies, in the PTX, since Triton 3.6 has none.

Both kinds fill shared memory alike and signal the same barrier. Only the instruction's mode and operands differ.
"""

from __future__ import annotations

import re

from passlens.codegen.artifacts import Source
from passlens.runtime.binary import Im2col


def with_im2col_copies(ptx: str, source: Source) -> str:
    """Returns the PTX with each copy of an im2col map rewritten. No other map of the kernel has such a map's rank."""
    for tensor_map in source.maps.values():
        if tensor_map.im2col:
            rank = len(tensor_map.shape)
            assert sum(len(each.shape) == rank for each in source.maps.values()) == 1
            ptx = _rewritten(ptx, rank, tensor_map.im2col)
    return ptx


def _rewritten(ptx: str, rank: int, path: Im2col) -> str:
    tiled_copy = re.compile(
        rf"(?P<head>(?:@\S+\s+)?cp\.async\.bulk\.tensor\.{rank}d\.shared::\w+\.global)"
        r"(?P<middle>[^{;]*\{[^}]*,)\s*(?P<packed>%r\d+)(?P<tail>\}[^;]*);"
    )

    def im2col_copy(copy: re.Match[str]) -> str:
        packed, offsets = copy["packed"], [f"offset_{axis}" for axis in range(len(path.steps))]
        lines = [f".reg .b32 unpacked; .reg .b16 {', '.join(offsets)};"]
        for offset, shift in zip(offsets, reversed(path.shifts), strict=True):  # PTX has the innermost axis first
            lines.append(f"bfe.u32 unpacked, {packed}, {shift}, {path.bits}; cvt.u16.u32 {offset}, unpacked;")
        lines.append(f"bfe.u32 unpacked, {packed}, 0, {path.COORDINATE_BITS};")
        lines.append(f"{copy['head']}.im2col{copy['middle']} unpacked{copy['tail']}, {{{', '.join(offsets)}}};")
        return "{\n\t" + "\n\t".join(lines) + "\n\t}"

    rewritten, count = tiled_copy.subn(im2col_copy, ptx)
    assert count == ptx.count(f"cp.async.bulk.tensor.{rank}d") > 0, "Triton spells its TMA copies differently"
    return rewritten
