"""The hardware counters of a kernel launch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from passlens.profile.record.figures import Amount, Count

NO_COUNTERS = "The counters were not read."  # starts the warning that says why

Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass
class Counters:
    """What Nsight Compute counted in one launch. A unit's use is a share of its peak, over the whole GPU and launch."""

    duration_us: Amount  # under the profiler, which runs one launch at a time; it is never shown as the kernel's time
    dram_bytes: Count | None = None  # read and written; an integrated GPU does not count them
    l2_bytes: Count | None = None
    spill_bytes: Count | None = None  # local memory that was read and written
    l1_hit_rate: Share | None = None
    l2_hit_rate: Share | None = None
    dram_use: Share | None = None
    l2_use: Share | None = None
    l1_use: Share | None = None  # L1 and shared memory are one unit
    tensor_use: Share | None = None
    scalar_use: Share | None = None  # of the busiest other arithmetic pipeline, or of the issue slots
    active_share: Share | None = None  # how much of the time an average multiprocessor had any warp
    achieved_occupancy: Share | None = None  # while it had one
    stalls: dict[str, Share] = field(default_factory=dict)  # the main shares of a warp's time, by Nsight's reason
