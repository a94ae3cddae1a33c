"""What runs in an inference, what tuning bought, and what it threw away."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from passlens.profile.record import Candidate, Outcome, Problem, Run, SkipKind


@dataclass
class KernelSummary:
    """One problem's part in an inference."""

    problem: Problem
    label: str
    launches: int  # none before linking, or where a log does not say which kernel a problem became
    time_us: float | None  # of all its launches
    share: float | None  # of the time of all launches

    @property
    def launches_per_use(self) -> int:
        """A launch that clears split sums serves several uses, so it may be left over."""
        uses = self.problem.uses
        if not 0 < uses < self.launches:
            return 1
        return self.launches // uses if self.is_split or self.launches % uses == 0 else 1

    @property
    def is_split(self) -> bool:
        winner = self.problem.winner
        return winner is not None and "split=" in winner.config

    @property
    def tuning_s(self) -> float:
        """Worker time spent on candidates that eager mode would not have built, and on benchmarking."""
        return sum((c.benchmark_s or 0.0) if c.heuristic else c.cost_s for c in self.problem.candidates)

    @property
    def untuned_us(self) -> float:
        """The eager pick's time in one inference by the tuner's timing, or the kernel's own where it had no choice."""
        eager = self.problem.eager_pick
        return eager.time_us * self.problem.uses if eager and eager.time_us else self.time_us or 0.0

    @property
    def gain_us(self) -> float | None:
        """What the winner saves in one inference over the eager pick, by the tuner's own timings.

        One that won in the model may be slower alone. It saves what it did there, and what the one that it beat had.
        """
        best, eager = self.problem.winner, self.problem.eager_pick
        others = {each.config: each for each in self.problem.candidates if each is not best}
        in_model = 0.0
        while best and best is not eager and (trial := best.trial) and trial.against in others:
            if trial.after_us >= trial.before_us:
                break
            in_model += (trial.before_us - trial.after_us) / (trial.companions + 1)
            best = others.pop(trial.against)
        if not best or not eager or best.time_us is None or eager.time_us is None:
            return None
        return (eager.time_us - best.time_us) * self.problem.uses + in_model


def problem_labels(*runs: Run) -> dict[str, str]:
    """By id. Problems of one name are told apart by their kernels, which name the fused ops, or else by a number."""
    namesakes: dict[str, list[Problem]] = defaultdict(list)
    for problem in {each.id: each for run in runs for each in run.problems}.values():
        namesakes[problem.name].append(problem)
    labels = {}
    for name, problems in namesakes.items():
        if len(problems) == 1:
            labels[problems[0].id] = name
            continue
        totals, seen = Counter(problem.kernel for problem in problems), Counter[str]()
        for problem in problems:
            seen[problem.kernel] += 1
            label = f"{name} ({problem.kernel})" if len(totals) > 1 and problem.kernel else name
            labels[problem.id] = f"{label} #{seen[problem.kernel]}" if totals[problem.kernel] > 1 else label
    return labels


def kernel_summaries(run: Run) -> list[KernelSummary]:
    """The costliest first."""
    times: dict[str | None, list[float | None]] = defaultdict(list)
    for launch in run.launches:
        times[launch.problem].append(launch.time_us)
    total, labels = kernel_sum_us(run), problem_labels(run)
    summaries = []
    for problem in run.problems:
        own = times[problem.id]
        time = None if total is None or not own else sum(filter(None, own))
        share = time / total if time and total else None
        summaries.append(KernelSummary(problem, labels[problem.id], len(own), time, share))
    return sorted(
        summaries, key=lambda row: (-(row.time_us or 0), -(row.problem.flops or 0) * row.problem.uses, not row.launches)
    )


def kernel_sum_us(run: Run) -> float | None:
    times = [launch.time_us for launch in run.launches if launch.time_us is not None]
    return sum(times) if times else None


def launches_by_provider(run: Run) -> dict[str, tuple[int, float]]:
    """Returns the number of nodes and the microseconds of each of ONNX Runtime's providers, the costliest first."""
    times: dict[str, list[float]] = defaultdict(list)
    for launch in run.launches:
        if launch.provider and launch.time_us is not None:
            times[launch.provider].append(launch.time_us)
    return {name: (len(times[name]), sum(times[name])) for name in sorted(times, key=lambda name: -sum(times[name]))}


def ranked_candidates(problem: Problem) -> list[Candidate]:
    """The fastest first; then those that were only built; then the skipped."""
    return sorted(problem.candidates, key=lambda c: (c.outcome.skipped, c.time_us or math.inf, not c.selected))


def skipped(run: Run) -> list[tuple[Problem, Candidate]]:
    return [(problem, candidate) for problem, candidate in run.candidates() if candidate.outcome.skipped]


def skips_by_outcome(run: Run) -> dict[Outcome, tuple[int, float]]:
    """How many candidates were skipped for each reason, and the worker seconds that they cost."""
    groups: dict[Outcome, list[float]] = defaultdict(list)
    for _, candidate in skipped(run):
        groups[candidate.outcome].append(candidate.cost_s)
    return {outcome: (len(groups[outcome]), sum(groups[outcome])) for outcome in Outcome if outcome in groups}


def skips_by_kind(run: Run) -> dict[SkipKind, list[tuple[Problem, Candidate]]]:
    """The commonest kind comes first."""
    groups: dict[SkipKind, list[tuple[Problem, Candidate]]] = defaultdict(list)
    for problem, candidate in run.candidates():
        if kind := candidate.skip_kind:
            groups[kind].append((problem, candidate))
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def tuned_problem_count(run: Run) -> int:
    """A log also names kernels that it shows no tuning for."""
    return sum(bool(problem.candidates) for problem in run.problems)


def candidate_count(run: Run) -> int:
    return sum(len(problem.candidates) for problem in run.problems)
