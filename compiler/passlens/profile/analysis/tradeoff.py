"""Weighs compile time against latency, over several runs."""

from __future__ import annotations

import itertools
import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from passlens.profile.analysis.noise import drift_us, latency_allowance, latency_noise
from passlens.profile.analysis.passes import pass_tree, stage_seconds
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Candidate, Outcome, Problem, Run, Span, Stage, Verdict

_WORST_FIRST = (Verdict.FAILED, Verdict.NOT_RUN, Verdict.INCONCLUSIVE, Verdict.PASSED)
_SHAPING_OPTIONS = ("precision", "keep_float32", "pins", "skip_passes", "add_passes", "threads", "jobs", "opt_level")


@dataclass(frozen=True, eq=False)
class Point:
    """One configuration's compile time and latency, as medians over its repeated runs."""

    runs: Sequence[Run]  # in order of compile time
    name: str
    compile_s: float
    compile_range: tuple[float, float]
    latency_us: float
    noise_us: float  # within a run, or between the repeats where that is more

    @property
    def run(self) -> Run:
        """The run with the median compile time."""
        return self.runs[len(self.runs) // 2]

    @property
    def timed_run(self) -> Run:
        """The run with the median latency. It need not be the one with the median compile time."""
        return sorted(self.runs, key=lambda run: run.latency_us or 0.0)[(len(self.runs) - 1) // 2]

    @property
    def worst_verified(self) -> Run:
        """The run with the worst verdict."""
        return min(self.runs, key=lambda run: (_WORST_FIRST.index(run.verification.status), not run.verification.empty))

    @property
    def verdict(self) -> Verdict:
        return self.worst_verified.verification.status

    @property
    def error(self) -> float | None:
        """The largest of its runs' errors, each of which is the whole model's."""
        return max((error for run in self.runs if (error := run.verification.error) is not None), default=None)

    def holds(self, run: Run | None) -> bool:
        """Returns whether this run is one of the point's runs."""
        return any(run is each for each in self.runs)

    def total_s(self, inferences: float) -> float:
        """Returns the seconds of one compile and this many inferences."""
        return self.compile_s + inferences * self.latency_us / 1e6

    def beats(self, other: Point) -> bool:
        """Returns whether this point is faster than `other` by more than the noise, both between runs and between
        repeats.
        """
        gap = other.latency_us - self.latency_us
        return self.leads(other) and gap > (latency_noise(other.timed_run, self.timed_run) or 0)

    def leads(self, other: Point) -> bool:
        """Returns whether this point beats `other`, or would if the timing of `other` had not been disturbed.

        A disturbance only slows a run, so the lower latency is certain and the safer choice.
        """
        allowance = latency_allowance(other.timed_run, self.timed_run)
        between_runs = allowance.usual + drift_us(other.timed_run, self.timed_run) if allowance else 0.0
        return other.latency_us - self.latency_us > max(self.noise_us, other.noise_us, between_runs)


def workloads(runs: Sequence[Run]) -> list[list[Run]]:
    """Groups the runs that do the same work. A tradeoff exists only within such a group.

    One compiler's runs on different devices are kept apart. Several compilers are not, since each may have a device
    of its own; `side_by_side.notes` then says so.
    """
    groups = []
    for alike in _grouped(runs, lambda run: run.workload.key):
        several = alike[0].workload.model is not None and len({run.engine for run in alike}) > 1
        if several or any(run.declared_work for run in alike):
            groups.append(alike)
        else:
            groups += _grouped(alike, lambda run: (run.target, run.hardware and run.hardware.device))
    return groups


def _grouped(runs: Sequence[Run], key: Callable[[Run], object]) -> list[list[Run]]:
    groups: dict[object, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def comparable(run: Run, runs: Sequence[Run]) -> list[Run]:
    """Returns the runs that do the same work as this one."""
    return next((group for group in workloads(runs) if any(each is run for each in group)), [run])


def points(runs: Sequence[Run], need_compile_time: bool = True) -> list[Point]:
    """Returns the points in order of compile time. Repeats of one configuration make one point."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if run.latency is not None and (run.compile_s is not None or not need_compile_time):
            key = [
                run.workload.key,
                run.label,
                run.target,
                run.options,
                run.cache,
                run.source,
                run.versions,
                run.compiler.name,
                run.hardware and run.hardware.device,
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
    """Returns the points whose longer compile gives a real gain in latency. A failed verification rules a point out."""
    front: list[Point] = []
    for point in measured:
        if point.verdict is not Verdict.FAILED and (not front or point.leads(front[-1])):
            front.append(point)
    return front


def fastest(measured: Sequence[Point]) -> Point | None:
    """Returns the point to deploy. A longer compile is preferred only if it is faster by more than the noise."""
    return next(reversed(pareto_front(measured)), None)


def break_even(quick: Point, slow: Point) -> float | None:
    """Returns the number of inferences after which the slower compile has paid off, or None if it never does."""
    return crossing(quick, slow) if slow.leads(quick) else None


def crossing(quick: Point, slow: Point) -> float:
    """Returns the number of inferences at which two points take the same total time, ignoring noise."""
    return (slow.compile_s - quick.compile_s) * 1e6 / (quick.latency_us - slow.latency_us)


def possibly_faster(best: Point, measured: Sequence[Point]) -> list[Point]:
    """Returns the points that compile longer than `best` and measured faster, but only within the noise."""
    usable = (point for point in measured if point.verdict is not Verdict.FAILED and point.compile_s >= best.compile_s)
    return [point for point in usable if point.latency_us < best.latency_us and not point.leads(best)]


def disturbed_rivals(best: Point, measured: Sequence[Point]) -> list[Point]:
    """Returns the points that measured slower than `best`, but by no more than a disturbance may have cost them."""
    usable = (point for point in measured if point.verdict is not Verdict.FAILED)
    return [point for point in usable if best.leads(point) and not best.beats(point)]


def cheapest(measured: Sequence[Point], inferences: float) -> Point | None:
    """Returns the point with the least total time for one compile and this many inferences."""
    return min(pareto_front(measured), key=lambda point: point.total_s(inferences), default=None)


def cheapest_from(measured: Sequence[Point]) -> dict[Point, float]:
    """Returns the points that are ever the cheapest, in order, each with the number of inferences from which it is."""
    # A point on the front is still never the cheapest if the next one overtakes it before it overtakes the last.
    starts: dict[Point, float] = {}
    for point in pareto_front(measured):
        while starts and crossing(last := next(reversed(starts)), point) <= starts[last]:
            del starts[last]
        starts[point] = crossing(next(reversed(starts)), point) if starts else 0
    return starts


def most_tuned(measured: Sequence[Point]) -> Point:
    """Returns the point whose compile timed the most candidates. A full search outranks one with a budget."""

    def effort(point: Point) -> tuple[bool, int]:
        run = point.run
        is_full = run.mode == "max" and not run.options.get("tuning_budget") and run.cache != "warm"
        return is_full, sum(candidate.timing is not None for _, candidate in run.candidates())

    return max(measured, key=effort)


def _is_eager_form(run: Run, tuned: Run) -> bool:
    """Returns whether a run is `tuned` in eager mode: with no other change, such as a precision or a warm cache."""
    same = all(run.options.get(name) == tuned.options.get(name) for name in _SHAPING_OPTIONS)
    return run.mode == "eager" and run.capabilities.search_space and same and run.cache != "warm"


def estimated_curve(measured: Sequence[Point]) -> list[tuple[float, float]]:
    """Estimates the compile seconds and latency if the longest tuning had stopped early. None of it was run.

    The candidates are replayed as `_tuning_steps` orders them. Latency follows the best kernel times so far. It ends
    at that run's measured point, and starts at eager's if there is one. The gain from variants of the model comes in
    one last step, since tuning on a budget tries none.
    """
    if not measured:
        return []
    point = most_tuned(measured)
    best, floor, problems = {}, {}, []
    for problem in point.run.problems:
        eager, winner = problem.eager_pick, problem.winner
        if eager and winner and eager.time_us and winner.time_us:
            # A config that won inside the model may be the slower one alone.
            best[problem.id] = eager.time_us * problem.uses
            floor[problem.id] = min(winner.time_us, eager.time_us) * problem.uses
            problems.append(problem)
    stages = stage_seconds(pass_tree(point.run))
    tuning = stages.get(Stage.BUILD, 0.0) + stages.get(Stage.BENCHMARK, 0.0)
    cost = sum(c.cost_s for problem in problems for c in _further_candidates(problem))
    if not cost or not tuning:
        return []
    early = _early_build_seconds(point.run)
    whole = sum(c.cost_s for _, c in point.run.candidates()) + sum(early.values())
    cost += sum(early.get((p.id, c.config), 0.0) for p in problems for c in _further_candidates(p))
    start = point.compile_s - tuning * cost / whole
    total, least = sum(best.values()), sum(floor.values())
    last = point.latency_us / (point.run.variants_ratio or 1.0)
    first = last * total / least
    if untuned := next((each for each in measured if _is_eager_form(each.run, point.run)), None):
        start, first = untuned.compile_s, untuned.latency_us
    if start >= point.compile_s or first <= last or total <= least:
        return []
    curve, latency = [(start, first)], first
    for seconds, problem, candidate in _tuning_steps(point.run, problems, point.compile_s - start):
        if best[key := problem.id] <= floor[key]:
            continue  # its gain has all been found, and a candidate's median is slow to work out
        if (time_us := candidate.time_us) and (gain := best[key] - max(time_us * problem.uses, floor[key])) > 0:
            best[key] -= gain
            latency -= gain / (total - least) * (first - last)
            curve.append((start + seconds, latency))
    if last > point.latency_us:
        curve.append((point.compile_s, last))
    return [*curve, (point.compile_s, point.latency_us)]


def _further_candidates(problem: Problem) -> list[Candidate]:
    """Returns the candidates that took any time, apart from the heuristic's pick."""
    eager = problem.eager_pick
    return [candidate for candidate in problem.candidates if candidate is not eager and candidate.cost_s]


def _early_build_seconds(run: Run) -> dict[tuple[str, str], float]:
    """Returns the build time that each candidate's cost leaves out, by problem id and config.

    Max mode builds the quick-tune list while it tries variants, and its search then finds those binaries ready. A
    budget tries no variants, so it would have to build them.
    """
    built = {(span.name, span.config): span.seconds for span in _variants_builds(run)}
    return {
        (problem.id, candidate.config): max(seconds - candidate.compile_s, 0.0)
        for problem, candidate in run.candidates()
        if candidate.compile_s and (seconds := built.get((problem.name, candidate.config)))
    }


def _variants_builds(run: Run) -> list[Span]:
    return [span for span in run.spans if span.stage is Stage.BUILD and span.config and not span.problem]


def _tuning_steps(run: Run, problems: Sequence[Problem], whole_s: float) -> list[tuple[float, Problem, Candidate]]:
    """Returns the candidates beyond the heuristic's picks in order, each with the seconds of tuning that reach it.

    A search that stopped early took the order that a budget takes, so its own times are used, delayed by the builds
    that it found ready. Any other is replayed in rounds, each problem's first candidate and then its second, by the
    share of worker time spent.
    """
    rounds = [
        (place, problem, candidate)
        for problem in problems
        for place, candidate in enumerate(_further_candidates(problem))
    ]
    early = _early_build_seconds(run)
    builds = {(span.problem, span.config): span for span in run.spans if span.stage is Stage.BUILD and span.config}
    searched = [(span, p, c) for _, p, c in rounds if (span := builds.get((p.id, c.config)))]
    if searched and any(candidate.outcome is Outcome.UNPROMISING for _, candidate in run.candidates()):
        began = min(span.start for span, _, _ in searched)
        # What is built for the trials lies beyond any budget.
        trials = [span for span in run.spans if span.name == "try_in_model"]
        late = {x.id for x, _, _ in searched if any(0 <= x.start - trial.start <= trial.seconds for trial in trials)}
        builders, delay, steps = len({span.lane for span in _variants_builds(run)}) or 1, 0.0, []
        for span, problem, candidate in sorted(searched, key=lambda step: step[0].start):
            own_s = early.get((problem.id, candidate.config), 0.0)
            reached = span.start + span.seconds - began + delay + own_s
            steps.append((whole_s if span.id in late else min(reached, whole_s), problem, candidate))
            delay += own_s / builders
        return sorted(steps, key=lambda step: step[0])
    rounds.sort(key=lambda step: step[0])
    spent = list(itertools.accumulate(c.cost_s + early.get((p.id, c.config), 0.0) for _, p, c in rounds))
    return [(whole_s * cost / spent[-1], p, c) for cost, (_, p, c) in zip(spent, rounds, strict=True)]
