"""Computes how the time of each pass, problem, candidate and kernel changed between two runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from passlens.profile.analysis.kernels import KernelSummary, kernel_summaries
from passlens.profile.analysis.matching import candidate_pairs, matched, problem_pairs
from passlens.profile.analysis.passes import PassNode, pass_tree
from passlens.profile.record import UNNAMED, Candidate, Problem, Run


class PassCalls(NamedTuple):
    """How often a pass ran in each run."""

    before: int
    after: int


class ProblemPair(NamedTuple):
    old: Problem | None
    new: Problem | None


class CandidatePair(NamedTuple):
    old: Candidate | None
    new: Candidate | None


class KernelPair(NamedTuple):
    old: KernelSummary | None
    new: KernelSummary | None


class LayerLaunches(NamedTuple):
    """How many launches a layer has in each run."""

    before: int
    after: int | None  # None if the new run lacks the layer
    on_host: bool = False  # part of the layer runs on the host in the new run


@dataclass
class Change:
    """One time in seconds, in both runs. It is None in a run that lacks it."""

    name: str
    before: float | None
    after: float | None
    detail: PassCalls | ProblemPair | CandidatePair | KernelPair | LayerLaunches
    children: list[Change] = field(default_factory=list)
    problem: str | None = None
    config: str | None = None
    layer: tuple[str, ...] | None = None

    @property
    def delta(self) -> float:
        return round((self.after or 0.0) - (self.before or 0.0), 10)  # finer than any clock; the rest is rounding


def pass_changes(base: Run, new: Run) -> list[Change]:
    """Returns the change in each pass's wall time. The calls of a pass under one parent are summed."""
    return _passes(pass_tree(base), pass_tree(new))


def problem_changes(base: Run, new: Run) -> list[Change]:
    """Returns the change in each problem's worker time, with its candidates as children."""
    changes = []
    for old, now in problem_pairs(base, new):
        problem = now or old
        assert problem
        children = [
            Change(each.config, _cost([a]), _cost([b]), CandidatePair(a, b), [], problem.id, each.config)
            for a, b in candidate_pairs(old, now)
            if (each := b or a) and not each.config.startswith(UNNAMED)
        ]
        costs = [_cost(each.candidates) if each else None for each in (old, now)]
        changes.append(
            Change(problem.name, costs[0], costs[1], ProblemPair(old, now), largest_first(children), problem.id)
        )
    return largest_first(changes)


def kernel_changes(base: Run, new: Run) -> list[Change]:
    """Returns the change in each kernel's time per inference, if both runs have kernel times."""
    timed = [[summary for summary in kernel_summaries(run) if summary.time_us is not None] for run in (base, new)]
    if not all(timed):
        return []
    changes = []
    for old, now in matched(timed[0], timed[1], lambda summary: summary.problem.id):
        summary = now or old
        assert summary
        before, after = ((each.time_us or 0.0) / 1e6 if each else None for each in (old, now))
        changes.append(Change(summary.problem.name, before, after, KernelPair(old, now), problem=summary.problem.id))
    return largest_first(changes)


def _passes(before: Sequence[PassNode], after: Sequence[PassNode]) -> list[Change]:
    groups: dict[str, tuple[list[PassNode], list[PassNode]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((before, after)):
        for node in nodes:
            groups[node.span.name][side].append(node)
    changes = []
    for name, (old, now) in groups.items():
        times = [sum(node.span.seconds for node in nodes) if nodes else None for nodes in (old, now)]
        children = _passes(*([child for node in nodes for child in node.children] for nodes in (old, now)))
        changes.append(Change(name, times[0], times[1], PassCalls(len(old), len(now)), children))
    return largest_first(changes)


def largest_first(changes: list[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: -abs(change.delta))


def _cost(candidates: Iterable[Candidate | None]) -> float | None:
    costs = [candidate.cost_s for candidate in candidates if candidate and candidate.compile_s is not None]
    return sum(costs) if costs else None
