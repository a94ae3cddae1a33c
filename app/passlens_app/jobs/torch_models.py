"""Prepares a job on a PyTorch model: every compiler, here or on a remote host, gets its ONNX export."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from passlens.compilers import choice
from passlens.errors import ModelError
from passlens.profile.events import Event, Progress, RunUpdated, SpanUpdated, Warned
from passlens.profile.record import ModelInfo
from passlens.pytorch import store
from passlens.pytorch.source import TorchSource
from passlens_app.jobs.job import Job

Send = Callable[[Event], None]


def with_any_export(job: Job, send: Send) -> tuple[Job, Send]:
    """Does what `with_export` does, but lets torch.compile go on without an export that fails."""
    try:
        return with_export(job, send)
    except ModelError as error:
        if job.compiler != choice.TORCH:
            raise
        cause = " ".join(str(error).split("\n")[:2]).partition(". ")[0].rstrip(".")
        send(
            Warned(
                f"This run has no ONNX export, so no other compiler can be compared with it. {' '.join(cause.split())}."
            )
        )
        return dataclasses.replace(job, source=job.model), send


def with_export(job: Job, send: Send) -> tuple[Job, Send]:
    """Returns the job on the model's export, and a `send` that reports the run as one of the PyTorch model."""
    if original := TorchSource.of(job.checks.float_model):
        path = store.exported(original, job.torch, lambda activity: send(Progress(activity))).path
        job = job.with_values({"float_model": path})
    if (source := TorchSource.of(job.model)) is None:
        return job, send
    exported = store.exported(source, job.torch, lambda activity: send(Progress(activity)))
    send(RunUpdated(model=exported.described(ModelInfo(source.name))))
    # torch.compile works from the source, and needs the export only to be compared with the other compilers.
    uses_source = job.compiler == choice.TORCH
    # The compiler numbers its own spans from 0.
    spans = [] if uses_source else [dataclasses.replace(span, id=-1 - span.id) for span in exported.spans]
    for span in spans:
        send(SpanUpdated(span))
    for warning in filter(None, [*exported.warnings, exported.check(job.checks.tolerance)]):
        send(Warned(warning))

    def relay(event: Event) -> None:
        if isinstance(event, RunUpdated) and event.model:
            event = dataclasses.replace(event, model=exported.described(event.model))
        if isinstance(event, RunUpdated) and event.spans is not None:
            event = dataclasses.replace(event, spans=[*spans, *event.spans])
        send(event)

    return dataclasses.replace(job, model=exported.path, source=str(source) if uses_source else None), relay


def onnx_path(job: Job) -> str:
    """Returns the path of the job's model or of its ONNX export, for work that only looks at the model."""
    source = TorchSource.of(job.model)
    return store.exported(source, job.torch, lambda _: None).path if source else job.model
