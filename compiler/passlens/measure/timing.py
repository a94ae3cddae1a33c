"""Times a whole inference in many short rounds, within a bounded time whatever the model's size."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable
from time import perf_counter

from passlens.profile.record import FASTEST_ROUNDS, Timing
from passlens.verify.runnable import TimesLaunches

# A shared CPU runs 10 to 70% slower for up to a second at a time. Rounds this short, over this long, find it quiet.
_ROUND_US, _CPU_ROUNDS, _GPU_ROUNDS = 1e4, 200, 30
_MOST_IN_A_ROUND, _MOST_KEPT_OF_A_ROUND = 100, 25
_LONGEST_US = 3e6
_SETTLED = 1.03  # the slowest of the quietest rounds over the fastest
_FOR_P99 = 100
_CALLS_US = 3e5
_WARM_UP_US = 1e5  # a GPU raises its clock within this
_LAUNCHES_US, _LAUNCH_TRIES = 5e5, 30
_QUIET_SHARE = 1 / 3  # of a launch's samples


def _fitting(budget_us: float, each_us: float, least: int, most: int) -> int:
    """Returns how many repetitions fit in the budget, within these bounds."""
    return min(max(int(budget_us / max(each_us, 1.0)), least), most)


def measure_latency(
    time: Callable[[int], list[float]], on_cpu: bool = False, between: Callable[[], None] = lambda: None
) -> Timing:
    """Measures the latency in short rounds, and calls `between` after each.

    `time(count)` must run that many inferences, and return the microseconds of each.
    """
    each = min(time(_fitting(_WARM_UP_US, time(1)[0], 1, 200)))
    count = _fitting(_ROUND_US, each, 1, _MOST_IN_A_ROUND)
    wanted = _CPU_ROUNDS if on_cpu else _GPU_ROUNDS
    timing, spent_us = Timing([]), 0.0
    while not _is_enough(timing, spent_us, wanted):
        samples = time(count)
        timing.rounds.append([round(sample, 2) for sample in samples[-_MOST_KEPT_OF_A_ROUND:]])
        spent_us += sum(samples)
        between()
    return timing


def _is_enough(timing: Timing, spent_us: float, wanted: int) -> bool:
    """Returns whether to stop. Timing goes on while the quietest rounds disagree, or a p99 lacks samples."""
    rounds = len(timing.rounds)
    if rounds < FASTEST_ROUNDS or (rounds < wanted and spent_us < wanted * _ROUND_US):
        return False
    if rounds >= max(1.5 * wanted, _FOR_P99) or spent_us >= _LONGEST_US:
        return True
    quietest = timing.fastest_rounds
    return quietest[-1] <= _SETTLED * quietest[0] and sum(map(len, timing.rounds)) >= _FOR_P99


def measure_briefly(time: Callable[[int], list[float]]) -> Timing:
    """Measures the latency in a few rounds, for one point of a curve."""
    each_us = min(time(_fitting(_WARM_UP_US, time(1)[0], 1, _MOST_IN_A_ROUND)))
    count = _fitting(_ROUND_US, each_us, 1, _MOST_KEPT_OF_A_ROUND)
    rounds = _fitting(_CALLS_US, count * each_us, 2, _GPU_ROUNDS)
    return Timing([[round(sample, 2) for sample in time(count)] for _ in range(rounds)])


def measure_in_turns(*times: Callable[[int], list[float]]) -> list[Timing]:
    """Measures several programs' latencies in alternating rounds, so that a drift affects all of them alike."""
    each_us = min(times[0](_fitting(_WARM_UP_US, times[0](1)[0], 1, _MOST_IN_A_ROUND)))
    count = _fitting(_ROUND_US, each_us, 1, _MOST_KEPT_OF_A_ROUND)
    rounds = [[time(count) for time in times] for _ in range(_fitting(_CALLS_US, count * each_us, 3, _GPU_ROUNDS))]
    return [Timing([[round(sample, 2) for sample in each] for each in own]) for own in zip(*rounds, strict=True)]


def measure_calls(call: Callable[[], object], latency: Timing) -> Timing:
    """Times a function briefly on the host's clock. Each call takes at least `latency`."""

    def once() -> float:
        start = perf_counter()
        call()
        return round((perf_counter() - start) * 1e6, 2)

    each_us = max(latency.median, once())  # copying a large cache takes many times as long as the inference
    count = _fitting(_ROUND_US, each_us, 1, _MOST_KEPT_OF_A_ROUND)
    rounds = _fitting(_CALLS_US, count * each_us, 1, 2 * FASTEST_ROUNDS)
    return Timing([[once() for _ in range(count)] for _ in range(rounds)])


def samples_beside(latency: Timing) -> int:
    """Returns how many samples to take of each kernel or segment, for a model with this latency."""
    return _fitting(_LAUNCHES_US, latency.median, 3, 9)


def measure_launches(runnable: TimesLaunches, latency: Timing, on_cpu: bool = False) -> list[float]:
    """Returns the median microseconds of each launch. On a CPU it is the median of the launch's quietest samples."""
    count = samples_beside(latency)
    if not on_cpu:
        return [round(statistics.median(times), 3) for times in runnable.time_launches(count)]
    # A busy machine stalls some launch of nearly every inference, so each launch is judged by its own samples.
    tries = [
        runnable.time_launches(count) for _ in range(_fitting(_LAUNCHES_US, count * latency.median, 1, _LAUNCH_TRIES))
    ]
    samples = (sorted(itertools.chain.from_iterable(own)) for own in zip(*tries, strict=True))
    return [round(statistics.median(times[: math.ceil(_QUIET_SHARE * len(times))]), 3) for times in samples]
