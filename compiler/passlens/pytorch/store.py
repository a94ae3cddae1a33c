"""Keeps the exports of this process and of its children, so that a sweep or a window exports each model once."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from passlens.options import Options
from passlens.profile import codec
from passlens.profile.events import Event, Progress
from passlens.profile.recorder import Recorder
from passlens.pytorch.export import ExportedModel, export
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.saving import check_destination, save_export
from passlens.pytorch.source import TorchSource
from passlens.system import temporary

_FOLDER_VARIABLE = "PASSLENS_EXPORTS"
_cleanup = contextlib.ExitStack()


def exported(source: TorchSource, options: TorchOptions, on_progress: Callable[[str], object]) -> ExportedModel:
    """Returns the model's export, which is made now unless the store has it. It is saved if the options ask."""

    def listen(event: Event) -> None:
        if isinstance(event, Progress):
            on_progress(event.activity)

    source.check()
    if options.save_onnx:
        check_destination(Path(options.save_onnx))
    folder = _folder_of(source)
    # A record is written last, so an export that was cancelled has none.
    record = folder / f"{_digest([options.torch_python, *_file_states(source)])}.json"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if record.exists():
            model = codec.from_json(ExportedModel, record.read_bytes())
        else:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            model = export(source, options.torch_python, folder, Recorder(Options(), listen))
            (draft := record.with_suffix(".draft")).write_bytes(codec.to_json(model))
            draft.replace(record)
    if options.save_onnx:
        save_export(Path(model.path), Path(options.save_onnx))
    return model


def shared_with_child(model: str) -> dict[str, str]:
    """Returns the environment variables with which a child process uses this store for a command's MODEL."""
    return {_FOLDER_VARIABLE: str(_root())} if TorchSource.of(model) else {}


def forget(source: TorchSource) -> None:
    """Deletes a model's export, if the store has one."""
    shutil.rmtree(_folder_of(source), ignore_errors=True)


@atexit.register
def clear() -> None:
    """Deletes all exports, if this process made the store."""
    _cleanup.close()
    _root.cache_clear()


@functools.cache
def _root() -> Path:
    """Returns the store's folder. The process that makes it also removes it, however that process ends."""
    if inherited := os.environ.get(_FOLDER_VARIABLE):
        return Path(inherited)
    # It has a watcher of its own, since the shared one would then never end.
    prefix = _cleanup.enter_context(temporary.watching(Path(tempfile.gettempdir()), "passlens-")).prefix
    folder = tempfile.TemporaryDirectory(None, prefix.name, prefix.parent, ignore_cleanup_errors=True)
    return Path(_cleanup.enter_context(folder))


def _folder_of(source: TorchSource) -> Path:
    return _root() / _digest(source)


def _file_states(source: TorchSource) -> list[object]:
    """Returns values that change when a file of the model does."""
    states = ((path.name, path.stat()) for path in source.files())
    return [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in states]


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
