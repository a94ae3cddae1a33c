"""Lets a command that works in its own process take a PyTorch model."""

from __future__ import annotations

from passlens.pytorch import store
from passlens.pytorch.export import ExportedModel
from passlens.pytorch.source import TorchSource
from passlens_app.cli.output import complain
from passlens_app.jobs.job import Job
from passlens_app.terminal.text import console, plain


def export_of(job: Job) -> ExportedModel | None:
    """Exports the job's model, with progress and warnings on standard error. Returns None for an ONNX model."""
    if (source := TorchSource.of(job.model)) is None:
        return None
    with console(stderr=True).status("starting", refresh_per_second=3) as status:
        exported = store.exported(source, job.torch, lambda activity: status.update(plain(activity)))
    for warning in exported.warnings:
        complain(warning, "warning")
    return exported


def checked_onnx_path(job: Job) -> str:
    """Returns the path of the job's model, or of its ONNX export once that agrees with PyTorch."""
    if (exported := export_of(job)) is None:
        return job.model
    if accepted := exported.check(job.checks.tolerance):
        complain(accepted, "warning")
    return exported.path
