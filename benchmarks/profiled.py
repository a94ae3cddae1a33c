"""One profiled run for a benchmark: a fresh process tree, as the command line makes it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Profile, Run, Verdict
from passlens_app.jobs.job import Job
from passlens_app.terminal.progress import run_jobs


def profiled(model: Path | str, into: Profile | None = None, with_reference: bool = False, **options: Any) -> Run:
    """A run that verified. Any other ends the benchmark, since its time would mean nothing."""
    profile = Profile() if into is None else into
    ending = run_jobs([Job(str(model), Options(**options), Checks(time_reference=with_reference))], profile)
    run = profile.runs[-1]
    if run.verification.status is not Verdict.PASSED:
        raise SystemExit(f"{run.command}\n{ending.traceback or ''}{ending.error or run.verification.message}")
    return run


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
