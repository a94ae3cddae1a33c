"""Writes a file atomically, and replaces an existing file only if it is of the same kind."""

from __future__ import annotations

import contextlib
import os
import re
import reprlib
import shutil
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from passlens.errors import OptionError, ProfileError
from passlens.system import temporary

_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class FileKind:
    """A kind of file that Passlens writes. It is recognised by its first bytes, never by its name."""

    name: str
    start: bytes  # a regular expression

    def matches(self, contents: bytes) -> bool:
        return re.match(self.start, contents[:_HEAD_BYTES], re.DOTALL) is not None


def as_path(given: str | os.PathLike[str]) -> Path:
    """Converts a path that a caller of the library gave. Raises OptionError if it is not one."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise OptionError(f"{reprlib.repr(given)} is not a path. Give a file's name, as text or as a pathlib.Path.")
    return Path(os.fsdecode(given))


def with_home(path: str | Path) -> Path:
    """Returns the path with a leading ~ or ~user expanded. As in a shell, an unknown user is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises)


def check_output(path: Path, kind: FileKind, inputs: Iterable[Path] = ()) -> None:
    """Raises Error unless writing to `path` loses nothing. Call it before slow work, with that work's inputs."""
    with _explaining(path):
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ProfileError(f"Cannot write {path}: the folder {folder} is missing or read-only. Choose another.")
        try:
            status = path.stat()
        except FileNotFoundError:
            return
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise ProfileError(f"Cannot write {path}: it is {what}. Give the name of a file.")
        if any(os.path.exists(source) and path.samefile(source) for source in inputs):  # noqa: PTH110 (never raises)
            raise ProfileError(f"The {kind.name} would replace {path}, which it is made from. Choose another name.")
        with path.open("r+b") as stream:  # as for writing, so that a write-protected file stays
            head = stream.read(_HEAD_BYTES)
    if head and not kind.matches(head):
        raise ProfileError(f"{path} holds no {kind.name}, so Passlens will not replace it. Choose another name.")


@contextlib.contextmanager
def writing(path: Path, kind: FileKind) -> Iterator[BinaryIO]:
    """Replaces a file that the user named, as `replacing` does. Raises Error if it may not or cannot be written."""
    check_output(path, kind)
    with _explaining(path), replacing(path) as stream:
        yield stream


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a stream whose contents replace `path` once they are complete and on disk."""
    path = path.resolve()
    with temporary.watching(path.parent, ".") as watch:
        draft = Path(f"{watch.prefix}draft.tmp")
        try:
            with draft.open("wb") as stream:
                if path.exists():
                    shutil.copymode(path, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProfileError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
