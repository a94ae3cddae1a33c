"""`passlens profile` and `passlens sweep`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from passlens.errors import OptionError
from passlens.flags.declaration import flags_of
from passlens.profile.analysis.deployment import NO_LIMITS, Limits
from passlens.profile.analysis.run_names import run_names
from passlens.profile.events import RunEnded
from passlens.profile.record import Profile, RunState, Verdict
from passlens.pytorch import store
from passlens.pytorch.source import TorchSource
from passlens_app.cli import streams
from passlens_app.cli.flags import Model, model_argument, takes
from passlens_app.cli.output import AsJson, Details, Everything, Status, complain, detail_of, present
from passlens_app.cli.verify import nothing_verified
from passlens_app.jobs import autosave, batch
from passlens_app.jobs.interruption import exit_status, on_signals
from passlens_app.jobs.job import JOB_FLAGS, Job
from passlens_app.jobs.request import SWEEP_FLAGS, Request
from passlens_app.terminal.profiles import Detail
from passlens_app.terminal.progress import JobsInTerminal

Models = Annotated[list[str], model_argument("MODEL...")]
QuantisedModels = Annotated[
    list[str] | None,
    typer.Argument(metavar="[QUANTISED]...", help="Quantised forms of MODEL, to weigh against it.", show_default=False),
]
Output = Annotated[
    str | None,
    typer.Option(
        "-o",
        "--output",
        metavar="PATH",
        help="Save a .passlens file. Given a folder, save one there for each model.",
        show_default=False,
    ),
]


@takes(JOB_FLAGS)
def profile(
    models: Models,
    values: dict[str, Any],
    output: Output = None,
    details: Details = False,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Compile models in one mode, verify them and time them."""
    jobs = batch.jobs_for(Request(models[0], values).job, models)
    _run([[job] for job in jobs], output, as_json, detail_of(details, everything))


@takes(SWEEP_FLAGS | flags_of(Limits), sweeps=True)
def sweep(
    model: Model,
    quantised: QuantisedModels = None,
    *,
    values: dict[str, Any],
    output: Output = None,
    details: Details = False,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Profile a model in each mode, size and precision. Show what longer compiles gain, and what to deploy."""
    limits = Limits(**{name: values.pop(name, None) for name in flags_of(Limits)})
    if values.get("compile_only") and limits != NO_LIMITS:
        raise OptionError("--max-latency and --max-error need runs that are timed and verified. Drop --compile-only.")
    if quantised:
        _check_forms(model, quantised)
    _run([Request(model, values, quantised or ()).sweep], output, as_json, detail_of(details, everything), limits)


def _check_forms(model: str, quantised: Sequence[str]) -> None:
    """Raises Error before any compile if a file cannot be opened, or the model is no float model."""
    from passlens.frontend.float_model import origin_of
    from passlens.frontend.model_file import open_model

    if not TorchSource.of(model) and (origin := origin_of(open_model(model))):
        raise OptionError(f"{model} is quantised. Give its float model, {origin.float_name}, first.")
    for path in quantised:
        open_model(path)


def _run(
    models: Sequence[Sequence[Job]], output: str | None, as_json: bool, detail: Detail, limits: Limits = NO_LIMITS
) -> None:
    """Runs, prints and saves each model's list of jobs, then exits. A failed model does not stop the next."""
    destinations = batch.destinations(output, [jobs[0] for jobs in models])
    shown, status, interrupted = Profile(), Status.FINE, None
    for jobs, destination in zip(models, destinations, strict=True):
        record = Profile()
        running = JobsInTerminal(jobs, record)
        # Saving is inside, so that a second Ctrl-C cannot cut it short.
        with on_signals(running.interrupt):
            running.run()
            measured = autosave.has_finished_run(record) or any(run.problems for run in record.runs)
            kept = autosave.keep(record, destination, running.complete) if measured and destination else None
        if len(models) > 1 and (source := TorchSource.of(jobs[0].model)):
            store.forget(source)  # the exports of many models could fill the disk
        if measured:
            shown.runs += record.runs
            shown.artifacts.update(record.artifacts)
            if not as_json:
                present(record, as_json, detail, limits=limits, saved=kept.path if kept else None)
        prefix = f"{jobs[0].model}: " if len(models) > 1 else ""
        status = max(status, _report_runs(record, running.endings, prefix), _report_saving(kept))
        if interrupted := running.signal:
            break
    if as_json and shown.runs:
        present(shown, as_json, detail, limits=limits)
    if output is None and autosave.has_finished_run(shown) and (interrupted or streams.lost_output()):
        print(autosave.rescue(shown), file=sys.stderr)
    raise typer.Exit(exit_status(interrupted) if interrupted else status)


def _report_saving(kept: autosave.SaveResult | None) -> Status:
    if kept and kept.failed:
        complain(kept.message)
        return Status.BAD_INPUT
    if kept:
        print(kept.message, file=sys.stderr)
    return Status.FINE


def _report_runs(record: Profile, endings: Sequence[RunEnded], prefix: str) -> Status:
    """Prints each distinct cause of failure once, and returns the exit status."""
    failed_check = any(run.verification.status is Verdict.FAILED for run in record.runs)
    status = Status.CHECK_FAILED if failed_check else Status.FINE
    for message in dict.fromkeys(run.verification.message for run in record.runs if run.verification.empty):
        complain(prefix + nothing_verified(message))
        status = Status.BAD_INPUT
    failures = {ending.error: ending for ending in endings if ending.state is RunState.FAILED}
    for error, ending in failures.items():
        names = [name for name, run in zip(run_names(record.runs), record.runs, strict=True) if run.error == error]
        which = f"{', '.join(names)}: " if len(names) < len(record.runs) else ""
        print(ending.traceback or "", end="", file=sys.stderr)
        complain(f"{prefix}{which}{error or 'The run failed.'}")
        status = max(status, Status.BAD_INPUT if ending.traceback is None else Status.INTERNAL_ERROR)
    return status


COMMANDS = (profile, sweep)
