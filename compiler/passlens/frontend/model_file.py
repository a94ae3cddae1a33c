"""Opens an ONNX model. Weights, inside the file or beside it, are mapped and not read until they are used."""

from __future__ import annotations

import copy
import hashlib
import math
import mmap
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from passlens.errors import ModelError, UnsupportedError
from passlens.frontend import wire
from passlens.frontend.formats import is_lfs_pointer, refuse_other_formats, unpacked
from passlens.frontend.limits import MAX_NODES
from passlens.ir.types import Array, DType, ShapeError

ModelSource = str | os.PathLike[str] | onnx.ModelProto
OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass
class ModelFile:
    proto: onnx.ModelProto  # without its initializers' data, when it came from a file
    path: Path | None = None
    contents: memoryview | None = None
    raw_data: list[memoryview | None] = field(default_factory=list)  # by initializer
    _weight_files: dict[str, memoryview] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.proto.graph.name or "model"

    @property
    def opset(self) -> int:
        return opset_of(self.proto) or 0

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """The inputs that a caller must supply. Old exporters list the initializers too."""
        initialized = {tensor.name for tensor in self.proto.graph.initializer}
        return [value for value in self.proto.graph.input if value.name not in initialized]

    def initializers(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for number, tensor in enumerate(self.proto.graph.initializer):
            if tensor.name in arrays:
                raise ModelError(f"{self.name} defines the initializer '{tensor.name}' twice. Export it again.")
            arrays[tensor.name] = self.array(tensor, self.raw_data[number] if self.raw_data else None)
        if self.proto.graph.sparse_initializer:
            raise UnsupportedError(f"{self.name} has sparse initializers. Export it with dense ones.")
        return arrays

    def whole(self) -> onnx.ModelProto:
        """A copy with its initializers' data inside, for other runtimes."""
        proto = copy.deepcopy(self.proto)
        for tensor, array in zip(proto.graph.initializer, self.initializers().values(), strict=True):
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        return proto

    def array(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Array:
        dtype = element_type(tensor.data_type, f"The tensor '{tensor.name}'").numpy
        if min(tensor.dims, default=0) < 0:
            raise ModelError(f"The tensor '{tensor.name}' has the shape {list(tensor.dims)}. Export the model again.")
        needed = math.prod(tensor.dims) * dtype.itemsize
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor, needed)
        try:
            if raw is None:
                return np.asarray(onnx.numpy_helper.to_array(tensor))
            return np.frombuffer(raw, dtype).reshape(tuple(tensor.dims))
        except ValueError:
            raise ModelError(
                f"The data of '{tensor.name}' does not fill its shape {list(tensor.dims)}. Export the model again."
            ) from None

    def digest(self) -> tuple[str, int]:
        """The SHA-256 and the size of the model, followed by the weight files that it has opened."""
        parts = [self.contents or self.proto.SerializeToString(), *(d for _, d in sorted(self._weight_files.items()))]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return digest.hexdigest(), sum(map(len, parts))

    def _external(self, tensor: onnx.TensorProto, needed: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, start = entries.get("location", ""), entries.get("offset", "0")
        if self.path is None:
            raise ModelError(f"The weights of '{tensor.name}' are in {location}. Pass the model's path, or load them.")
        if Path(location).is_absolute() or os.path.normpath(location).split(os.sep)[0] == "..":  # noqa: PTH206
            raise ModelError(
                f"The weights of '{tensor.name}' are said to be in {location}, outside the model's folder. "
                "Save the model with its weights beside it."
            )
        if location not in self._weight_files:
            remedy = f"It holds the weights of {self.name}; put it beside the model."
            # A link to a model may lie in a folder without its weights; those of the Hugging Face cache do not.
            places = [self.path.parent / location, self.path.resolve().parent / location]
            self._weight_files[location] = _map(next(filter(os.path.exists, places), places[0]), remedy)
        data = self._weight_files[location][int(start) :][:needed] if start.isdecimal() else memoryview(b"")
        if is_lfs_pointer(self._weight_files[location]):
            raise ModelError(f"{location} is a Git LFS pointer, not the weights of {self.name}. Run: git lfs pull")
        if len(data) < needed:
            raise ModelError(
                f"{location} is too short: '{tensor.name}' needs {needed:,} bytes from offset {start}. Copy it again."
            )
        return data


def open_model(source: ModelSource) -> ModelFile:
    if isinstance(source, onnx.ModelProto):
        model = ModelFile(source)
    elif isinstance(source, str | os.PathLike):
        model = _parse(Path(source))
    else:
        raise ModelError(f"A model is a path or an onnx.ModelProto, not {type(source).__name__}.")
    if not model.proto.graph.output:
        raise ModelError(f"{model.name} is not an ONNX model: it has no graph with outputs. Export the model to ONNX.")
    if len(model.proto.graph.node) > MAX_NODES:
        raise UnsupportedError(
            f"{model.name} has {len(model.proto.graph.node):,} nodes, and the limit is {MAX_NODES:,}. "
            "Profile a part of it, cut with onnx.utils.extract_model."
        )
    if not model.proto.opset_import:
        raise ModelError(f"{model.name} names no opset, so it is probably cut short. Copy or export it again.")
    newest = onnx.defs.onnx_opset_version()
    if opset_of(model.proto) is not None and not OLDEST_OPSET <= model.opset <= newest:
        raise UnsupportedError(
            f"{model.name} uses opset {model.opset}; Passlens reads {OLDEST_OPSET} to {newest}. "
            "Export it with one of those, or convert it with onnx.version_converter."
        )
    return model


def opset_of(proto: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS), None)


def element_type(code: int, what: str) -> DType:
    try:
        return DType.of(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)))
    except (KeyError, ShapeError):
        name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else code
        raise UnsupportedError(
            f"{what} has the element type {name}. Passlens supports {', '.join(dtype.value for dtype in DType)}."
        ) from None


def _parse(path: Path) -> ModelFile:
    contents = unpacked(path, _map(path, "Check the path."))
    refuse_other_formats(path, contents)
    try:
        graph, raw_data = wire.split_weights(contents)
        proto = onnx.ModelProto.FromString(graph)
    except (ValueError, DecodeError) as error:
        raise ModelError(
            f"{path} is not an ONNX model, or is cut short: {error}. Export the model to ONNX, or copy it again."
        ) from None
    return ModelFile(proto, path.absolute(), contents, raw_data)


def _map(path: Path, remedy: str) -> memoryview:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ModelError(
                f"Cannot open {path}: it is {'a folder' if path.is_dir() else 'no regular file'}. {remedy}"
            )
        with path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_size == 0:
                return memoryview(b"")
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise ModelError(f"Cannot open {path}: {error.strerror}. {remedy}") from None
