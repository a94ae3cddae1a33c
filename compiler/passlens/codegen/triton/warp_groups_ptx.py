"""Widens a kernel that Triton compiled for one warp group into a block of several, which all run its code.

Triton's own warp specialisation compiles a copy of the code for each consumer, which doubles the time of a build. Here
each group sees itself as a whole block, with its own thread numbers and barrier, and only asks which group it is.
"""

from __future__ import annotations

import re

GROUP_THREADS = 128
# Inline PTX for a source. A group's number is also that of its barrier.
GROUP_NUMBER = "mov.b32 $0, warp_group;"
WHOLE_BLOCK_BARRIER = "barrier.sync 15;"

# The shuffle tells ptxas that a warp's threads agree.
_FINDING_THE_GROUP = (
    ".reg .b32 warp_group; mov.u32 warp_group, %tid.x; shr.u32 warp_group, warp_group, 7; "
    "shfl.sync.idx.b32 warp_group, warp_group, 0, 31, -1;"
)
_THREAD_NUMBER = re.compile(r"mov\.u32\s+(%r\d+), %tid\.x;")
_BARRIER = re.compile(r"\bbar\.sync\s+0;")
_START = re.compile(rf"\.reqntid {GROUP_THREADS}\b([^{{]*\{{)")


def with_warp_groups(ptx: str, groups: int) -> str:
    if groups == 1:
        return ptx
    ptx = _THREAD_NUMBER.sub(rf"\g<0> and.b32 \1, \1, {GROUP_THREADS - 1};", ptx)
    ptx = _BARRIER.sub(f"bar.sync warp_group, {GROUP_THREADS};", ptx)
    ptx, count = _START.subn(rf".reqntid {groups * GROUP_THREADS}\1\n\t{_FINDING_THE_GROUP}", ptx)
    assert count == 1
    return ptx
