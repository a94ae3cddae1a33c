"""Reads a model's inputs from the user's file."""

from __future__ import annotations

from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np

from passlens.errors import InputError
from passlens.ir.types import Array


def read_inputs(path: str | Path, needed: Container[str] | None = None) -> dict[str, Array]:
    """Returns the arrays of an .npz file by name. Raises InputError if it is not such a file.

    An array that is not among the `needed` ones is left unread, and is returned empty.
    """
    remedy = "Write it with numpy.savez(file, NAME=array), with one array for each input."
    try:
        archive = np.load(path, allow_pickle=False)
        arrays = _members(path, archive, needed) if isinstance(archive, Mapping) else None
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror or error}. Check the path.") from None
    except Exception:  # damage surfaces as an error of zipfile, zlib, tokenize or NumPy
        raise InputError(f"{path} is damaged, or is no .npz file of numeric arrays. {remedy}") from None
    if arrays is None:
        raise InputError(f"{path} holds one unnamed array. {remedy}")
    if other := next((name for name, member in arrays.items() if not isinstance(member, np.ndarray)), None):
        raise InputError(f"{path} is a zip archive, but '{other}' in it is no array. {remedy}")
    return arrays


def _members(path: str | Path, archive: Mapping[str, Array], needed: Container[str] | None) -> dict[str, Array]:
    arrays = {}
    for name in archive:
        try:
            arrays[name] = archive[name] if needed is None or name in needed else np.empty(0)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"The array '{name}' in {path} holds Python objects, such as lists of different lengths. "
                "Save numeric arrays, with a file for each length."
            ) from None
    return arrays
