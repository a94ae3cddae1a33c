"""Finds the gaps and the overlaps in a replay whose launches have the device's timestamps."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from passlens.profile.record import Run

Interval = tuple[float, float]  # in microseconds from the start of the replay


@dataclass(frozen=True)
class TracedReplay:
    """One inference on the device's own clock."""

    launches: list[Interval]  # in the order of the run's launches

    @property
    def done_at(self) -> list[float]:
        """The time at which the first 0, 1, 2... launches had all ended."""
        return list(itertools.accumulate((end for _, end in self.launches), max, initial=0.0))

    @property
    def length_us(self) -> float:
        return self.done_at[-1]

    @property
    def gaps(self) -> list[Interval]:
        """The intervals in which no kernel ran."""
        return [(done, start) for done, (start, _) in zip(self.done_at, self.launches, strict=False) if start > done]

    @property
    def gaps_us(self) -> float:
        return round(sum(end - start for start, end in self.gaps), 3)

    @property
    def overlapped(self) -> int:
        """The number of launches that started before the previous ones had ended, as with PDL."""
        return sum(start < done for done, (start, _) in zip(self.done_at, self.launches, strict=False))

    @property
    def overlap_us(self) -> float:
        """How much earlier those launches started, in all."""
        early = (done - start for done, (start, _) in zip(self.done_at, self.launches, strict=False))
        return round(sum(max(each, 0.0) for each in early), 3)

    @property
    def lanes(self) -> list[int]:
        """A row for each launch: the first in which it overlaps no other."""
        ends: list[float] = []
        lanes = []
        for start, end in self.launches:
            lane = next((number for number, free in enumerate(ends) if free <= start), len(ends))
            ends[lane : lane + 1] = [end]
            lanes.append(lane)
        return lanes


def traced_replay(run: Run) -> TracedReplay | None:
    """Returns the run's traced replay, or None if it has no timestamps."""
    timed = [(x.start_us, max(x.start_us, x.end_us)) for x in run.launches if x.start_us is not None and x.end_us]
    return TracedReplay(timed) if timed and len(timed) == len(run.launches) and not run.segments else None
