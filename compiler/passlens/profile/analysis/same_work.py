"""Runs of several compilers beside each other: when a log may join them, and what is not alike in their figures."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.errors import ProfileError
from passlens.profile.record import Origin, Run
from passlens.profile.record.workload import Workload, shape_text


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
