"""Timings and measurements of outside load, and the bounds that stored numbers must lie within."""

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
    """The raw samples of one measurement, in microseconds, grouped in rounds that were taken at different moments."""

    rounds: Annotated[list[Samples], Meta(min_length=1)]

    @property
    def fastest_rounds(self) -> list[float]:
        """The sorted medians of the fastest rounds. Other work on the machine can only slow a round."""
        return sorted(map(statistics.median, self.rounds))[:FASTEST_ROUNDS]

    @property
    def median(self) -> float:
        """The figure reported for the measurement: the median of the fastest rounds."""
        return statistics.median(self.fastest_rounds)

    @property
    def noise(self) -> float | None:
        """The interquartile range of the fastest rounds' medians, or None if there is a single round."""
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
        """Returns a percentile of all samples, or None if they are too few for any to lie above it."""
        samples = sorted(itertools.chain.from_iterable(self.rounds))
        beyond = len(samples) * (100 - percent) // 100
        return samples[-beyond - 1] if beyond else None


@dataclass
class Disturbance:
    """The outside load on the machine during part of a run. CPU time is summed over the cores."""

    seconds: Annotated[float, Meta(gt=0, le=1e30)]  # wall time
    own_s: Amount  # the run's own CPU time
    waited_s: Amount  # how long its threads were ready to run, but had no core
    other_s: Amount  # the CPU time of other programs, on the cores that the run may use
    stolen_s: Amount  # steal time: what a hypervisor gave to other machines, per core
    pace_us: Amount | None = None  # the CPU speed probe: the time of a fixed piece of work between rounds
    gpu_users: Count | None = None  # the number of other processes on the GPU
    gpu_clock: Amount | None = None  # as a share of the highest clock; 1 unless the GPU was throttled
