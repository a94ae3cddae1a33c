"""Finds the size of a model's external data from what the model declares, without opening the files."""

from __future__ import annotations

import math

import onnx

from passlens.errors import UnsupportedError
from passlens.frontend.external_data import external_tensors
from passlens.frontend.model_file import element_type


def external_bytes(proto: onnx.ModelProto) -> int:
    """Returns the summed size of the weight files, each up to the end of its last tensor."""
    ends: dict[str, int] = {}
    for tensor in external_tensors(proto):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        start, location = entries.get("offset", ""), entries.get("location", "")
        end = (int(start) if start.isdecimal() else 0) + _bytes_of(tensor)
        ends[location] = max(ends.get(location, 0), end)
    return min(sum(ends.values()), 1 << 60)  # a damaged model may declare more than a profile can store


def _bytes_of(tensor: onnx.TensorProto) -> int:
    try:
        return -(-math.prod(tensor.dims) * element_type(tensor.data_type, tensor.name).bits // 8)
    except UnsupportedError:  # importing the model says so
        return 0
