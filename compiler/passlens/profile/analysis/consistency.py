"""Finds figures of a run that contradict each other, which shows that some of them were disturbed."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from passlens.profile.analysis import disturbance, roofline, segments
from passlens.profile.analysis.kernels import kernel_sum_us, kernel_summaries
from passlens.profile.record import Run

# Launches overlap and have gaps between them, so their sum is never exactly the latency.
_MOST_DISAGREEMENT, _GAP_US = 1.5, 10.0
# A ceiling is the speed of one of Passlens's own kernels, which another kernel may beat by a little.
_MOST_OF_CEILING = 1.5
_OUTLYING = 3  # a launch is an outlier if it takes this many times as long as the same kernel does elsewhere
_NOTABLE_EXCESS = 0.05  # as a share of the time of all kernels
_MOST_OF_LATENCY = 1.2  # kernels that sum to more than this many latencies were timed at a worse moment


class Outlier(NamedTuple):
    """A kernel that took much longer than another measurement of it suggests."""

    time_us: float  # the sum of all its launches
    expected_us: float
    by_tuner: bool  # the expected time comes from tuning; otherwise from the kernel's other launches


def can_rank(run: Run, problem_ids: Iterable[str]) -> bool:
    """Returns whether these kernels may be called the slowest, because nothing suggests that their times are wrong."""
    kernels, whole = kernel_sum_us(run), run.latency_us
    if run.capabilities.kernel_times_add_up and kernels and whole and _far_above(kernels, whole, len(run.launches)):
        return False
    return outliers(run).keys().isdisjoint(problem_ids)


def _far_above(time_us: float, other_us: float, launches: int) -> bool:
    return time_us > _MOST_DISAGREEMENT * other_us + _GAP_US * (launches + 1)


def outliers(run: Run) -> dict[str, Outlier]:
    """Returns the kernels that took far longer than in their other launches or in tuning, by problem id."""
    total, whole = kernel_sum_us(run), run.latency_us
    if not run.capabilities.problems_are_kernels or not total:  # otherwise kernels of one name may differ in size
        return {}
    # A kernel that is timed alone finds its data in the cache. So the tuner's time counts only if there is another sign
    # of a disturbance.
    is_disturbed = disturbance.timing_was_disturbed(run) or (whole is not None and total > _MOST_OF_LATENCY * whole)
    alike: dict[str | None, dict[str, list[float]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for launch in run.launches:
        alike[launch.problem][launch.name].append(launch.time_us or 0.0)
    found = {}
    for row in kernel_summaries(run):
        time, winner = row.time_us or 0.0, row.problem.winner
        excess = 0.0
        for times in alike[row.problem.id].values():
            usual = statistics.median_low(times)
            excess += sum(each - usual for each in times if each > _OUTLYING * usual + _GAP_US)
        outlier = Outlier(time, time - excess, by_tuner=False)
        if is_disturbed and winner and winner.time_us:
            tuned = winner.time_us * row.problem.uses
            if time > _OUTLYING * tuned + _GAP_US * row.launches and tuned < outlier.expected_us:
                outlier = Outlier(time, tuned, by_tuner=True)
        if time - outlier.expected_us > _NOTABLE_EXCESS * total:
            found[row.problem.id] = outlier
    return found


def contradicting_kernel_sum(run: Run) -> float | None:
    """Returns the sum of the kernel times in microseconds, if it is too far from the latency for both to be right."""
    kernels, whole, launches = kernel_sum_us(run), run.latency_us, len(run.launches)
    if kernels is None or whole is None or not run.capabilities.kernel_times_add_up:
        return None
    # A segmented model's latency also includes the host's work.
    too_low = not run.segments and _far_above(whole, kernels, launches)
    return kernels if too_low or _far_above(kernels, whole, launches) else None


def contradicting_segment_sum(run: Run) -> float | None:
    """Returns the sum of the segment and transfer times in microseconds, if it is far above the latency."""
    parts = sum(segment.time_us or 0 for segment in run.segments) + segments.transfer_us(run)
    return parts if run.latency_us and _far_above(parts, run.latency_us, len(run.segments)) else None


def kernel_above_ceiling(run: Run, roof: roofline.Ceilings) -> roofline.RooflinePoint | None:
    """Returns the fastest kernel, if it is so far above the compute ceiling that the ceiling must be wrong."""
    fastest = max(filter(roof.is_for, roofline.roofline_points(run)), key=lambda kernel: kernel.flops, default=None)
    return fastest if fastest and fastest.flops > _MOST_OF_CEILING * roof.flops else None
