"""Plans the run that reads the counters of a run that has none."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile.advice import Action, commands, experiment
from passlens.profile.record import Run, RunState
from passlens.profile.record.counters import NO_COUNTERS

TEXT = "Read the counters"


def counter_run(run: Run) -> Action | None:
    """Returns the action that builds the same kernels again and reads their counters, or None if there can be none.

    Every winner is pinned, so nothing is tuned, and the new run's counters hold for this one too.
    """
    if not (run.on_nvidia and run.capabilities.rebuildable and run.latency and run.launches):
        return None
    return experiment(run, TEXT, {**commands.same_kernels(run), "--counters": True})


def failure(run: Run, runs: Sequence[Run]) -> str | None:
    """Returns why the latest attempt to read this run's counters read none, with the remedy."""
    attempts = [x for x in runs if x.attempt and x.attempt.text == TEXT and x.attempt.of_run == run.identity]
    if not attempts:
        return None
    if attempts[-1].state is RunState.FAILED:
        return f"{NO_COUNTERS} {attempts[-1].error}"
    return next((warning for warning in attempts[-1].warnings if warning.startswith(NO_COUNTERS)), None)
