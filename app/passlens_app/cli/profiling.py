"""`passlens profile` and `passlens sweep`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from passlens.errors import ProfileError
from passlens.measure.checks import Checks
from passlens.options import Mode, Options
from passlens.profile import file
from passlens.profile.events import RunEnded
from passlens.profile.record import Profile, RunState, Verdict
from passlens_app.cli.output import AsJson, Everything, Status, complain, present
from passlens_app.jobs import assignments, batch
from passlens_app.jobs.job import Job
from passlens_app.terminal.progress import run_jobs


def _option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Model = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
Models = Annotated[list[str], typer.Argument(metavar="MODEL...", help="ONNX files.", show_default=False)]
Output = Annotated[
    str | None,
    _option("-o", "--output", metavar="PATH", help="Save a .passlens file; in a folder, one for each model."),
]
ModeName = Annotated[
    str | None,
    _option("--mode", "--compile-mode", metavar="MODE", help="eager, balanced (default), max, or 0-100."),
]
Target = Annotated[
    str,
    _option(
        "--target",
        metavar="NAME",
        help="auto (default), hip, cuda, cpu, interpreter, or an architecture such as hip:gfx942 or cuda:sm_90.",
    ),
]
PrecisionName = Annotated[str, _option("--precision", metavar="NAME", help="native (default), tf32, fp16 or bf16.")]
InputDims = Annotated[
    list[str] | None, _option("--input-dim", metavar="NAME=1,3,224,224", help="The shape of an input.")
]
DimParams = Annotated[
    list[str] | None, _option("--dim-param", metavar="NAME=4", help="The size of a symbolic dimension.")
]
Inputs = Annotated[str | None, _option("--inputs", metavar="FILE.npz", help="Verify and time on these arrays.")]
Tolerance = Annotated[
    float | None, _option("--tolerance", metavar="X", help="The limit on each output's relative L2 error.")
]
Pins = Annotated[
    list[str] | None,
    _option("--pin", metavar="PROBLEM=CONFIG", help="Use this perf config for a problem id or a family."),
]
Jobs = Annotated[
    int | None, _option("--jobs", "-j", metavar="N", help="Builder processes (default: one for each core).")
]
Threads = Annotated[
    int | None, _option("--threads", metavar="N", help="Threads of the cpu target (default: one for each core).")
]
OptLevel = Annotated[
    int, _option("--opt-level", metavar="0..3", help="The tool chain's optimisation level (default 3).")
]
Deterministic = Annotated[bool, typer.Option("--deterministic", help="Leave out kernels that sum atomically.")]
SkipPasses = Annotated[list[str] | None, _option("--skip-pass", metavar="NAME", help="Leave an optional pass out.")]
Budget = Annotated[
    float | None,
    _option("--tuning-budget", metavar="SECONDS", help="Tune for at most this long; without --mode, in max's space."),
]
Budgets = Annotated[
    list[float] | None, _option("--budget", metavar="SECONDS", help="Add a run of max mode within this budget.")
]
Repeat = Annotated[int, _option("--repeat", metavar="N", help="Make each run N times, for error bars.")]
TuneList = Annotated[str | None, _option("--tune-list", metavar="FILE", help="Use this quick-tune list.")]
Cache = Annotated[str | None, _option("--cache", metavar="DIR", help="Keep binaries and winners here (default: cold).")]
Remote = Annotated[str | None, _option("--remote", metavar="USER@HOST", help="Run there, through ssh.")]


def profile(
    context: typer.Context,
    models: Models,
    output: Output = None,
    mode: ModeName = None,
    target: Target = "auto",
    precision: PrecisionName = "native",
    input_dim: InputDims = None,
    dim_param: DimParams = None,
    inputs: Inputs = None,
    tolerance: Tolerance = None,
    pin: Pins = None,
    jobs: Jobs = None,
    threads: Threads = None,
    opt_level: OptLevel = 3,
    deterministic: Deterministic = False,
    skip_pass: SkipPasses = None,
    tuning_budget: Budget = None,
    tune_list: TuneList = None,
    cache: Cache = None,
    remote: Remote = None,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Compile models in one mode, verify them and time them."""
    default = Mode.BALANCED if tuning_budget is None else Mode.MAX
    jobs_to_run = batch.jobs_for(_job(models[0], context.params | {"mode": default if mode is None else mode}), models)
    _run([[job] for job in jobs_to_run], output, as_json, everything)


def sweep(
    context: typer.Context,
    model: Model,
    output: Output = None,
    budget: Budgets = None,
    repeat: Repeat = 1,
    target: Target = "auto",
    precision: PrecisionName = "native",
    input_dim: InputDims = None,
    dim_param: DimParams = None,
    inputs: Inputs = None,
    tolerance: Tolerance = None,
    pin: Pins = None,
    jobs: Jobs = None,
    threads: Threads = None,
    opt_level: OptLevel = 3,
    deterministic: Deterministic = False,
    skip_pass: SkipPasses = None,
    tuning_budget: Budget = None,
    tune_list: TuneList = None,
    cache: Cache = None,
    remote: Remote = None,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Profile a model in each mode, and show what each longer compile buys."""
    _run([_job(model, context.params).sweep(budget or (), repeat)], output, as_json, everything)


def _job(model: str, given: dict[str, Any]) -> Job:
    options = Options(
        input_dims=assignments.input_dims(given["input_dim"]),
        dim_params=assignments.dim_params(given["dim_param"]),
        pins=assignments.pins(given["pin"]),
        skip_passes=given["skip_pass"] or (),
        **{field.name: given[field.name] for field in dataclasses.fields(Options) if field.name in given},
    )
    return Job(model, options, Checks(given["inputs"], given["tolerance"]), given["remote"])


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
        status = max(status, _status(ending, record, f"{jobs[0].model}: " * (len(models) > 1)))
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
