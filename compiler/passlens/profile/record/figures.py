"""Measured figures, and the bounds that a stored one must keep to."""

from __future__ import annotations

import itertools
import statistics
import sys
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

FASTEST_ROUNDS = 7

# The bounds are checked when a record is read. They keep out NaN and infinity too.
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Ratio = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Samples = Annotated[list[Amount], Meta(min_length=1)]


@dataclass
class Timing:
    """Raw samples of one measurement in microseconds, in rounds that were taken at different moments."""

    rounds: Annotated[list[Samples], Meta(min_length=1)]

    @property
    def fastest_rounds(self) -> list[float]:
        """The medians of the fastest rounds, in order. Whatever else a machine does can only slow a round."""
        return sorted(map(statistics.median, self.rounds))[:FASTEST_ROUNDS]

    @property
    def median(self) -> float:
        """The figure that stands for the measurement."""
        return statistics.median(self.fastest_rounds)

    @property
    def noise(self) -> float | None:
        """The spread between the quietest rounds' medians: their interquartile range. Unknown with a single round."""
        medians = self.fastest_rounds
        if len(medians) < 2:
            return None
        low, _, high = statistics.quantiles(medians, n=4)
        return min(high, max(medians)) - max(low, min(medians))

    @property
    def usual(self) -> float:
        """The median of all rounds' medians."""
        return statistics.median(map(statistics.median, self.rounds))

    def percentile(self, percent: int) -> float | None:
        """Of all samples. Unknown unless they are so many that one lies beyond it."""
        samples = sorted(itertools.chain.from_iterable(self.rounds))
        beyond = len(samples) * (100 - percent) // 100
        return samples[-beyond - 1] if beyond else None


@dataclass
class Disturbance:
    """What else the machine did during a stretch of a run. Processor time is summed over the cores."""

    seconds: Annotated[float, Meta(gt=0, le=1e30)]  # of wall time
    own_s: Amount  # the run's processor time
    waited_s: Amount  # its threads were ready, and had no core
    other_s: Amount  # the processor time of other programs, on the cores that the run may use
    stolen_s: Amount  # a hypervisor gave to other machines, of each core
    pace_us: Amount | None = None  # of a fixed piece of work between the rounds: how fast the cores were
    gpu_users: Count | None = None  # other processes
    gpu_clock: Amount | None = None  # as a share of its highest; 1 unless it was throttled
