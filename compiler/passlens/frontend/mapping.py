"""Maps a model's files into memory."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from collections.abc import Iterator
from pathlib import Path

from passlens.errors import ModelError

_BLOCK_BYTES = 1 << 22


class _OpenMapping(mmap.mmap):
    descriptor: int


def map_file(path: Path, remedy: str, keep_open: bool = True) -> memoryview:
    """`keep_open` takes a second descriptor, for `blocks`."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ModelError(
                f"Cannot open {path}: it is {'a folder' if path.is_dir() else 'no regular file'}. {remedy}"
            )
        with path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_size == 0:
                return memoryview(b"")
            if not keep_open:
                return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            mapping = _OpenMapping(stream.fileno(), 0, access=mmap.ACCESS_READ)
            mapping.descriptor = os.dup(stream.fileno())
            weakref.finalize(mapping, os.close, mapping.descriptor)
            return memoryview(mapping)
    except OSError as error:
        raise ModelError(f"Cannot open {path}: {error.strerror}. {remedy}") from None


def blocks(contents: memoryview) -> Iterator[bytes | memoryview]:
    """A whole file, read if it was kept open. Touching the mapping of one that is being overwritten is fatal."""
    if isinstance(contents.obj, _OpenMapping):
        for start in range(0, len(contents), _BLOCK_BYTES):
            yield os.pread(contents.obj.descriptor, _BLOCK_BYTES, start)
    else:
        yield contents
