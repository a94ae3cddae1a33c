"""Runs of several compilers beside each other: when a log may join them, and what is not alike in their figures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from passlens.errors import ProfileError
from passlens.profile.record import Origin, Run
from passlens.profile.record.workload import Workload, shape_text
from passlens.profile.text import facts


def notes(runs: Sequence[Run]) -> list[str]:
    """What a reader must know before holding these runs' figures against each other."""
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
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(fact(run), []).append(run)
    if len(groups) < 2:
        return
    # A compiler's name will not do for a run of a compiler that is in several groups.
    engines = [engine for group in groups.values() for engine in {run.engine for run in group}]
    parts = []
    for value, group in groups.items():
        names = dict.fromkeys(run.engine if engines.count(run.engine) == 1 else run.label for run in group)
        parts.append(f"{value} ({', '.join(names)})")
    yield f"{claim}: {'; '.join(parts)}."


def _latency_method(run: Run) -> str:
    return (run.capabilities.cpu_latency_method if run.on_cpu else None) or run.capabilities.latency_method


def declare_same_work(runs: Sequence[Run]) -> None:
    """Takes the user's word that each log is of the work that the other runs did. A log has no hash of its model.

    Nothing changes if a log's shapes say otherwise, or if it would fit several workloads.
    """
    logs = [run for run in runs if run.origin is Origin.LOG]
    if not logs:
        raise ProfileError("None of these runs is from a log, so Passlens knows which of them did the same work.")
    live = [run for run in runs if run.origin is Origin.LIVE and run.shapes is not None]
    model = live[0] if live else next((run for run in logs if run.model and run.shapes), logs[0])
    workloads = {run.workload.key: run.workload for run in live or [model]}
    chosen = [_fitting(log, list(workloads.values())) for log in logs]
    for log, workload in zip(logs, chosen, strict=True):
        log.declared_work = workload


def _fitting(log: Run, workloads: Sequence[Workload]) -> Workload:
    fitting = [workload for workload in workloads if not _misfit(log, workload)]
    if not fitting:
        raise ProfileError(f"{log.label} cannot be the same work: {_misfit(log, workloads[0])}.")
    if len(fitting) > 1:
        raise ProfileError(f"{log.label} fits {len(fitting)} models or sizes among these runs. Open it beside one.")
    return fitting[0]


def _misfit(log: Run, workload: Workload) -> str | None:
    """Another export of a model may give its inputs other names, but not other shapes."""
    if differences := Workload(shapes=log.shapes, batch=log.options.get("batch")).differences(workload):
        return differences[0]
    ours, theirs = log.shapes or {}, workload.shapes or {}
    for name, sizes in ours.items():
        if theirs and sizes not in theirs.values():
            return f"{name} is {shape_text(sizes)}, and no input of the other runs is"
    return None
