"""Checks the inputs that a caller gives a program against those that it expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.errors import InputError
from passlens.ir.types import Array, TensorType
from passlens.runtime import dlpack

Tensor = Array | dlpack.Borrowed


def named_tensors(given: Mapping[str, Any], expected: Mapping[str, TensorType]) -> dict[str, Tensor]:
    """Returns an array or a GPU tensor for each expected name, without checking shapes and types."""
    if not isinstance(given, Mapping):
        raise InputError(f"Inputs are a dict of arrays by name, not {type(given).__name__}. {_wanted(expected)}")
    if unknown := [name for name in given if name not in expected]:
        raise InputError(f"The input '{unknown[0]}' is unknown. {_wanted(expected)}")
    if missing := [name for name in expected if name not in given]:
        raise InputError(f"The input '{missing[0]}' is missing. {_wanted(expected)}")
    return {name: _as_tensor(name, given[name], expected) for name in expected}


def checked_tensors(given: Mapping[str, Any], expected: Mapping[str, TensorType]) -> dict[str, Tensor]:
    """Returns the inputs, contiguous and with the model's shapes and types. Raises InputError otherwise.

    Host arrays are converted if needed. GPU tensors must already have the right type and layout.
    """
    tensors = named_tensors(given, expected)
    for name, tensor in tensors.items():
        wanted = expected[name]
        if tensor.shape != wanted.shape:
            raise InputError(
                f"The input '{name}' has the shape {list(tensor.shape)}, but the program was compiled for "
                f"{list(wanted.shape)}. Compile again with those dimensions."
            )
        if isinstance(tensor, np.ndarray):
            tensors[name] = _converted(name, tensor, wanted)
        elif tensor.dtype is not wanted.dtype:
            found = tensor.dtype.value if tensor.dtype else "another type"
            raise InputError(f"The input '{name}' holds {found}, not {wanted.dtype.value}. Convert it first.")
        elif not tensor.is_contiguous:
            raise InputError(f"The input '{name}' is not C-contiguous. Make it so first, as with .contiguous().")
    return tensors


def checked_inputs(given: Mapping[str, Any], expected: Mapping[str, TensorType]) -> dict[str, Array]:
    """Checks the inputs as `checked_tensors` does, and also requires them to be on the host."""
    arrays = {}
    for name, tensor in checked_tensors(given, expected).items():
        if not isinstance(tensor, np.ndarray):
            raise InputError(f"The input '{name}' is on a GPU, and this program takes it on the host. Move it there.")
        arrays[name] = tensor
    return arrays


def describe_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """Formats input shapes for a message, as in "x [1, 3], y [2]"."""
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items()) or "no inputs"


def _wanted(expected: Mapping[str, TensorType]) -> str:
    listed = ", ".join(f"{name} {tensor.dtype.value}{list(tensor.shape)}" for name, tensor in expected.items())
    return f"The model takes: {listed or 'none'}."


def _as_tensor(name: str, value: Any, expected: Mapping[str, TensorType]) -> Tensor:
    try:
        if isinstance(value, dlpack.Borrowed):
            return value
        if borrowed := dlpack.borrow(value):
            return borrowed
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The input '{name}' is not an array ({error}). {_wanted(expected)}") from None


def _converted(name: str, array: Array, tensor: TensorType) -> Array:
    """Converts an array to the model's type. Floats may be rounded, but other types must keep their values."""
    if array.dtype == tensor.dtype.numpy or array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = np.asarray(array, tensor.dtype.numpy, order="C")
        if tensor.dtype.is_float or converted is array or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"The input '{name}' holds {array.dtype} values that do not fit {tensor.dtype.value}. Convert it first."
    )
