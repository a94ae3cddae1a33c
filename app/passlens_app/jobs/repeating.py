"""Says whether this machine can repeat a run with a change, so that the two results can be compared."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path

from passlens.profile.record import Origin, Run, RunState
from passlens.pytorch.source import TorchSource, is_there
from passlens.runtime.targets import cpu_name
from passlens.system.processes import usable_cores


def why_not_here(run: Run) -> str | None:
    """Returns why the run cannot be repeated from this machine now, as a phrase, or None if it can."""
    if run.origin is Origin.LOG:
        return "the run comes from a log"
    if run.state is RunState.RUNNING:
        return "the run has not ended"
    host = run.hardware
    if host and host.host_cpu and not host.remote and (host.host_cpu, host.host_cores) != (cpu_name(), usable_cores()):
        return "the run was made on another machine"
    if _model_path(run) is None:
        return "the model is not at its recorded path"
    return None


def model_is_newer(run: Run) -> bool:
    """Returns whether the model's file was written after the run began. Only a new run's hash tells if it changed."""
    path = _model_path(run)
    if path is None or run.started is None:
        return False
    try:
        started = datetime.fromisoformat(run.started).timestamp() + 1  # `started` has whole seconds
    except ValueError:
        return False
    source = TorchSource.of(path)
    return any(file.stat().st_mtime > started for file in (source.files() if source else [Path(path)]))


def _model_path(run: Run) -> str | None:
    path = run.model.path if run.model else None
    return path if path and is_there(path) else None
