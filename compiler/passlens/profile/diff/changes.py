"""Two runs matched by pass, problem, candidate and kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from passlens.profile.analysis.kernels import kernel_summaries
from passlens.profile.analysis.passes import PassNode, pass_tree
from passlens.profile.record import UNNAMED, Candidate, Origin, Problem, Run
from passlens.profile.text import units
from passlens.profile.text.facts import inputs, set_options

T = TypeVar("T")


@dataclass
class Change:
    """One figure in both runs; None where a run lacks it."""

    name: str
    before: float | None
    after: float | None
    note: str = ""
    children: list[Change] = field(default_factory=list)
    problem: str | None = None
    config: str | None = None
    layer: tuple[str, ...] | None = None

    @property
    def delta(self) -> float:
        return round((self.after or 0.0) - (self.before or 0.0), 10)  # finer than any clock; the rest is rounding


def matched(before: Iterable[T], after: Iterable[T], key: Callable[[T], str]) -> Iterator[tuple[T | None, T | None]]:
    old, new = ({key(item): item for item in items} for items in (before, after))
    return ((old.get(name), new.get(name)) for name in old | new)


def tuned(run: Run) -> list[Problem]:
    """The problems that have candidates, which the rows of a log's kernel summary do not."""
    return [problem for problem in run.problems if problem.candidates]


def problem_pairs(base: Run, new: Run) -> Iterator[tuple[Problem | None, Problem | None]]:
    return matched(tuned(base), tuned(new), lambda problem: problem.id)


def candidate_pairs(old: Problem | None, new: Problem | None) -> Iterator[tuple[Candidate | None, Candidate | None]]:
    return matched(old.candidates if old else (), new.candidates if new else (), lambda candidate: candidate.config)


def pass_changes(base: Run, new: Run) -> list[Change]:
    """Wall seconds. A pass that runs several times in one place is summed."""
    return _passes(pass_tree(base), pass_tree(new))


def problem_changes(base: Run, new: Run) -> list[Change]:
    """Worker seconds of each problem, and below it of each candidate."""
    changes = []
    for old, now in problem_pairs(base, new):
        problem = now or old
        assert problem
        note = f"{_arrow(old, now, lambda p: f'{len(p.candidates):,}')} candidates"
        if any(candidate.outcome.skipped for each in (old, now) if each for candidate in each.candidates):
            note += f", {_arrow(old, now, lambda p: f'{sum(c.outcome.skipped for c in p.candidates):,}')} skipped"
        children = [
            Change(each.config, _cost([a]), _cost([b]), _arrow(a, b, _fate), [], problem.id, each.config)
            for a, b in candidate_pairs(old, now)
            if (each := b or a) and not each.config.startswith(UNNAMED)
        ]
        costs = [_cost(each.candidates) if each else None for each in (old, now)]
        changes.append(Change(problem.name, costs[0], costs[1], note, largest_first(children), problem.id))
    return largest_first(changes)


def kernel_changes(base: Run, new: Run) -> list[Change]:
    """Seconds in one inference."""
    timed = [[summary for summary in kernel_summaries(run) if summary.time_us is not None] for run in (base, new)]
    changes = []
    for old, now in matched(timed[0], timed[1], lambda summary: summary.problem.id):
        summary = now or old
        assert summary
        note = _arrow(old, now, lambda each: units.counted(each.launches, "launch", "launches"))
        if old and now and (a := old.problem.winner) and (b := now.problem.winner):
            note = "the same config" if a.config == b.config else f"{a.config} → {b.config}"
        before, after = ((each.time_us or 0.0) / 1e6 if each else None for each in (old, now))
        changes.append(Change(summary.problem.name, before, after, note, problem=summary.problem.id))
    return largest_first(changes)


def differences(base: Run, new: Run) -> dict[str, tuple[str, str]]:
    """The options, versions, hardware and model of each run, where they are not the same."""
    old, now = _facts(base), _facts(new)
    names = list(old | now)
    if base.compiler.name != new.compiler.name:  # each has options and packages that mean nothing to the other
        names = [name for name in names if (name in old and name in now) or not name.startswith(("option", "version"))]
    else:
        untold = {"input shapes", "compiler setting"} & (old.keys() ^ now.keys())  # as by a profile of 0.1.0
        names = [name for name in names if name not in untold]
    pairs = {name: (old.get(name, "none"), now.get(name, "none")) for name in names}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _facts(run: Run) -> dict[str, str]:
    facts: dict[str, Any] = {f"option {name}": value for name, value in set_options(run).items()}
    facts |= {"option mode": run.mode, "option target": run.target, "cache": run.cache}
    facts |= {
        "builders reused": run.builders_reused or None,
        "source": "a log" if run.origin is Origin.LOG else "Passlens",
    }
    facts |= {
        "compiler": run.compiler.name,
        "compiler setting": run.compiler.setting,
        "input shapes": inputs(run) or None,
    }
    facts |= {f"version of {name}": version for name, version in run.versions.items()}
    for name in ("device", "units", "memory_bytes", "driver", "host_cpu", "host_cores", "system", "remote"):
        facts[f"hardware {name.replace('_', ' ')}"] = getattr(run.hardware, name, None)
    if model := run.model:
        facts |= {"model": model.name, "model hash": model.sha256 and model.sha256[:12], "model nodes": model.nodes}
    facts |= {"state": run.state, "verification": run.verification.status.replace("_", " ")}
    return {name: str(value) for name, value in facts.items() if value not in (None, [], {}, ())}


def _passes(before: Sequence[PassNode], after: Sequence[PassNode]) -> list[Change]:
    groups: dict[str, tuple[list[PassNode], list[PassNode]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((before, after)):
        for node in nodes:
            groups[node.span.name][side].append(node)
    changes = []
    for name, (old, now) in groups.items():
        times = [sum(node.span.seconds for node in nodes) if nodes else None for nodes in (old, now)]
        note = _times_run(len(old), len(now))
        children = _passes(*([child for node in nodes for child in node.children] for nodes in (old, now)))
        changes.append(Change(name, times[0], times[1], note, children))
    return largest_first(changes)


def _times_run(before: int, after: int) -> str:
    if before == after:
        return ""
    if before and after:
        return f"{before} → {after} runs"
    return "gone" if before else "new"


def largest_first(changes: list[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: -abs(change.delta))


def _cost(candidates: Iterable[Candidate | None]) -> float | None:
    costs = [candidate.cost_s for candidate in candidates if candidate and candidate.compile_s is not None]
    return sum(costs) if costs else None


def _fate(candidate: Candidate) -> str:
    fate = candidate.outcome.value if candidate.time_us is None else units.microseconds(candidate.time_us)
    return f"{fate} (won)" if candidate.selected else fate


def _arrow(old: T | None, new: T | None, describe: Callable[[T], str]) -> str:
    before, after = ("none" if item is None else describe(item) for item in (old, new))
    return before if before == after else f"{before} → {after}"
