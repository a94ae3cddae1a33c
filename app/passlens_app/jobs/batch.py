"""Splits one command for several models into jobs, and chooses each profile's path."""

from __future__ import annotations

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from passlens.errors import Error, InputError, OptionError, ProfileError
from passlens.frontend.symbols import Symbols
from passlens.profile import file
from passlens.profile.record import TensorInfo
from passlens.pytorch.source import TorchSource
from passlens.system.atomic_write import check_output
from passlens_app.jobs.job import Job
from passlens_app.jobs.torch_models import onnx_path


def jobs_for(job: Job, models: Sequence[str]) -> list[Job]:
    """Returns a job for each model, keeping only the dimensions that this model has."""
    options = job.options
    if job.torch.save_onnx and len(models) > 1:
        raise OptionError("--save-onnx keeps the export of one model. Leave it out, or give one model.")
    if len(models) == 1 or not (options.input_dims or options.dim_params):
        return [dataclasses.replace(job, model=model) for model in models]
    jobs, unreadable = [], False
    for model in models:
        inputs = _inputs(dataclasses.replace(job, model=model))
        if inputs is None:
            unreadable = True
        names, symbols = {x.name for x in inputs or ()}, Symbols(inputs or ()).names
        input_dims = {name: sizes for name, sizes in options.input_dims.items() if name in names}
        dim_params = {name: size for name, size in options.dim_params.items() if name in symbols}
        own = dataclasses.replace(options, input_dims=input_dims, dim_params=dim_params)
        jobs.append(dataclasses.replace(job, model=model, options=own))
    unused = [name for name in options.input_dims if not any(name in x.options.input_dims for x in jobs)]
    unused += [name for name in options.dim_params if not any(name in x.options.dim_params for x in jobs)]
    if unused and not unreadable:
        raise InputError(f"None of the models has '{unused[0]}'. `passlens inspect MODEL` lists the names of each.")
    return jobs


def _inputs(job: Job) -> list[TensorInfo] | None:
    """Returns a model's inputs, or None if it cannot be read. Its own run will report the error."""
    from passlens.frontend.describe import describe
    from passlens.frontend.model_file import open_model

    try:
        return describe(open_model(onnx_path(job))).inputs
    except Error:
        return None


def destinations(output: str | None, jobs: Sequence[Job]) -> Sequence[Path | None]:
    """Returns each job's output file. The paths are checked before compiling, so that no long compile is wasted."""
    if output is None:
        return [None] * len(jobs)
    if len(jobs) == 1 and not TorchSource.of(jobs[0].model):
        Path(jobs[0].model).stat()  # a mistyped model is the likelier fault, so it is named first
    paths = [path := Path(output)]
    if len(jobs) > 1 or path.is_dir() or output.endswith(("/", os.sep)):
        if path.is_file() or (path.suffix == file.SUFFIX and not path.is_dir()):
            raise ProfileError(f"Each model gets a profile of its own. Give -o a folder, not the file {path}.")
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ProfileError(f"Cannot make the folder {path}: {error.strerror}. Choose another.") from None
        paths = [path / f"{name}{file.SUFFIX}" for name in _distinct_names([_as_file(job.model) for job in jobs])]
    for path in paths:
        check_output(path, file.KIND, [source for job in jobs for source in job.input_files().values()])
    return paths


def _as_file(model: str) -> Path:
    """Returns a path whose stem names the model. A transformers model's name may have dots, but has no suffix."""
    source = TorchSource.of(model)
    return Path(source.location).with_name(f"{source.stem}.onnx") if source and source.stem else Path(model)


def _distinct_names(models: Sequence[Path]) -> list[str]:
    """Returns a unique name for each model. Duplicates such as model.onnx get their folder's name, then a number."""
    stems = collections.Counter(model.stem for model in models)
    names: list[str] = []
    for model in models:
        name = wanted = model.stem if stems[model.stem] == 1 else f"{model.absolute().parent.name}-{model.stem}"
        number = 1
        while name in names:
            name = f"{wanted}-{(number := number + 1)}"
        names.append(name)
    return names
