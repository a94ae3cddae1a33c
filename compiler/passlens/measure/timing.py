"""Times a whole inference, within a bounded time whatever the model's size."""

from __future__ import annotations

import statistics
from collections.abc import Callable

from passlens.measure.runnable import TimesLaunches
from passlens.profile.record import Timing

ROUNDS = 7
_BUDGET_US = 1.5e6
_WARM_UP_US = 1e5  # a GPU raises its clock within this
_MAX_SAMPLES = 40


def _fitting(budget_us: float, each_us: float, least: int, most: int) -> int:
    return min(max(int(budget_us / max(each_us, 1.0)), least), most)


def measure_latency(time: Callable[[int], list[float]]) -> Timing:
    """`time(count)` runs that many inferences, and gives the microseconds of each."""
    each = min(time(_fitting(_WARM_UP_US, time(1)[0], 1, 200)))
    samples = _fitting(_BUDGET_US / ROUNDS, each, 1, _MAX_SAMPLES)
    return Timing([[round(sample, 2) for sample in time(samples)] for _ in range(ROUNDS)])


def measure_launches(runnable: TimesLaunches, latency: Timing) -> list[float]:
    """The median microseconds of each launch."""
    samples = runnable.time_launches(_fitting(_BUDGET_US / 3, latency.median, 3, 9))
    return [round(statistics.median(times), 3) for times in samples]
