"""Helpers that the benchmarks share, to export models, profile them and print tables."""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.record import Profile, Run, Verdict
from passlens.profile.text import units
from passlens_app.jobs.job import Job
from passlens_app.terminal.progress import run_jobs


def profiled(model: Path | str, into: Profile | None = None, with_reference: bool = False, **options: Any) -> Run:
    """Profiles a model in a fresh process tree. Exits unless it passes verification, since its time is then useless."""
    profile = Profile() if into is None else into
    ending = run_jobs([Job(str(model), Options(**options), Checks(time_reference=with_reference))], profile)
    run = profile.runs[-1]
    if run.verification.status is not Verdict.PASSED:
        raise SystemExit(f"{run.command}\n{ending.traceback or ''}{ending.error or run.verification.message}")
    return run


def export(models: list[str], folder: Path) -> list[Path]:
    """Returns the files of these models, each given as NAME or NAME:BATCH. Exports the missing ones in parallel."""
    paths = [folder / f"{model.replace(':', '-')}.onnx" for model in models]
    command = [sys.executable, Path(__file__).with_name("export_models.py"), folder]
    missing = [model for model, path in zip(models, paths, strict=True) if not path.exists()]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        statuses = list(threads.map(lambda x: subprocess.call([*command, x], stdout=subprocess.DEVNULL), missing))
    if any(statuses):
        raise SystemExit("A model could not be exported.")
    return paths


def compile_and_latency(run: Run) -> str:
    return f"{units.seconds(run.compile_s)}, {units.microseconds(run.latency_us)}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
