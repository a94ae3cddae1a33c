"""Turns an action into the jobs that try it."""

from __future__ import annotations

import dataclasses

from passlens.profile.advice import Action
from passlens.profile.record import Run
from passlens_app.jobs.job import Job


def jobs_to_try(action: Action, run: Run) -> list[Job]:
    """Returns the jobs that try an action of a run, which `can_try` must allow. The last one records the attempt."""
    assert action.command
    job = Job.from_command(action.command).with_values({"save_onnx": None})  # a profile must not choose a file to write
    return [*[job] * (action.times - 1), dataclasses.replace(job, attempt=action.attempt(run))]
