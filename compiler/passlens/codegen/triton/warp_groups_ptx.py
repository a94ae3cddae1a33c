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
CLUSTER_BARRIER = "barrier.cluster.arrive; barrier.cluster.wait;"
# In a cluster of two blocks, the first TMA load or barrier arrival after this mark reaches both.
FOR_BOTH_BLOCKS = "// for both blocks"

# The shuffle tells ptxas that a warp's threads agree.
_FINDING_THE_GROUP = (
    ".reg .b32 warp_group; mov.u32 warp_group, %tid.x; shr.u32 warp_group, warp_group, 7; "
    "shfl.sync.idx.b32 warp_group, warp_group, 0, 31, -1;"
)
_THREAD_NUMBER = re.compile(r"mov\.u32\s+(%r\d+), %tid\.x;")
_BARRIER = re.compile(r"\bbar\.sync\s+0;")
_MARKED = re.compile(
    rf"({FOR_BOTH_BLOCKS}.*?)(@%p\d+) (?:(cp\.async\.bulk\.tensor\S*) ([^;]*)|mbarrier\.arrive\S* _, \[([^]]*)\]);",
    re.DOTALL,
)
_START = re.compile(rf"\.reqntid {GROUP_THREADS}\b([^{{]*\{{)")


def with_warp_groups(ptx: str, groups: int) -> str:
    if groups == 1:
        return ptx
    ptx = _THREAD_NUMBER.sub(rf"\g<0> and.b32 \1, \1, {GROUP_THREADS - 1};", ptx)
    ptx = _BARRIER.sub(f"bar.sync warp_group, {GROUP_THREADS};", ptx)
    ptx, count = _START.subn(rf".reqntid {groups * GROUP_THREADS}\1\n\t{_FINDING_THE_GROUP}", ptx)
    assert count == 1
    ptx, count = _MARKED.subn(_for_both_blocks, ptx)
    assert count == ptx.count(FOR_BOTH_BLOCKS)
    return ptx


def _for_both_blocks(marked: re.Match[str]) -> str:
    before, guard, copy, operands, barrier = marked.groups()
    if copy:
        return f"{before}{{ .reg .b16 both; mov.b16 both, 3; {guard} {copy}.multicast::cluster {operands}, both; }}"
    other = "mov.b32 other, %cluster_ctarank; xor.b32 other, other, 1; "
    other += f"mapa.shared::cluster.u32 other, {barrier}, other;"
    return f"{marked[0]} {{ .reg .b32 other; {other} {guard} mbarrier.arrive.shared::cluster.b64 _, [other]; }}"
