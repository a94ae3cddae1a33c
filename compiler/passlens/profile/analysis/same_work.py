"""Lets the user declare that logs are of the same workload as other runs, so that they can be compared."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.errors import ProfileError
from passlens.profile.record import Origin, Run
from passlens.profile.record.workload import Workload, shape_text


def declare_same_work(runs: Sequence[Run]) -> None:
    """Marks each log as being of the other runs' workload. Only the user knows that, since a log has no model hash.

    If a log's shapes contradict it, or fit several workloads, this raises ProfileError and changes nothing.
    """
    logs = [run for run in runs if run.origin is Origin.LOG]
    if not logs:
        raise ProfileError(
            "None of these runs is from a log, so Passlens already knows which of them did the same work."
        )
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
    """Says why a log cannot be of this workload. Another export may rename a model's inputs, but not reshape them."""
    own = Workload(shapes=log.shapes, batch=log.options.get("batch"), values=workload.values)
    if differences := own.differences(workload):
        return differences[0]
    ours, theirs = log.shapes or {}, workload.shapes or {}
    for name, sizes in ours.items():
        if theirs and sizes not in theirs.values():
            return f"{name} is {shape_text(sizes)}, but the other runs have no input of that shape"
    return None
