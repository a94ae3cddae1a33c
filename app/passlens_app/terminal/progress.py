"""Runs jobs, with a progress bar on standard error."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from passlens.profile import events
from passlens.profile.record import Profile, Run, RunState
from passlens.profile.text import units
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from passlens_app.jobs.schedule import Schedule
from passlens_app.terminal.text import console, plain


class JobsInTerminal:
    """Runs jobs and adds their runs to a profile. `interrupt` never raises, so it can be a signal handler."""

    def __init__(self, jobs: Sequence[Job], profile: Profile) -> None:
        self.endings: list[events.RunEnded] = []
        self.signal: int | None = None
        self._schedule, self._profile = Schedule(jobs), profile
        self._worker: WorkerRun | None = None

    @property
    def complete(self) -> bool:
        return sum(ending.state is RunState.FINISHED for ending in self.endings) == self._schedule.total

    def interrupt(self, number: int) -> None:
        self.signal = self.signal or number
        if self._worker:
            self._worker.cancel()

    def run(self) -> None:
        errors = console(stderr=True)
        columns = (
            TextColumn("{task.fields[label]}", "bold", markup=False),
            BarColumn(24),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        # Redrawing takes CPU time from the measurement, so the refresh rate is low.
        with Progress(
            *columns, console=errors, transient=True, refresh_per_second=3, disable=not errors.is_terminal
        ) as bars:
            while self._schedule.waiting:
                job = self._schedule.take()
                self._worker = WorkerRun(job)
                if self.signal:
                    break
                self._follow(job, self._worker, bars)

    def _follow(self, job: Job, worker: WorkerRun, bars: Progress) -> None:
        builder = events.RunBuilder(self._profile, job.new_run())
        task = bars.add_task("starting", total=None, label=self._schedule.heading(job))
        with contextlib.closing(worker.events()) as stream:
            for event in stream:
                untimed = builder.run.latency is None
                builder.apply(event)
                if untimed and builder.run.latency:
                    bars.console.print(plain(_first_figures(self._schedule.name(job), builder.run)), soft_wrap=True)
                if isinstance(event, events.Progress):
                    count = f" · {event.done} of {event.total} candidates" if event.total else ""
                    bars.update(task, description=event.activity + count, completed=event.done, total=event.total)
                    bars.update(task, label=self._schedule.heading(job))
                elif isinstance(event, events.RunEnded):
                    self.endings.append(event)
        bars.remove_task(task)
        self._schedule.ended(job, builder.run)


def _first_figures(name: str, run: Run) -> str:
    latency, compile_time = units.microseconds(run.latency_us), units.seconds(run.compile_s)
    return f"{name}: compiled in {compile_time}; latency {latency}, not yet verified"


def run_jobs(jobs: Sequence[Job], profile: Profile) -> events.RunEnded:
    """Runs the jobs. Returns the ending of the first that did not finish, or else that of the last."""
    running = JobsInTerminal(jobs, profile)
    running.run()
    return next((each for each in running.endings if each.state is not RunState.FINISHED), running.endings[-1])
