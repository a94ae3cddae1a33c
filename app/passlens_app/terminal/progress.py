"""Runs jobs, with a progress bar on standard error."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from passlens.profile import events
from passlens.profile.record import Profile, RunState
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from passlens_app.terminal.text import console


def run_jobs(jobs: Sequence[Job], profile: Profile) -> events.RunEnded:
    """Adds a run to the profile for each job, up to the first that does not finish. Returns how the last ended."""
    errors = console(stderr=True)
    columns = (
        TextColumn("{task.fields[mode]}", "bold"),
        BarColumn(24),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    ending = events.RunEnded(RunState.FINISHED)
    # Redrawing takes a core's time from what is being measured, so it is done seldom.
    with Progress(
        *columns, console=errors, transient=True, refresh_per_second=3, disable=not errors.is_terminal
    ) as bars:
        for number, job in enumerate(jobs, 1):
            builder = events.RunBuilder(profile, job.new_run())
            label = builder.run.label + f" ({number} of {len(jobs)})" * (len(jobs) > 1)
            task = bars.add_task("starting", total=None, mode=label)
            try:
                with contextlib.closing(WorkerRun(job).events()) as stream:
                    for event in stream:
                        builder.apply(event)
                        if isinstance(event, events.Progress):
                            count = f" · {event.done} of {event.total} candidates" if event.total else ""
                            bars.update(
                                task, description=event.activity + count, completed=event.done, total=event.total
                            )
                        elif isinstance(event, events.RunEnded):
                            ending = event
            except KeyboardInterrupt:
                builder.apply(ending := events.RunEnded(RunState.CANCELLED))
            bars.remove_task(task)
            if ending.state is not RunState.FINISHED:
                break
    return ending
