"""Writes a model, with its weights inside it or, if they are large, in a file beside it."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator
from pathlib import Path

import onnx

from passlens.frontend.element_types import dtype_and_shape, stored_bytes
from passlens.frontend.model_file import ModelFile
from passlens.pytorch.export import LARGEST_FILE
from passlens.pytorch.saving import MODEL, WEIGHTS
from passlens.system.atomic_write import writing

_PAGE = 4096  # smaller tensors stay in the model, and the others start on a page so that they can be mapped


def is_large(model: ModelFile) -> bool:
    """Returns whether the model's weights need a file of their own."""
    return sum(map(_size, model.proto.graph.initializer)) > LARGEST_FILE


def write_model(model: ModelFile, path: Path) -> int:
    """Writes the model, and returns the bytes written. The name of a file of weights holds their hash."""
    if not is_large(model):
        proto, size = model.self_contained(), 0
    else:
        digest = hashlib.sha256()
        for _, data in _large_tensors(model):
            digest.update(data)
        proto, size = _write_weights(model, path.with_name(f"{path.stem}-{digest.hexdigest()[:12]}.data"))
    with writing(path, MODEL) as stream:
        return size + stream.write(proto.SerializeToString())


def _write_weights(model: ModelFile, path: Path) -> tuple[onnx.ModelProto, int]:
    """Writes the large tensors. Returns a model that refers to them, and the file's size."""
    proto, places = copy.deepcopy(model.proto), {}
    with writing(path, WEIGHTS) as stream:
        for name, data in _large_tensors(model):
            stream.write(bytes(-stream.tell() % _PAGE))
            places[name] = {"location": path.name, "offset": stream.tell(), "length": stream.write(data)}
        size = stream.tell()
    for tensor, (_, raw) in zip(proto.graph.initializer, model.stored_initializers(), strict=True):
        if place := places.get(tensor.name):
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items())
        else:
            model.embed_data(tensor, raw)
    return proto, size


def _large_tensors(model: ModelFile) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the raw data of each large initializer that has raw data."""
    for tensor, raw in model.stored_initializers():
        if _size(tensor) >= _PAGE:
            model.embed_data(whole := copy.deepcopy(tensor), raw)
            if data := whole.raw_data:
                yield tensor.name, data


def _size(tensor: onnx.TensorProto) -> int:
    return 0 if tensor.data_type == onnx.TensorProto.STRING else stored_bytes(*dtype_and_shape(tensor))
