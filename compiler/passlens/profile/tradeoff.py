"""Compile time against inference time, over several runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile.record import Run, Verdict


@dataclass(frozen=True, eq=False)
class Point:
    """A run whose compile time and latency were both measured."""

    run: Run
    compile_s: float
    latency_us: float
    noise_us: float

    def total_s(self, inferences: float) -> float:
        return self.compile_s + inferences * self.latency_us / 1e6

    def beats(self, other: Point) -> bool:
        """Whether its latency is lower by more than the noise of either."""
        return other.latency_us - self.latency_us > max(self.noise_us, other.noise_us)


def points(runs: Sequence[Run]) -> list[Point]:
    """In order of compile time."""
    found = [
        Point(run, run.compile_s, run.latency.median, run.latency.noise or 0.0)
        for run in runs
        if run.compile_s is not None and run.latency is not None
    ]
    return sorted(found, key=lambda point: point.compile_s)


def pareto_front(measured: Sequence[Point]) -> list[Point]:
    """The points that buy a real gain with their longer compile. One that failed verification buys nothing."""
    front: list[Point] = []
    for point in measured:
        if point.run.verification.status is not Verdict.FAILED and (not front or point.beats(front[-1])):
            front.append(point)
    return front


def break_even(quick: Point, slow: Point) -> float | None:
    """The number of inferences from which the slower compile is the cheaper in total. None if it never is."""
    if not slow.beats(quick):
        return None
    return (slow.compile_s - quick.compile_s) * 1e6 / (quick.latency_us - slow.latency_us)


def cheapest(measured: Sequence[Point], inferences: float) -> Point | None:
    return min(pareto_front(measured), key=lambda point: point.total_s(inferences), default=None)
