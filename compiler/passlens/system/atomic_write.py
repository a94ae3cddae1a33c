"""Writes a file whole or not at all, and only ever in the place of a file of the same kind."""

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
    """It is told by a file's contents, never by its name."""

    name: str
    start: bytes  # a regular expression

    def matches(self, contents: bytes) -> bool:
        return re.match(self.start, contents[:_HEAD_BYTES], re.DOTALL) is not None


def as_path(given: str | os.PathLike[str]) -> Path:
    """A path that a caller of the library gave."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise OptionError(f"{reprlib.repr(given)} is no path. Give a file's name, as text or as a pathlib.Path.")
    return Path(os.fsdecode(given))


def with_home(path: str | Path) -> Path:
    """With a leading ~ or ~user replaced. As in a shell, one that names no user stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises)


def check_output(path: Path, kind: FileKind, inputs: Iterable[Path] = ()) -> None:
    """Raises Error unless writing there loses nothing. Call it before slow work, with the files that this reads."""
    with _explaining(path):
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ProfileError(f"Cannot write {path}: the folder {folder} is missing or read-only. Choose another.")
        try:
            status = path.stat()
        except FileNotFoundError:
            return
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "no regular file"
            raise ProfileError(f"Cannot write {path}: it is {what}. Give the name of a file.")
        if any(os.path.exists(source) and path.samefile(source) for source in inputs):  # noqa: PTH110 (never raises)
            raise ProfileError(f"The {kind.name} would replace {path}, which it is made from. Choose another name.")
        with path.open("r+b") as stream:  # as for writing, so that a write-protected file stays
            head = stream.read(_HEAD_BYTES)
    if head and not kind.matches(head):
        raise ProfileError(f"{path} is no {kind.name}, so Passlens will not replace it. Choose another name.")


@contextlib.contextmanager
def writing(path: Path, kind: FileKind) -> Iterator[BinaryIO]:
    """As `replacing`, for a file that the user named. Raises Error if it may not or cannot be written."""
    check_output(path, kind)
    with _explaining(path), replacing(path) as stream:
        yield stream


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` once they are complete and on disk."""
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
