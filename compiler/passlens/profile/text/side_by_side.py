"""Warns of differences in device and method when the figures of several runs are shown side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from passlens.profile.record import Run
from passlens.profile.text import facts, frame_notes, units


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
        *_for_pytorch(runs),
        *(f"{run.label} was declared to be the same work; that was not checked." for run in runs if run.declared_work),
    ]


def _for_pytorch(runs: Sequence[Run]) -> Iterator[str]:
    """Yields what a fair comparison with torch.compile must add: the others' export, and its own graph breaks."""
    direct = [run for run in runs if not run.capabilities.needs_export]
    others = [run for run in runs if run.capabilities.needs_export]
    if not (direct and others):
        return
    if export := next((run.model.export for run in others if run.model and run.model.export), None):
        names = " and ".join(dict.fromkeys(run.engine for run in others))
        yield (
            f"The compile time of {names} leaves out the export to ONNX, which took {units.seconds(export.seconds)}. "
            "torch.compile needs no export."
        )
    for breaks in dict.fromkeys(filter(None, map(frame_notes.breaks_note, direct))):
        yield f"torch.compile met {breaks}. It may be faster without."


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
