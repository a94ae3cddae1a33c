"""The warnings of a run: what every view shows beside its figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile import disturbance, roofline, segments, units
from passlens.profile.kernels import kernel_sum_us
from passlens.profile.record import Run

# Launches overlap and have gaps between them, so their sum is never quite the latency.
_MOST_DISAGREEMENT, _GAP_US = 1.5, 10.0
# A ceiling is the speed of one of our own kernels, which another may beat by a little.
_MOST_OF_CEILING = 1.5


def warnings(run: Run, runs: Sequence[Run] = ()) -> list[str]:
    """Recorded ones, a disturbed machine, and figures that contradict each other. `runs` are the profile's."""
    return [
        *filter(None, [segments.host_note(run)]),
        *run.warnings,
        *disturbance.warnings(run),
        *_kernels_against_latency(run),
        *_kernels_against_ceiling(run, runs),
    ]


def _kernels_against_latency(run: Run) -> Iterator[str]:
    kernels, whole = kernel_sum_us(run), run.latency_us
    if kernels is None or whole is None or not run.capabilities.kernel_times_add_up or run.segments:
        return
    if max(kernels, whole) > _MOST_DISAGREEMENT * min(kernels, whole) + _GAP_US * (len(run.launches) + 1):
        yield (
            f"The kernels sum to {units.microseconds(kernels)}, but an inference took {units.microseconds(whole)}. "
            "One of the two was disturbed: run it again on a quiet machine."
        )


def _kernels_against_ceiling(run: Run, runs: Sequence[Run]) -> Iterator[str]:
    roof = roofline.ceilings(run, runs)
    if roof is None:
        return
    fastest = max(filter(roof.is_for, roofline.placed_kernels(run)), key=lambda kernel: kernel.flops, default=None)
    if fastest and fastest.flops > _MOST_OF_CEILING * roof.flops:
        yield (
            f"{fastest.problem.name} reaches {units.percent(fastest.flops / roof.flops)} of the arithmetic ceiling, "
            "so the ceiling was measured too low. Do not rely on the roofline; run it again on a quiet machine."
        )
