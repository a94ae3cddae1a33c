"""The warnings of a run: what every view shows beside its figures."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from passlens.profile.analysis import disturbance, roofline, segments
from passlens.profile.analysis.kernels import kernel_sum_us, kernel_summaries, problem_labels
from passlens.profile.record import Run
from passlens.profile.text import units

# Launches overlap and have gaps between them, so their sum is never quite the latency.
_MOST_DISAGREEMENT, _GAP_US = 1.5, 10.0
# A ceiling is the speed of one of our own kernels, which another may beat by a little.
_MOST_OF_CEILING = 1.5
_OUTLYING = 3  # times what the same kernel takes elsewhere
_NOTABLE_EXCESS = 0.05  # of the time of all kernels
_MOST_OF_LATENCY = 1.2  # kernels that sum to more than this were timed at a worse moment than the whole


def warnings(run: Run, runs: Sequence[Run] = ()) -> list[str]:
    """Recorded ones, a disturbed machine, and figures that contradict each other. `runs` are the profile's."""
    return [
        *filter(None, [segments.host_note(run), segments.recompile_note(run)]),
        *run.warnings,
        *disturbance.warnings(run),
        *_kernels_against_latency(run),
        *_segments_against_latency(run),
        *_outlying_kernel(run),
        *_kernels_against_ceiling(run, runs),
    ]


def can_rank(run: Run, problem_ids: Iterable[str]) -> bool:
    """Whether these kernels may be called the slowest: no other figure shows that their times were disturbed."""
    kernels, whole = kernel_sum_us(run), run.latency_us
    if run.capabilities.kernel_times_add_up and kernels and whole and _far_above(kernels, whole, len(run.launches)):
        return False
    return _outliers(run).keys().isdisjoint(problem_ids)


def _far_above(time_us: float, other_us: float, launches: int) -> bool:
    return time_us > _MOST_DISAGREEMENT * other_us + _GAP_US * (launches + 1)


def _kernels_against_latency(run: Run) -> Iterator[str]:
    kernels, whole = kernel_sum_us(run), run.latency_us
    if kernels is None or whole is None or not run.capabilities.kernel_times_add_up:
        return
    # A segmented model's latency also holds the host's work.
    launches = len(run.launches)
    if _far_above(kernels, whole, launches) or (not run.segments and _far_above(whole, kernels, launches)):
        yield _disagreement("kernels", kernels, whole)


def _segments_against_latency(run: Run) -> Iterator[str]:
    parts = sum(segment.time_us or 0 for segment in run.segments) + segments.transfer_us(run)
    if run.latency_us and _far_above(parts, run.latency_us, len(run.segments)):
        yield _disagreement("segments", parts, run.latency_us)


def _disagreement(parts: str, sum_us: float, whole_us: float) -> str:
    return (
        f"The {parts} sum to {units.microseconds(sum_us)}, but an inference took {units.microseconds(whole_us)}. "
        "One of the two was disturbed: run it again on a quiet machine."
    )


class _Outlier(NamedTuple):
    time_us: float  # of all of a kernel's launches
    expected_us: float
    by: str


def _outliers(run: Run) -> dict[str, _Outlier]:
    """Returns the kernels whose time is far above their other launches' or the tuner's, by problem."""
    total, whole = kernel_sum_us(run), run.latency_us
    if not run.capabilities.problems_are_kernels or not total:  # otherwise kernels of one name may differ in size
        return {}
    # Alone, a kernel finds its data in the cache. So the tuner's time counts only beside a sign of a disturbance.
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
        outlier = _Outlier(time, time - excess, "its other launches")
        if is_disturbed and winner and winner.time_us:
            tuned = winner.time_us * row.problem.uses
            if time > _OUTLYING * tuned + _GAP_US * row.launches and tuned < outlier.expected_us:
                outlier = _Outlier(time, tuned, "the tuner's timing")
        if time - outlier.expected_us > _NOTABLE_EXCESS * total:
            found[row.problem.id] = outlier
    return found


def _outlying_kernel(run: Run) -> Iterator[str]:
    if found := _outliers(run):
        problem_id, worst = max(found.items(), key=lambda pair: pair[1].time_us - pair[1].expected_us)
        yield (
            f"{problem_labels(run)[problem_id]} took {units.microseconds(worst.time_us)} in an inference, but "
            f"{units.microseconds(worst.expected_us)} by {worst.by}. Its time was probably disturbed, so the "
            "ranking of kernels and layers may be wrong: run it again on a quiet machine."
        )


def _kernels_against_ceiling(run: Run, runs: Sequence[Run]) -> Iterator[str]:
    roof = roofline.ceilings(run, runs)
    if roof is None:
        return
    fastest = max(filter(roof.is_for, roofline.placed_kernels(run)), key=lambda kernel: kernel.flops, default=None)
    if fastest and fastest.flops > _MOST_OF_CEILING * roof.flops:
        yield (
            f"{problem_labels(run)[fastest.problem.id]} reaches {units.percent(fastest.flops / roof.flops)} "
            "of the arithmetic ceiling, "
            "so the ceiling was measured too low. Do not rely on the roofline; run it again on a quiet machine."
        )
