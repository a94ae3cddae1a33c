"""Compile time against inference time, over several runs."""

from __future__ import annotations

import itertools
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from passlens.profile import units
from passlens.profile.facts import run_names
from passlens.profile.passes import pass_tree, stage_seconds
from passlens.profile.record import Run, Stage, Verdict

_WORST_FIRST = (Verdict.FAILED, Verdict.NOT_RUN, Verdict.INCONCLUSIVE, Verdict.PASSED)


@dataclass(frozen=True, eq=False)
class Point:
    """The runs of one configuration whose compile time and latency were both measured, by their medians."""

    runs: Sequence[Run]  # in order of compile time
    name: str
    compile_s: float
    compile_range: tuple[float, float]
    latency_us: float
    noise_us: float  # within a run, or between the repeats where that is more

    @property
    def run(self) -> Run:
        return self.runs[len(self.runs) // 2]

    @property
    def verdict(self) -> Verdict:
        """The worst of its runs'."""
        found = {run.verification.status for run in self.runs}
        return next(verdict for verdict in _WORST_FIRST if verdict in found)

    def holds(self, run: Run | None) -> bool:
        return any(run is each for each in self.runs)

    def total_s(self, inferences: float) -> float:
        return self.compile_s + inferences * self.latency_us / 1e6

    def beats(self, other: Point) -> bool:
        """Whether its latency is lower by more than the noise of either."""
        return other.latency_us - self.latency_us > max(self.noise_us, other.noise_us)


def workloads(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs in groups that do the same work on the same device. Only within one is there a tradeoff."""
    groups: dict[object, list[Run]] = {}
    for run in runs:
        groups.setdefault((run.workload.key, run.target, run.hardware and run.hardware.device), []).append(run)
    return list(groups.values())


def comparable(run: Run, runs: Sequence[Run]) -> list[Run]:
    return next((group for group in workloads(runs) if any(each is run for each in group)), [run])


def points(runs: Sequence[Run]) -> list[Point]:
    """In order of compile time. Repeats of one configuration make one point."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if run.compile_s is not None and run.latency is not None:
            key = [
                run.workload.key,
                run.label,
                run.target,
                run.options,
                run.cache,
                run.source,
                run.versions,
                run.compiler.name,
            ]
            groups.setdefault(json.dumps(key, sort_keys=True), []).append(run)
    names = run_names([group[0] for group in groups.values()])
    return sorted(map(_point, groups.values(), names), key=lambda point: point.compile_s)


def _point(runs: list[Run], name: str) -> Point:
    runs = sorted(runs, key=lambda run: run.compile_s or 0.0)
    compiles, latencies = [run.compile_s or 0.0 for run in runs], [run.latency_us or 0.0 for run in runs]
    within = statistics.median((run.latency and run.latency.noise) or 0.0 for run in runs)
    noise = max(within, (max(latencies) - min(latencies)) / 2)
    middle = statistics.median
    return Point(runs, name, middle(compiles), (compiles[0], compiles[-1]), middle(latencies), noise)


def pareto_front(measured: Sequence[Point]) -> list[Point]:
    """The points that buy a real gain with their longer compile. One that failed verification buys nothing."""
    front: list[Point] = []
    for point in measured:
        if point.verdict is not Verdict.FAILED and (not front or point.beats(front[-1])):
            front.append(point)
    return front


def break_even(quick: Point, slow: Point) -> float | None:
    """The number of inferences from which the slower compile is the cheaper in total. None if it never is."""
    if not slow.beats(quick):
        return None
    return (slow.compile_s - quick.compile_s) * 1e6 / (quick.latency_us - slow.latency_us)


def cheapest(measured: Sequence[Point], inferences: float) -> Point | None:
    return min(pareto_front(measured), key=lambda point: point.total_s(inferences), default=None)


def worth(measured: Sequence[Point]) -> dict[Point, str]:
    """For each point, when it is the one to use, or why it never is."""
    front = pareto_front(measured)
    # A point on the front is still never the cheapest if the next one overtakes it before it overtakes the last.
    hull: list[tuple[Point, float]] = []
    for point in front:
        while hull and (break_even(hull[-1][0], point) or 0) <= hull[-1][1]:
            hull.pop()
        hull.append((point, (break_even(hull[-1][0], point) or 0) if hull else 0))
    found = {point: _why_never(point, front) for point in measured}
    for (point, start), (_, end) in itertools.pairwise([*hull, (measured[0], 0.0)] if hull else []):
        since = f"from {units.count(start)} " if start else ""
        until = f"up to {units.count(end)} " if end else ""
        found[point] = f"cheapest {since}{until}inferences" if since or until else "cheapest at any count"
    return found


def _why_never(point: Point, front: Sequence[Point]) -> str:
    if point.verdict is Verdict.FAILED:
        return "never: it failed verification"
    if point in front:
        return "never: another is cheaper at every count"
    rival = [each for each in front if each.compile_s <= point.compile_s][-1]
    if rival.beats(point):
        return f"never: {units.percent(point.latency_us / rival.latency_us - 1)} slower than {rival.name}"
    return f"never: within noise of {rival.name}"


def advice(measured: Sequence[Point], inferences: float) -> str:
    best = cheapest(measured, inferences)
    if best is None:
        return "Every run failed verification, so none can be advised."
    others = [point for point in pareto_front(measured) if point is not best]
    text = f"Use {best.name}: {units.seconds(best.total_s(inferences))} for the compile and all inferences"
    if rival := min(others, key=lambda point: point.total_s(inferences), default=None):
        text += f", against {units.seconds(rival.total_s(inferences))} for {rival.name}"
    return text + "."


def estimated_curve(measured: Sequence[Point]) -> list[tuple[float, float]]:
    """Compile seconds and latency, had the longest tuning stopped early. An estimate: nothing here was run.

    The candidates are replayed in rounds, each problem's first and then its second, in the order they were built.
    Latency follows the best kernel times so far, and compile time the share of worker time spent. The curve ends
    at that run's measured point, and starts at eager's if there is one.
    """
    if not measured:
        return []
    point = max(measured, key=lambda each: sum(c.timing is not None for _, c in each.run.candidates()))
    steps: list[tuple[int, str, float, float | None]] = []  # round, problem, cost, time in an inference
    best, floor = {}, {}
    for problem in point.run.problems:
        eager, winner = problem.eager_pick, problem.winner
        if eager and winner and eager.time_us and winner.time_us:
            best[problem.id], floor[problem.id] = eager.time_us * problem.uses, winner.time_us * problem.uses
            tried = enumerate(c for c in problem.candidates if c.cost_s and c is not eager)
            steps += [(at, problem.id, c.cost_s, c.time_us and c.time_us * problem.uses) for at, c in tried]
    stages = stage_seconds(pass_tree(point.run))
    tuning = stages.get(Stage.BUILD, 0.0) + stages.get(Stage.BENCHMARK, 0.0)
    cost = sum(step[2] for step in steps)
    if not cost or not tuning:
        return []
    start = point.compile_s - tuning * cost / sum(c.cost_s for _, c in point.run.candidates())
    total, least = sum(best.values()), sum(floor.values())
    first = point.latency_us * total / least
    if untuned := next((each for each in measured if each.run.mode == "eager"), None):
        start, first = untuned.compile_s, untuned.latency_us
    if start >= point.compile_s or first <= point.latency_us or total <= least:
        return []
    curve, latency, spent = [(start, first)], first, 0.0
    for _, key, seconds, time in sorted(steps, key=lambda step: step[0]):
        spent += seconds
        if time is not None and (gain := best[key] - max(time, floor[key])) > 0:
            best[key] -= gain
            latency -= gain / (total - least) * (first - point.latency_us)
            curve.append((start + (point.compile_s - start) * spent / cost, latency))
    return [*curve, (point.compile_s, point.latency_us)]
