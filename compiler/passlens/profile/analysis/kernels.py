"""Computes the time of each kernel in an inference, what tuning gained, and which configs it skipped."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from passlens.profile.record import Candidate, Outcome, Problem, Run, SkipKind


@dataclass
class KernelSummary:
    """The launches and the time of one problem (distinct kernel) in an inference."""

    problem: Problem
    label: str
    launches: int  # 0 before linking, or if a log does not say which kernel a problem became
    time_us: float | None  # the sum of its launches
    share: float | None  # its share of the time of all launches

    @property
    def launches_per_use(self) -> int:
        """The launches that each use takes. A split-K zero-fill can serve several, so this rounds down."""
        uses = self.problem.uses
        if not 0 < uses < self.launches:
            return 1
        return self.launches // uses if self.is_split or self.launches % uses == 0 else 1

    @property
    def is_split(self) -> bool:
        """Whether the winner uses split-K."""
        winner = self.problem.winner
        return winner is not None and "split=" in winner.config

    @property
    def tuning_s(self) -> float:
        """The worker time spent on benchmarking, and on building candidates that eager mode would not build."""
        return sum((c.benchmark_s or 0.0) if c.heuristic else c.cost_s for c in self.problem.candidates)

    @property
    def untuned_us(self) -> float:
        """The eager pick's time per inference as the tuner measured it, or the kernel's time if it is untuned."""
        eager = self.problem.eager_pick
        return eager.time_us * self.problem.uses if eager and eager.time_us else self.time_us or 0.0

    @property
    def gain_us(self) -> float | None:
        """The time per inference that the winner saves over the eager pick, by the tuner's timings.

        A candidate that won a trial inside the model may be slower on its own. Its gain is what it saved in the trial,
        plus the gain of the candidate that it beat.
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
    """Returns a unique label for each problem id. Equal names get their kernel's name added, or else a number."""
    by_name: dict[str, list[Problem]] = defaultdict(list)
    for problem in {each.id: each for run in runs for each in run.problems}.values():
        by_name[problem.name].append(problem)
    labels = {}
    for name, problems in by_name.items():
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
    """Returns a summary of each problem, the costliest first."""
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
    """Returns the sum of the launches' times, or None if none was timed."""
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
    """Returns the timed candidates, fastest first, then those that were only built, then the skipped ones."""
    return sorted(problem.candidates, key=lambda c: (c.outcome.skipped, c.time_us or math.inf, not c.selected))


def skipped(run: Run) -> list[tuple[Problem, Candidate]]:
    return [(problem, candidate) for problem, candidate in run.candidates() if candidate.outcome.skipped]


def skips_by_outcome(run: Run) -> dict[Outcome, tuple[int, float]]:
    """Returns how many candidates were skipped with each outcome, and the worker seconds that they cost."""
    groups: dict[Outcome, list[float]] = defaultdict(list)
    for _, candidate in skipped(run):
        groups[candidate.outcome].append(candidate.cost_s)
    return {outcome: (len(groups[outcome]), sum(groups[outcome])) for outcome in Outcome if outcome in groups}


def skips_by_kind(run: Run) -> dict[SkipKind, list[tuple[Problem, Candidate]]]:
    """Groups the skipped candidates by kind of skip, the most common first."""
    groups: dict[SkipKind, list[tuple[Problem, Candidate]]] = defaultdict(list)
    for problem, candidate in run.candidates():
        if kind := candidate.skip_kind:
            groups[kind].append((problem, candidate))
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def tuned_problem_count(run: Run) -> int:
    """Counts the problems that have candidates. A log also names kernels for which it shows no tuning."""
    return sum(bool(problem.candidates) for problem in run.problems)


def candidate_count(run: Run) -> int:
    return sum(len(problem.candidates) for problem in run.problems)
