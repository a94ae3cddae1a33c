"""Orders the jobs of a command or of the window, and estimates the time left."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from passlens.compilers.choice import TORCH
from passlens.profile.record import Run, RunState
from passlens.profile.text import units
from passlens.pytorch.source import TorchSource
from passlens_app.jobs.job import JOB_FLAGS, Job

_NAMING = [name for name, flag in JOB_FLAGS.items() if flag.swept]


class Schedule:
    """A queue of jobs. A failed job does not stop the others, but a cancelled job cancels them all."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.total = len(jobs)
        self.waiting = collections.deque(jobs)
        self._varied = [name for name in _NAMING if any(job.values()[name] != jobs[0].values()[name] for job in jobs)]
        self._has_several_models = len({job.model for job in jobs}) > 1
        self._started = 0.0
        self._seconds: dict[object, list[float]] = {}  # the durations of finished jobs, by mode and budget

    @property
    def number(self) -> int:
        """The 1-based number of the job that was taken last."""
        return self.total - len(self.waiting)

    def take(self) -> Job:
        self._started = time.monotonic()
        return self.waiting.popleft()

    def name(self, job: Job) -> str:
        """Returns the job's mode, followed by its values of the swept options."""
        values = job.values()
        places = (" ".join(JOB_FLAGS[name].words(values[name])[1::2]) or str(values[name]) for name in self._varied)
        model = [Path(job.model).name] if self._has_several_models else []
        return " · ".join([job.new_run().label, *model, *places])

    def heading(self, job: Job) -> str:
        """Returns the running job's name and number, with the time left."""
        if self.total == 1:
            return self.name(job)
        left = self.seconds_left(job)
        estimate = "" if left is None else f", about {units.rough_seconds(left)} left"
        return f"{self.name(job)} ({self.number} of {self.total}{estimate})"

    def ended(self, job: Job, run: Run) -> None:
        if run.state is RunState.FINISHED:
            self._seconds.setdefault(_effort(job), []).append(time.monotonic() - self._started)
        elif run.state is RunState.CANCELLED:
            self.waiting.clear()
        elif run.model is None and TorchSource.of(job.model):
            # Its export failed, and would fail again at any size and for any compiler that needs it.
            spared = TORCH if job.compiler != TORCH else None
            self.waiting = collections.deque(x for x in self.waiting if x.model != job.model or x.compiler == spared)
        elif not run.problems:
            # It failed before any tuning, and so would the same work in any other mode.
            self.waiting = collections.deque(other for other in self.waiting if _work(other) != _work(job))

    def seconds_left(self, running: Job) -> float | None:
        """Estimates the time left from finished jobs. Returns None until each mode and budget has finished once."""
        efforts = [_effort(job) for job in (running, *self.waiting)]
        if not self._seconds.keys() >= set(efforts):
            return None
        usual = {effort: statistics.fmean(seconds) for effort, seconds in self._seconds.items()}
        this, *later = (usual[effort] for effort in efforts)
        return max(this - (time.monotonic() - self._started), 0.0) + sum(later)


def _effort(job: Job) -> object:
    return job.options.mode, job.options.tuning_budget


def _work(job: Job) -> object:
    return job.model, job.values() | {"mode": None, "tuning_budget": None}
