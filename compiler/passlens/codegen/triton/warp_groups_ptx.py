"""Widens a kernel that Triton compiled for one warp group into a block of several, which all run its code.

Triton's own warp specialisation compiles a copy of the code for each consumer, which doubles the time of a build. Here
each group sees itself as a whole block, with its own thread numbers and barrier, and only asks which group it is.
"""

from __future__ import annotations

import re

GROUP_THREADS = 128
# Inline PTX for a source. The shuffle tells ptxas that a warp's threads agree. Neither spelling is rewritten below.
GROUP_NUMBER = "mov.b32 $0, %tid.x; shr.u32 $0, $0, 7; shfl.sync.idx.b32 $0, $0, 0, 31, -1;"
WHOLE_BLOCK_BARRIER = "barrier.sync 0;"

_THREAD_NUMBER = re.compile(r"mov\.u32\s+(%r\d+), %tid\.x;")
_BARRIER = re.compile(r"\bbar\.sync\s+0;")
_START = re.compile(rf"\.reqntid {GROUP_THREADS}\b([^{{]*\{{)")


def with_warp_groups(ptx: str, groups: int) -> str:
    if groups == 1:
        return ptx
    ptx = _THREAD_NUMBER.sub(rf"\g<0> and.b32 \1, \1, {GROUP_THREADS - 1};", ptx)
    ptx = _BARRIER.sub(f"bar.sync own_barrier, {GROUP_THREADS};", ptx)
    own = f".reg .b32 own_barrier; {GROUP_NUMBER.replace('$0', 'own_barrier')} add.u32 own_barrier, own_barrier, 1;"
    ptx, count = _START.subn(rf".reqntid {groups * GROUP_THREADS}\1\n\t{own}", ptx)
    assert count == 1
    return ptx
