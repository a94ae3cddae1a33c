"""Plans one arena for all tensors between kernels, reusing the space of those that are no longer read."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Sequence

from msgspec import Struct

from passlens.runtime.device import aligned


class Lifetime(Struct, frozen=True):
    """A buffer that is needed from step `first` to step `last`, both included."""

    key: Hashable
    bytes: int
    first: int
    last: int


def plan_memory(lifetimes: Sequence[Lifetime]) -> tuple[dict[Hashable, int], int]:
    """Returns each buffer's offset and the arena's size. A buffer goes into the lowest gap that holds it."""
    offsets: dict[Hashable, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last step; in order of start
    total = 0
    for buffer in sorted(lifetimes, key=lambda buffer: buffer.first):
        live = [entry for entry in live if entry[2] >= buffer.first]
        start, size = 0, aligned(buffer.bytes)
        for taken_from, taken_to, _ in live:
            if taken_from - start >= size:
                break
            start = taken_to
        bisect.insort(live, (start, start + size, buffer.last))
        offsets[buffer.key] = start
        total = max(total, start + size)
    return offsets, total
