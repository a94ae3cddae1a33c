"""Keeps the reference's answers in one file, so that the runs of a sweep compute each only once."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.metadata
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import onnx

from passlens.ir.types import Array
from passlens.verify.reference.session import Answer
from passlens.version import __version__

_MOST_BYTES = 1 << 30  # a file that would grow past this is emptied first


class OutputCache:
    """The cached answers for one model and its inputs. If the file is damaged or read-only, they are recomputed."""

    def __init__(self, path: str, model_hash: str, inputs: Mapping[str, Array]) -> None:
        versions = [__version__, *map(importlib.metadata.version, ("onnx", "onnxruntime"))]
        digest = hashlib.sha256(repr([model_hash, versions]).encode())
        for name, array in sorted(inputs.items()):
            digest.update(repr([name, array.dtype, array.shape]).encode())
            digest.update(array.tobytes())
        self._path, self._key = Path(path), digest.hexdigest()

    def get(self, key: str) -> Answer | None:
        with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile), self._locked() as stream:
            stored = onnx.GraphProto.FromString(zipfile.ZipFile(stream).read(f"{self._key} {key}"))
            return Answer(stored.name, {x.name: onnx.numpy_helper.to_array(x) for x in stored.initializer})
        return None

    def put(self, key: str, answer: Answer) -> None:
        if not all(isinstance(x, np.ndarray) for x in answer.outputs.values()):
            return
        if (size := sum(x.nbytes for x in answer.outputs.values())) > _MOST_BYTES:
            return
        tensors = [onnx.numpy_helper.from_array(x, name) for name, x in answer.outputs.items()]
        stored = onnx.GraphProto(name=answer.reference, initializer=tensors)
        with contextlib.suppress(OSError), self._locked() as stream:
            if self._path.stat().st_size + size > _MOST_BYTES:
                stream.truncate(0)
            with zipfile.ZipFile(stream, "a") as archive:
                archive.writestr(f"{self._key} {key}", stored.SerializeToString())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[IO[bytes]]:
        self._path.touch()
        with self._path.open("r+b") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            yield stream
