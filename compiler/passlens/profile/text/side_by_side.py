"""Warns of differences in device and method when the figures of several runs are shown side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from passlens.profile.record import Run
from passlens.profile.text import facts


def notes(runs: Sequence[Run]) -> list[str]:
    """Returns what a reader must know before comparing these runs' figures."""
    timed = [run for run in runs if run.latency]
    return [
        *_contrast("The runs were on different devices", timed, facts.device),
        *_contrast("The latencies were timed in different ways", timed, _latency_method),
        *_contrast(
            "The compile times cover different work",
            [run for run in runs if run.compile_s is not None],
            lambda run: run.capabilities.compile_covers,
        ),
        *(f"{run.label} was declared to be the same work; that was not checked." for run in runs if run.declared_work),
    ]


def _contrast(claim: str, runs: Sequence[Run], fact: Callable[[Run], str]) -> Iterator[str]:
    """Yields `claim`, with each value of `fact` and the runs that have it, if the runs differ in that fact."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(fact(run), []).append(run)
    if len(groups) < 2:
        return
    # If a compiler has runs in several groups, those runs are named by their labels instead.
    engines = [engine for group in groups.values() for engine in {run.engine for run in group}]
    parts = []
    for value, group in groups.items():
        names = dict.fromkeys(run.engine if engines.count(run.engine) == 1 else run.label for run in group)
        parts.append(f"{value} ({', '.join(names)})")
    yield f"{claim}: {'; '.join(parts)}."


def _latency_method(run: Run) -> str:
    return (run.capabilities.cpu_latency_method if run.on_cpu else None) or run.capabilities.latency_method
