"""Describes example inputs in a few words each, for a profile and for the window's preview."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.inputs.generated import MOST_DRAWN
from passlens.inputs.given import Typed
from passlens.ir.types import Array
from passlens.profile.record import InputSource, InputSummary

_MOST_LISTED = 8  # a larger input is described by its range


def summarise_inputs(inputs: Mapping[str, Any], given: Mapping[str, Any]) -> list[InputSummary]:
    """Returns a summary of each input that is a tensor. `given` holds those that the user gave."""
    summaries = []
    for name, array in inputs.items():
        if isinstance(array, np.ndarray):
            source = _source(given.get(name))
            dtype = "string" if array.dtype.kind in "OU" else array.dtype.name
            summaries.append(InputSummary(name, dtype, list(array.shape), source, _values_text(array, source)))
    return summaries


def without_file_data(summaries: list[InputSummary]) -> list[InputSummary]:
    """Returns summaries that a profile may hold. They say nothing of the values in the user's file."""
    return [dataclasses.replace(each, values=None) if each.source is InputSource.FILE else each for each in summaries]


def _source(given: object) -> InputSource:
    if given is None:
        return InputSource.GENERATED
    return InputSource.TYPED if isinstance(given, Typed) else InputSource.FILE


def _values_text(array: Array, source: InputSource) -> str:
    values = array.reshape(-1)
    if values.size == 0:
        return "empty"
    if values.dtype.kind in "OU":
        return ", ".join(map(repr, values[:_MOST_LISTED].tolist())) + (", …" if values.size > _MOST_LISTED else "")
    if values.size <= _MOST_LISTED:
        return ", ".join(map(_number_text, values))
    if source is InputSource.GENERATED and "float" in values.dtype.name:
        values = values[:MOST_DRAWN]  # the rest repeats these, and a KV cache would take seconds to scan
    with np.errstate(invalid="ignore"):
        least, most = _number_text(values.min()), _number_text(values.max())
    return f"all {least}" if least == most else f"{least} to {most}"


def _number_text(number: np.generic) -> str:
    return f"{float(number.item()):.4g}" if "float" in number.dtype.name else str(int(number.item()))
