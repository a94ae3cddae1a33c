"""Derives short quick-tune lists from the candidates that runs have measured."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from passlens.profile.record import Problem, Run


@dataclass(frozen=True)
class ProblemTimes:
    """The measurements of one problem of one model. A loss of 0.1 means 10% slower than the problem's best config."""

    weight: float  # the problem's share of its model's kernel time, so that each model counts alike
    losses: dict[str, float]  # by config; one that was skipped is absent
    unlisted: float  # the loss of the heuristic's pick, which balanced mode tries whatever the list holds

    def loss(self, configs: Iterable[str]) -> float:
        """Returns the problem's loss if the list holds these configs."""
        return min([self.unlisted, *(self.losses[config] for config in configs if config in self.losses)])


@dataclass(frozen=True)
class Shortlist:
    """The quick-tune list of one kernel family and size class, with the measurements that it is derived from."""

    family: str
    size_class: str
    configs: list[str]  # the most useful first
    evidence: list[ProblemTimes]

    @property
    def measured(self) -> int:
        """The number of different configs that were measured."""
        return len(_measured(self.evidence))

    @property
    def losses(self) -> list[float]:
        return [problem.loss(self.configs) for problem in self.evidence]

    def mean_loss(self, configs: Sequence[str]) -> float:
        """Returns the weighted mean loss of the problems if the list holds these configs."""
        return statistics.fmean([p.loss(configs) for p in self.evidence], [p.weight for p in self.evidence])


def derive(runs: Sequence[Run], max_length: int, within: float) -> list[Shortlist]:
    """Returns a list per family and size class that brings its problems within the fraction `within` of their best."""
    return [Shortlist(*key, _choose(evidence, max_length, within), evidence) for key, evidence in _gather(runs).items()]


def everything(runs: Sequence[Run]) -> list[Shortlist]:
    """Returns a quick-tune list per family and size class, with every config that was measured."""
    return [Shortlist(*key, _measured(evidence), evidence) for key, evidence in _gather(runs).items()]


def _measured(evidence: Sequence[ProblemTimes]) -> list[str]:
    return sorted({config for problem in evidence for config in problem.losses})


def _gather(runs: Sequence[Run]) -> dict[tuple[str, str], list[ProblemTimes]]:
    # Runs with the same problems are one model, so a sweep counts no more than a single run.
    models: dict[frozenset[str], dict[str, list[Problem]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        model = models[frozenset(problem.id for problem in run.problems)]
        for problem in run.problems:
            if problem.size_class and any(candidate.time_us for candidate in problem.candidates):
                model[problem.id].append(problem)

    classes: dict[tuple[str, str], list[ProblemTimes]] = defaultdict(list)
    for model in models.values():
        timed = [(repeats[-1], _times(repeats)) for repeats in model.values()]
        total = sum(problem.uses * min(times.values()) for problem, times in timed)
        for problem, times in timed:
            best, pick = min(times.values()), problem.eager_pick
            losses = {config: time / best - 1 for config, time in times.items()}
            # Where the heuristic's pick failed, nothing better than the worst config can be counted on.
            unlisted = losses.get(pick.config if pick else "", max(losses.values()))
            classes[problem.family, problem.size_class or ""].append(
                ProblemTimes(problem.uses * best / total, losses, unlisted)
            )
    return dict(sorted(classes.items()))


def _times(repeats: Sequence[Problem]) -> dict[str, float]:
    times = defaultdict(list)
    for problem in repeats:
        for candidate in problem.candidates:
            if time := candidate.time_us:
                times[candidate.config].append(time)
    return {config: statistics.median(each) for config, each in times.items()}


def _choose(evidence: Sequence[ProblemTimes], max_length: int, within: float) -> list[str]:
    """Builds a list greedily: adds the most useful config, then swaps in better ones, until the list is good enough."""
    pool = _measured(evidence)

    def cost(configs: Sequence[str]) -> tuple[float, float]:
        losses = [(problem.weight, problem.loss(configs)) for problem in evidence]
        return sum(w * max(loss - within, 0) for w, loss in losses), sum(w * loss for w, loss in losses)

    def extended(configs: Sequence[str]) -> list[str]:
        return min(([*configs, config] for config in pool if config not in configs), key=cost)

    def without_one(configs: Sequence[str]) -> list[list[str]]:
        return [[other for other in configs if other != config] for config in configs]

    chosen: list[str] = []
    while len(chosen) < max_length and cost(chosen)[0] > 0:
        chosen = extended(chosen)
        while cost(better := min(map(extended, without_one(chosen)), key=cost)) < cost(chosen):
            chosen = better
    while chosen and cost(shorter := min(without_one(chosen), key=cost))[0] <= cost(chosen)[0]:
        chosen = shorter
    return sorted(chosen, key=lambda config: cost([config]))
