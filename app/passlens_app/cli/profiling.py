"""`passlens profile` and `passlens sweep`."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from passlens.errors import ProfileError
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile import file
from passlens.profile.record import Profile, RunState, Verdict
from passlens_app import assignments
from passlens_app.cli.output import AsJson, Everything, Status, complain, present
from passlens_app.job import Job
from passlens_app.terminal.progress import run_jobs


def _option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Model = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
Output = Annotated[Path | None, _option("-o", "--output", metavar="FILE", help="Save the profile as a .passlens file.")]
ModeName = Annotated[
    str, _option("--mode", "--compile-mode", metavar="MODE", help="eager, balanced (default), max, or 0-100.")
]
Target = Annotated[
    str,
    _option(
        "--target",
        metavar="NAME",
        help="auto (default), cuda, cpu, interpreter, or an architecture such as cuda:sm_90.",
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
Budget = Annotated[float | None, _option("--tuning-budget", metavar="SECONDS", help="Tune for at most this long.")]
TuneList = Annotated[str | None, _option("--tune-list", metavar="FILE", help="Use this quick-tune list.")]
Cache = Annotated[str | None, _option("--cache", metavar="DIR", help="Keep binaries and winners here (default: cold).")]
Remote = Annotated[str | None, _option("--remote", metavar="USER@HOST", help="Run there, through ssh.")]


def profile(
    context: typer.Context,
    model: Model,
    output: Output = None,
    mode: ModeName = "balanced",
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
    """Compile a model in one mode, verify it and time it."""
    _run([_job(context.params)], output, as_json, everything)


def sweep(
    context: typer.Context,
    model: Model,
    output: Output = None,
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
    _run(_job(context.params).sweep(), output, as_json, everything)


def _job(given: dict[str, Any]) -> Job:
    options = Options(
        input_dims=assignments.input_dims(given["input_dim"]),
        dim_params=assignments.dim_params(given["dim_param"]),
        pins=assignments.pins(given["pin"]),
        skip_passes=given["skip_pass"] or (),
        **{field.name: given[field.name] for field in dataclasses.fields(Options) if field.name in given},
    )
    return Job(given["model"], options, Checks(given["inputs"], given["tolerance"]), given["remote"])


def _run(jobs: Sequence[Job], output: Path | None, as_json: bool, everything: bool) -> None:
    if output:
        _check_destination(output, jobs)
    record = Profile()
    ending = run_jobs(jobs, record)
    # A run that stopped before it had any kernel has measured nothing worth replacing a file with.
    if ending.state is RunState.FINISHED or any(run.problems for run in record.runs):
        try:
            if output:
                file.save(record, output)
                print(f"Saved {output}", file=sys.stderr)
        finally:
            present(record, as_json, everything)
    if ending.state is RunState.CANCELLED:
        raise typer.Exit(Status.INTERRUPTED)
    if ending.state is RunState.FAILED:
        print(ending.traceback or "", end="", file=sys.stderr)
        complain(ending.error or "The run failed.")
        raise typer.Exit(Status.BAD_INPUT if ending.traceback is None else Status.INTERNAL_ERROR)
    if any(run.verification.status is Verdict.FAILED for run in record.runs):
        raise typer.Exit(Status.CHECK_FAILED)


def _check_destination(output: Path, jobs: Sequence[Job]) -> None:
    """Before the compile, so that its minutes are not lost."""
    sources = {Path(name).resolve() for job in jobs for name in (job.model, job.checks.inputs_file) if name}
    if output.resolve() in sources:
        raise ProfileError(f"The profile would replace {output}, which the run reads. Give -o another name.")
    if output.is_dir():
        raise ProfileError(f"{output} is a folder. Give -o a file name, such as {output / 'run.passlens'}.")
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise ProfileError(
            f"Cannot write {output}: the folder {output.parent} is missing or read-only. Choose another."
        )


COMMANDS = (profile, sweep)
