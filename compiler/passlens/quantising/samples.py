"""Reads calibration data, and splits it into samples of one inference each."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from passlens.errors import InputError
from passlens.frontend.describe import tensor_info
from passlens.frontend.dims import bind_dims, signature
from passlens.frontend.model_file import ModelFile
from passlens.inputs.example import input_types
from passlens.inputs.npz import read_inputs
from passlens.ir.types import Array
from passlens.profile.record import TensorInfo
from passlens.runtime.input_checks import checked_inputs

Sample = dict[str, Array]
_HELD_OUT_EVERY = 4
_SEQUENCE = re.compile("seq|len|time|token|frame", re.IGNORECASE)  # in the name of an axis that lies within a sample


def data_files(location: Path) -> list[Path]:
    """Returns the file, or the .npz files in the folder. Hidden ones are skipped, such as those that macOS adds."""
    if not location.is_dir():
        return [location]
    files = [x for x in sorted(location.iterdir()) if x.suffix.lower() == ".npz" and not x.name.startswith(".")]
    if not files:
        raise InputError(f"The folder {location} has no .npz file. Write some with numpy.savez(file, NAME=array).")
    return files


def read_samples(files: Sequence[Path], model: ModelFile, warn: Callable[[str], object]) -> list[Sample]:
    """Returns the distinct samples of the files, in the model's types. Raises InputError if one does not fit."""
    inputs = [tensor_info(value) for value in model.inputs]
    samples: dict[bytes, Sample] = {}
    unused: dict[str, None] = {}
    for file in files:
        arrays = read_inputs(file, [value.name for value in inputs])
        unused |= dict.fromkeys(name for name in arrays if all(name != value.name for value in inputs))
        try:
            for sample in _split(arrays, inputs):
                sample = _checked(sample, inputs, model)
                samples.setdefault(_digest(sample), sample)
        except InputError as error:
            raise InputError(f"{file} cannot calibrate {model.name}. {error}") from None
    if unused:
        warn(f"The model has no input for these arrays, so they are ignored: {', '.join(unused)}.")
    return list(samples.values())


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Returns the samples to calibrate on, and every fourth one, on which the error is measured."""
    if len(samples) < 2:
        raise InputError(
            "The calibration data has one distinct sample, and the error is measured on samples that calibration "
            "does not see. Give at least two, and preferably a hundred, along the batch axis or in a folder of files."
        )
    held = range(len(samples) - 1, -1, -_HELD_OUT_EVERY)
    return [sample for at, sample in enumerate(samples) if at not in held], [samples[at] for at in reversed(held)]


def _split(arrays: Mapping[str, Array], inputs: Sequence[TensorInfo]) -> list[Sample]:
    """Splits arrays along an extra first axis if any has one, and otherwise along the batch axes.

    An array with no such axis is the same in every sample.
    """
    if missing := [value for value in inputs if value.name not in arrays]:
        raise InputError(
            f"It has no array for the input {signature(missing[0])}, only: {', '.join(arrays) or 'nothing'}. "
            f"Write it with numpy.savez(file, {missing[0].name}=array)."
        )
    arrays = {value.name: _with_batch_axis(arrays[value.name], value) for value in inputs}
    stacked = [x.name for x in inputs if x.dims is not None and arrays[x.name].ndim == len(x.dims) + 1]
    parts = {name: list(arrays[name]) for name in stacked} or {
        value.name: _batches(arrays[value.name], value, axis) for value, axis in _batch_axes(arrays, inputs)
    }
    if len(counts := set(map(len, parts.values()))) > 1:
        listed = ", ".join(f"{name} has {len(each):,}" for name, each in parts.items())
        raise InputError(f"Its arrays have different numbers of samples: {listed}. Give each the same number.")
    if counts == {0}:
        raise InputError("Its arrays hold no samples.")
    return [
        {x.name: np.asarray(parts[x.name][at]) if x.name in parts else arrays[x.name] for x in inputs}
        for at in range(max(counts, default=1))
    ]


def _with_batch_axis(array: Array, value: TensorInfo) -> Array:
    """Returns a single sample that was saved without its batch axis as a batch of one, and any other array as it is."""
    if not value.dims or array.ndim != len(value.dims) - 1:
        return array
    axis = next(iter(_named_batch_axes(value)), 0)
    dim = value.dims[axis]
    return np.expand_dims(array, axis) if dim == 1 or not isinstance(dim, int) else array


def _named_batch_axes(value: TensorInfo) -> list[int]:
    return [axis for axis, dim in enumerate(value.dims or ()) if "batch" in str(dim).lower()]


def _batch_axes(arrays: Mapping[str, Array], inputs: Sequence[TensorInfo]) -> list[tuple[TensorInfo, int]]:
    """Returns the axes with "batch" in their names, or else the first axes that are as long as the first input's."""
    fitting = [x for x in inputs if arrays[x.name].ndim and (x.dims is None or arrays[x.name].ndim == len(x.dims))]
    named = [(x, axis) for x in fitting for axis in _named_batch_axes(x)]
    matrices = [x for x in fitting if arrays[x.name].ndim > 1]
    if named or not matrices:
        return named
    first = matrices[0]

    def has_batch(value: TensorInfo) -> bool:
        own, size = _dim(value, 0), len(arrays[value.name])
        if isinstance(own, int):
            return own != size and own == _dim(first, 0)
        if _SEQUENCE.search(own or ""):
            return False
        return size == len(arrays[first.name]) or (own is not None and own == _dim(first, 0))

    return [(value, 0) for value in fitting if has_batch(value)] if has_batch(first) else []


def _dim(value: TensorInfo, axis: int) -> int | str | None:
    return value.dims[axis] if value.dims else None


def _batches(array: Array, value: TensorInfo, axis: int) -> list[Array]:
    """Splits an array into the smallest batches that the input takes."""
    dim, count = _dim(value, axis), array.shape[axis]
    size = max(dim if isinstance(dim, int) else value.dimensions[dim].least if dim in value.dimensions else 1, 1)
    if count % size:
        raise InputError(
            f"The input {signature(value)} takes batches of {size}, but its array has {count:,} rows. "
            f"Give a multiple of {size}."
        )
    return np.split(array, count // size, axis) if count else []


def _checked(sample: Sample, inputs: Sequence[TensorInfo], model: ModelFile) -> Sample:
    shapes = bind_dims(inputs, {name: array.shape for name, array in sample.items()}, {})
    numeric = {name: tensor for name, tensor in input_types(model, shapes).items() if tensor}
    sample = sample | checked_inputs({name: sample[name] for name in numeric}, numeric)
    for name, tensor in numeric.items():
        if tensor.dtype.is_float and np.isnan(sample[name]).any():
            raise InputError(f"The array '{name}' holds NaN. Leave those samples out.")
    return sample


def _digest(sample: Sample) -> bytes:
    digest = hashlib.sha256()
    for array in sample.values():
        digest.update(str(array.shape).encode() + array.tobytes())
    return digest.digest()
