"""Holds the contents of a model's file or a saved program, which its owner may overwrite at any time.

A small file is copied into memory, so nothing that happens to it matters. A large one is mapped, since a copy would
double the time and memory that loading takes. Whoever reads a mapping does so inside `reading`.
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from passlens.errors import FileChanged
from passlens.system import bus_errors
from passlens.system.write_watch import WriteWatch

_BLOCK_BYTES = 1 << 22


class OpenFile:
    """The contents of a file, copied or mapped, with checks that the file has not changed since."""

    def __init__(self, path: Path, most_copied_bytes: int) -> None:
        """Opens a regular file. Raises OSError."""
        self.path = path.absolute()
        self._mapping: bus_errors.GuardedMapping | None = None
        with path.open("rb") as stream:
            self._status = os.fstat(stream.fileno())
            if self._status.st_size > most_copied_bytes and sys.platform == "linux":
                self._watch = WriteWatch(stream.fileno())
                self._mapping = bus_errors.GuardedMapping(stream.fileno(), self._status.st_size)
                self.contents = self._mapping.contents
                self._descriptor = os.dup(stream.fileno())
                weakref.finalize(self, os.close, self._descriptor).atexit = False
            else:
                self.contents = memoryview(stream.read())
                if self._was_written(os.fstat(stream.fileno())):
                    raise self._changed()

    @property
    def is_mapped(self) -> bool:
        return self._mapping is not None

    def check(self) -> None:
        """Raises FileChanged if `contents` may have changed. Deleting or renaming the file does not change them."""
        if self._mapping and (self._mapping.is_lost or self._was_written(os.fstat(self._descriptor))):
            raise self._changed()

    def check_path(self) -> None:
        """Raises FileChanged unless the path still leads to this file, and nothing has written to it."""
        with contextlib.suppress(OSError):
            if os.path.samestat(now := self.path.stat(), self._status) and not self._was_written(now):
                return
        raise self._changed()

    def blocks(self) -> Iterator[bytes | memoryview]:
        """Yields the whole file without bringing a mapping's pages into memory. Raises FileChanged at the end."""
        if self._mapping:
            for start in range(0, len(self.contents), _BLOCK_BYTES):
                yield os.pread(self._descriptor, _BLOCK_BYTES, start)
            self.check()
        else:
            yield self.contents

    def release(self, start: int, size: int) -> None:
        """Drops these pages of a mapping from this process's memory."""
        if self._mapping:
            self._mapping.release(start, size)

    def _was_written(self, now: os.stat_result) -> bool:
        """Returns whether the file may have been written to since it was opened."""
        then = self._status
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            return True
        if now.st_ctime_ns == then.st_ctime_ns:
            return False
        # `cp -p` writes and then sets the time back, which only the ctime shows. A new link, name, mode or owner
        # changes that too, and may hide a write.
        if self._mapping and not self._watch.rules_out_a_write():
            return True
        # inotify misses writes from another machine, so an unexplained change of the ctime counts as a write.
        unexplained = all(getattr(now, x) == getattr(then, x) for x in ("st_nlink", "st_mode", "st_uid", "st_gid"))
        try:
            return unexplained and os.path.samestat(now, self.path.stat())
        except OSError:
            return False

    def _changed(self) -> FileChanged:
        return FileChanged(
            f"{self.path} has changed since Passlens opened it, and its weights are still needed. Compile or load it "
            "again."
        )


@contextlib.contextmanager
def reading(files: Callable[[], Iterable[OpenFile]]) -> Iterator[None]:
    """Raises FileChanged, in place of the block's result or error, if the block may have read a changed file."""

    def check() -> None:
        for file in files():
            file.check()

    check()
    if any(file.is_mapped for file in files()):
        bus_errors.install_handler()
    try:
        yield
    except Exception:
        check()
        raise
    check()
