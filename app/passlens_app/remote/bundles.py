"""Collects the files that a job reads, and points the job at their copies on the server."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from passlens.errors import InputError
from passlens.flags.declaration import flags_of
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.source import PREFIX, TorchSource
from passlens_app.jobs.job import Job
from passlens_app.remote.protocol import FileEntry


def with_paths(job: Job, paths: Mapping[str, str]) -> Job:
    """Returns the job with new paths, keyed as in `Job.input_files`. Paths that are not given are cleared."""
    job = job.with_values(dict.fromkeys([*job.input_files(), *flags_of(TorchOptions)]) | dict(paths))
    if "source" in paths:
        job = dataclasses.replace(job, source=str(TorchSource.of(paths["source"]) or f"{PREFIX}{paths['source']}"))
    return dataclasses.replace(job, model=paths["model"])


def stays_inside(name: str) -> bool:
    """Returns whether a relative name stays inside the folder that it is joined to."""
    path = Path(os.path.normpath(name))
    return not path.is_absolute() and path.parts[:1] not in ((), ("..",))


def collect(job: Job) -> dict[str, list[FileEntry]]:
    bundles = {}
    for role, path in job.input_files().items():
        names = [path.name, *(_weight_files(path) if role in ("model", "float_model") else ())]
        if role == "source" and (source := TorchSource.of(job.source)):
            names = [file.name for file in source.files()]
        bundles[role] = [_entry(path.parent, name) for name in dict.fromkeys(names)]
    return bundles


def _entry(folder: Path, name: str) -> FileEntry:
    try:
        with (folder / name).open("rb") as stream:
            return FileEntry(name, hashlib.file_digest(stream, "sha256").hexdigest(), stream.tell())
    except OSError as error:
        raise InputError(f"Cannot open {folder / name}: {error.strerror}. Check the path.") from None


def _weight_files(model: Path) -> list[str]:
    """Returns a model's external weight files.

    Missing ones, and those outside its folder, are left for the compiler to reject.
    """
    from passlens.frontend.external_data import weight_locations
    from passlens.frontend.model_file import open_model  # the server has no use for onnx

    names = {os.path.normpath(location) for location in weight_locations(open_model(model).proto)}
    return sorted(name for name in names if stays_inside(name) and (model.parent / name).is_file())
