"""Opens an ONNX model. A large model's weights, inside the file or beside it, are not read until they are used."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import itertools
import math
import os
import stat
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from msgspec import Struct, field

from passlens.errors import LimitError, ModelError, UnsupportedError
from passlens.frontend import wire
from passlens.frontend.element_types import dtype_and_shape, stored_bytes
from passlens.frontend.external_data import external_tensors, weight_locations
from passlens.frontend.formats import is_lfs_pointer, refuse_other_formats, unpacked
from passlens.frontend.limits import MAX_FOLDED_ELEMENTS, MAX_NODES
from passlens.frontend.read_once_path import ReadOncePath
from passlens.ir import build
from passlens.ir.graph import Node
from passlens.ir.quantisation import unpack
from passlens.ir.types import Array
from passlens.system.atomic_write import as_path
from passlens.system.open_files import OpenFile, reading

OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")
# A model's files are copied into memory up to this total size, and memory-mapped beyond it. Tiny files are always
# copied, because some exporters write a file for each tensor and each mapping holds a file descriptor.
_MAX_COPIED_BYTES, _TINY_FILE_BYTES = 64 << 20, 64 << 10


class ModelFile(Struct, dict=True):
    """An open ONNX model: its parsed graph, and access to its weights, which stay in their files."""

    proto: onnx.ModelProto  # if it came from a file, its initializers' data is in raw_data
    path: Path | None = None
    contents: memoryview | None = None
    raw_data: list[memoryview | None] = field(default_factory=list)  # one entry for each initializer
    end: str | None = None  # the node or tensor at which --until cut the model
    _own_file: OpenFile | None = None  # None for a compressed file, whose contents are in memory
    _weight_files: dict[str, OpenFile] = field(default_factory=dict)  # the open weight files, by location
    _used_locations: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.proto.graph.name or "model"

    @functools.cached_property
    def opset(self) -> int:
        return opset_of(self.proto) or 0

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """The inputs that a caller must supply. Old exporters list the initializers too."""
        initialized = initializer_names(self.proto.graph)
        return [value for value in self.proto.graph.input if value.name not in initialized]

    def stored_initializers(self) -> list[tuple[onnx.TensorProto, memoryview | None]]:
        """Returns the dense initializers, each with its raw data if that was left in the file."""
        return list(itertools.zip_longest(self.proto.graph.initializer, self.raw_data))

    def initializers(self, subgraph: onnx.GraphProto | None = None) -> dict[str, Node]:
        """Returns the initializers of the main graph, or of the given subgraph, as IR nodes by name."""
        graph = subgraph or self.proto.graph
        stored = [(x, None) for x in subgraph.initializer] if subgraph else self.stored_initializers()
        named = [(x.name, self.constant(x, raw)) for x, raw in stored]
        named += [(x.values.name, build.constant(self.dense(x))) for x in graph.sparse_initializer]
        constants: dict[str, Node] = {}
        for name, node in named:
            if constants.setdefault(name, node) is not node:
                raise ModelError(f"{self.name} defines the initializer '{name}' twice. Export it again.")
        return constants

    def self_contained(self) -> onnx.ModelProto:
        """Returns a copy of the model with all its weights embedded, for other runtimes."""
        proto = copy.deepcopy(self.proto)
        for tensor, raw in itertools.zip_longest(proto.graph.initializer, self.raw_data):
            self.embed_data(tensor, raw)
        for tensor in external_tensors(proto):
            self.embed_data(tensor, None)
        return proto

    def embed_data(self, tensor: onnx.TensorProto, raw: memoryview | None) -> None:
        """Stores an initializer's raw or external data in `tensor`, which must be a copy of the initializer."""
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        if raw is not None:
            tensor.raw_data = bytes(raw)

    def constant(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Node:
        """Returns a tensor as an IR node. Elements of fewer than 8 bits stay packed, as they are in the file."""
        dtype, shape = dtype_and_shape(tensor)
        if dtype.bits >= 8:
            return build.constant(self.array(tensor, raw))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor)
        packed = np.frombuffer(raw or tensor.raw_data or np.asarray(tensor.int32_data).astype(np.uint8), np.uint8)
        size, per_byte = math.prod(shape), 8 // dtype.bits
        if packed.size != -(-size // per_byte):
            raise _size_mismatch(tensor)
        if shape and shape[-1] % per_byte == 0:
            return unpack(build.constant(packed.reshape(*shape[:-1], shape[-1] // per_byte)), dtype)
        return build.reshape(build.slice_axis(unpack(build.constant(packed), dtype), 0, 0, size), shape)

    def array(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Array:
        """Returns a tensor's data as an array. Raw and external data are not copied."""
        dtype, shape = dtype_and_shape(tensor)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor)
        try:
            if raw is None:
                return np.asarray(onnx.numpy_helper.to_array(tensor))
            return np.frombuffer(raw, dtype.numpy).reshape(shape)
        except ValueError:
            raise _size_mismatch(tensor) from None

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        """Expands a sparse tensor, whose indices are either flat row-major positions or rows of coordinates."""
        name, shape = sparse.values.name, tuple(sparse.dims)
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        if math.prod(shape) > MAX_FOLDED_ELEMENTS:
            raise LimitError(
                f"The sparse tensor '{name}' has {math.prod(shape):,} elements, and the limit is "
                f"{MAX_FOLDED_ELEMENTS:,}. Store it as a dense one."
            )
        try:
            dense = np.zeros(shape, values.dtype)
            coordinates = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
            dense.flat[np.ravel_multi_index(coordinates, shape)] = values.reshape(len(indices))
        except (ValueError, TypeError):
            raise ModelError(
                f"The indices of the sparse tensor '{name}' do not fit its values or its shape {list(shape)}. "
                "Export the model again."
            ) from None
        return dense

    @property
    def files(self) -> list[OpenFile]:
        return list(filter(None, [self._own_file, *self._weight_files.values()]))

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context manager that raises FileChanged if its block may have read overwritten weights."""
        return reading(lambda: self.files)

    def check_paths(self) -> None:
        """Raises FileChanged if another runtime that opened the files by path may have read other contents."""
        for file in self.files:
            file.check_path()

    def open_weight_files(self) -> None:
        """Opens all weight files now, so that a later compile is not affected if a new export replaces them."""
        for location in sorted(weight_locations(self.proto)):
            with contextlib.suppress(ModelError):  # a missing file is an error only once its weights are needed
                self._weight_file(location, "")

    def digest(self) -> tuple[str, int]:
        """Returns the SHA-256 and the total size of the model file and the weight files used so far.

        The hash also covers `end`, so a model that was cut has another hash than the whole.
        """
        files = [self._own_file, *(self._weight_files[location] for location in sorted(self._used_locations))]
        digest, size = hashlib.sha256(), 0
        for file in files:
            for block in file.blocks() if file else [self.contents or self.proto.SerializeToString()]:
                digest.update(block)
                size += len(block)
        digest.update((self.end or "").encode())
        return digest.hexdigest(), size

    def _external(self, tensor: onnx.TensorProto) -> memoryview:
        needed = stored_bytes(*dtype_and_shape(tensor))
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, start = entries.get("location", ""), entries.get("offset", "0")
        contents = self._weight_file(location, tensor.name).contents
        self._used_locations.add(location)
        data = contents[int(start) :][:needed] if start.isdecimal() else memoryview(b"")
        if is_lfs_pointer(contents):
            raise ModelError(f"{location} is a Git LFS pointer, not the weights of {self.name}. Run: git lfs pull")
        if len(data) < needed:
            raise ModelError(
                f"{location} is too short: '{tensor.name}' needs {needed:,} bytes from offset {start}. Copy it again."
            )
        return data

    def _weight_file(self, location: str, tensor_name: str) -> OpenFile:
        if self.path is None:
            raise ModelError(f"The weights of '{tensor_name}' are in {location}. Pass the model's path, or load them.")
        if Path(location).is_absolute() or os.path.normpath(location).split(os.sep)[0] == "..":  # noqa: PTH206
            raise ModelError(
                f"The weights of '{tensor_name}' are in {location}, outside the model's folder. "
                "Save the model with its weights beside it."
            )
        if location not in self._weight_files:
            remedy = f"It holds the weights of {self.name}; put it beside the model."
            # If the model is a symbolic link, its weights may be beside the link (as in the Hugging Face cache) or
            # beside the link's target.
            candidates = [self.path.parent / location, self.path.resolve().parent / location]
            found = next(filter(os.path.exists, candidates), candidates[0])
            copied = sum(len(file.contents) for file in self.files if not file.is_mapped)
            self._weight_files[location] = _open(found, remedy, max(_MAX_COPIED_BYTES - copied, _TINY_FILE_BYTES))
        return self._weight_files[location]


ModelSource = str | os.PathLike[str] | onnx.ModelProto | ModelFile


def open_model(source: ModelSource) -> ModelFile:
    """Opens a model from a path or a ModelProto, and checks that it has outputs, a known opset and a sane size."""
    if isinstance(source, ModelFile):
        return source
    if isinstance(source, ReadOncePath):
        source.model = source.model or open_model(os.fspath(source))
        return source.model
    if isinstance(source, onnx.ModelProto):
        model = ModelFile(source)
    elif isinstance(source, str | os.PathLike):
        model = _parse(as_path(source))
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
        raise ModelError(f"{model.name} has no opset, so it is probably cut short. Copy or export it again.")
    if model.opset > onnx.defs.onnx_opset_version():
        raise unsupported_opset(model)
    return model


def unsupported_opset(model: ModelFile) -> UnsupportedError:
    return UnsupportedError(
        f"{model.name} uses opset {model.opset}; Passlens reads {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}. "
        "Export it with one of those, or convert it with onnx.version_converter."
    )


def initializer_names(graph: onnx.GraphProto) -> set[str]:
    return {tensor.name for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))}


def _size_mismatch(tensor: onnx.TensorProto) -> ModelError:
    return ModelError(
        f"The data of '{tensor.name}' does not match its shape {list(tensor.dims)}. Export the model again."
    )


def opset_of(proto: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    """Returns the version of the standard opset that a model or function imports, or None."""
    return next((entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS), None)


def _open(path: Path, remedy: str, max_copied_bytes: int) -> OpenFile:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            what = "a folder" if path.is_dir() else "not a regular file"
            raise ModelError(f"Cannot open {path}: it is {what}. {remedy}")
        return OpenFile(path, max_copied_bytes)
    except OSError as error:
        raise ModelError(f"Cannot open {path}: {error.strerror}. {remedy}") from None


def _parse(path: Path) -> ModelFile:
    file = _open(path, _path_hint(path), _MAX_COPIED_BYTES)
    with reading(lambda: [file]):
        contents = unpacked(path, file.contents)
        refuse_other_formats(path, contents)
        try:
            graph, raw_data = wire.split_weights(contents)
            proto = onnx.ModelProto.FromString(graph)
        except (ValueError, DecodeError) as error:
            raise ModelError(
                f"{path} is not an ONNX model, or is cut short: {error}. Export the model to ONNX, or copy it again."
            ) from None
    return ModelFile(proto, path.absolute(), contents, raw_data, _own_file=file if contents is file.contents else None)


def _path_hint(path: Path) -> str:
    """Returns advice for a path that cannot be opened.

    A downloaded repository has its models at the top or in the folder `onnx`, so one of those is suggested.
    """
    with contextlib.suppress(OSError):
        if models := [*path.glob("*.onnx"), *path.glob("onnx/*.onnx")]:
            return f"Name a model in it, such as {min(models)}."
        if (path / "config.json").exists():
            return f"If it holds a transformers model, give it as hf:{path}."
    return "Check the path."
