"""Opens the files that hold runs: Passlens's profiles and the logs of other compilers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from passlens.compilers.log_text import is_text
from passlens.compilers.logs import Log, join_exports, read_log, read_trace_folder
from passlens.compilers.torch.saved import traces_in
from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.record import Profile
from passlens.pytorch.source import CONFIG, PREFIX, SUFFIX, TorchSource

_PACKED = (".gz", ".bz2", ".xz")
_MODELS = (".onnx", ".ort", ".pb", SUFFIX)
_PROGRAM = ".plx"
_LOGS = (".log", ".txt", ".out", ".err")


def _suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _PACKED else path).suffix.lower()


def _is_profile(path: Path) -> bool:
    if path.suffix.lower() == file.SUFFIX:
        return True
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as stream:
            head = stream.read(64)
    except OSError:
        return False
    return file.KIND.matches(head)


def is_model(path: Path) -> bool:
    """Returns whether a file is a model, not a profile or a log. With an unknown suffix, its content decides."""
    if _suffix(path) in (*_MODELS, *_LOGS, _PROGRAM):
        return _suffix(path) in _MODELS
    return not _is_profile(path) and not is_text(path)


def model_at(path: Path) -> str | None:
    """Returns the model that a path stands for, as a command takes it, or None for a profile or a log.

    A folder that `save_pretrained` wrote stands for its transformers model, and so does that folder's config.
    """
    has_config = (path if path.name == CONFIG else path / CONFIG).is_file()
    if source := TorchSource.of(f"{PREFIX}{path.absolute()}" if has_config else path):
        return str(source)
    return str(path) if path.is_file() and is_model(path) else None


def open_runs(paths: Sequence[Path], progress: Callable[[float], None] | None = None) -> Profile:
    """Returns the runs of all these files as one profile. `progress` is called with the fraction read so far."""

    def report(number: int, fraction: float) -> None:
        if progress:
            progress((number + fraction) / len(paths))

    opened = []
    for number, path in enumerate(paths):
        namesakes = any(other != path and other.name == path.name for other in paths)
        opened.append(_open(path, str(path) if namesakes else path.name, functools.partial(report, number)))
        report(number, 1)
    join_exports([each for each in opened if isinstance(each, Log)])
    first, *others = (Profile(each.runs(), each.texts.by_id) if isinstance(each, Log) else each for each in opened)
    for other in others:
        first.runs += other.runs
        first.artifacts.update(other.artifacts)
    return first


def run_files(folder: Path) -> list[Path]:
    """Returns the profiles and logs in a folder. A TORCH_TRACE folder counts as one log."""
    if traces_in(folder):
        return [folder]
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    except OSError as error:
        raise ProfileError(f"Cannot open {folder}: {error.strerror}. Check the path.") from error
    return [path for path in paths if _suffix(path) in (file.SUFFIX, ".log")]


def _open(path: Path, title: str, progress: Callable[[float], None]) -> Profile | Log:
    if path.is_dir():
        if traces_in(path):
            return read_trace_folder(path, title or path.resolve().name, progress)
        raise ProfileError(f"{path} is a folder. Name the profiles or logs in it.")
    if _is_profile(path):
        return file.load(path)
    if (_suffix(path) in _MODELS and path.exists()) or str(path).startswith(PREFIX):
        raise ProfileError(
            f"{path} is a model, not a Passlens profile. `passlens profile {path} -o FILE{file.SUFFIX}` records one."
        )
    if path.suffix.lower() == _PROGRAM and path.exists():
        raise ProfileError(f"{path} is a saved program, not a profile. `passlens inspect {path}` describes it.")
    return read_log(path, title, progress)
