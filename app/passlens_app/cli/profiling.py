"""`passlens profile` and `passlens sweep`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.events import RunEnded
from passlens.profile.record import Profile, RunState, Verdict
from passlens_app.cli.flags import Model, takes
from passlens_app.cli.output import AsJson, Everything, Status, complain, present
from passlens_app.jobs import batch
from passlens_app.jobs.job import JOB_FLAGS, Job
from passlens_app.jobs.request import SWEEP_FLAGS, Request
from passlens_app.terminal.progress import run_jobs

Models = Annotated[list[str], typer.Argument(metavar="MODEL...", help="ONNX files.", show_default=False)]
Output = Annotated[
    str | None,
    typer.Option(
        "-o",
        "--output",
        metavar="PATH",
        help="Save a .passlens file; in a folder, one for each model.",
        show_default=False,
    ),
]


@takes(JOB_FLAGS)
def profile(
    models: Models,
    values: dict[str, Any],
    output: Output = None,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Compile models in one mode, verify them and time them."""
    jobs = batch.jobs_for(Request(models[0], values).job, models)
    _run([[job] for job in jobs], output, as_json, everything)


@takes(SWEEP_FLAGS, sweeps=True)
def sweep(
    model: Model, values: dict[str, Any], output: Output = None, everything: Everything = False, as_json: AsJson = False
) -> None:
    """Profile a model in each mode, and show what each longer compile buys."""
    _run([Request(model, values).sweep], output, as_json, everything)


def _run(models: Sequence[Sequence[Job]], output: str | None, as_json: bool, everything: bool) -> None:
    """`models` has the jobs of each model. One that fails does not stop the next."""
    destinations = batch.destinations(output, [jobs[0] for jobs in models])
    kept, status = Profile(), Status.FINE
    for jobs, destination in zip(models, destinations, strict=True):
        record = Profile()
        ending = run_jobs(jobs, record)
        # A run that stopped before it had any kernel has measured nothing worth replacing a file with.
        if ending.state is RunState.FINISHED or any(run.problems for run in record.runs):
            status = max(status, _save(record, destination))
            kept.runs += record.runs
            if not as_json:
                present(record, as_json, everything)
        status = max(status, _status(ending, record, f"{jobs[0].model}: " if len(models) > 1 else ""))
        if ending.state is RunState.CANCELLED:
            break
    if as_json and kept.runs:
        present(kept, as_json, everything)
    raise typer.Exit(status)


def _save(record: Profile, destination: Path | None) -> Status:
    if destination:
        try:
            file.save(record, destination)
        except ProfileError as error:
            complain(str(error))
            return Status.BAD_INPUT
        print(f"Saved {destination}", file=sys.stderr)
    return Status.FINE


def _status(ending: RunEnded, record: Profile, prefix: str) -> Status:
    if ending.state is RunState.CANCELLED:
        return Status.INTERRUPTED
    if ending.state is RunState.FAILED:
        print(ending.traceback or "", end="", file=sys.stderr)
        complain(prefix + (ending.error or "The run failed."))
        return Status.BAD_INPUT if ending.traceback is None else Status.INTERNAL_ERROR
    failed = any(run.verification.status is Verdict.FAILED for run in record.runs)
    return Status.CHECK_FAILED if failed else Status.FINE


COMMANDS = (profile, sweep)
