"""Turns failures that the machine caused, such as a full disk, into errors that say so."""

from __future__ import annotations

import contextlib
import errno
import shutil
import tempfile
from collections.abc import Iterator

from passlens.errors import CompileError, Error, HelperError

# A tool chain that runs out of disk space fails in many ways, and then deletes its files. So check the free space.
_LEAST_TEMPORARY_BYTES = 32 << 20
_MORE_ROOM = "Make room there, or set TMPDIR to another folder."
_REMEDIES = {
    errno.ENOSPC: "Make room on that disk.",
    errno.EDQUOT: "Make room on that disk.",
    errno.EFBIG: "Raise the limit with `ulimit -f`.",
    errno.EMFILE: "Raise the limit with `ulimit -n`, or use fewer --jobs.",
    errno.ENFILE: "Use fewer --jobs.",
    errno.EAGAIN: "Use fewer --jobs and --threads.",
    errno.ENOMEM: "Use smaller dimensions, or fewer --jobs.",
}


@contextlib.contextmanager
def explaining_resource_errors() -> Iterator[None]:
    """Turns a lack of memory, disk space, threads or file descriptors in the block into a `passlens.Error`."""
    try:
        yield
    except MemoryError as error:
        raise Error("The machine ran out of memory. Use smaller dimensions or fp16.") from error
    except Exception as error:
        explained = isinstance(error, Error) and not isinstance(error, CompileError | HelperError)
        if not explained and (cause := _cause(error)):
            raise Error(cause) from error
        raise


def _cause(error: Exception) -> str | None:
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return f"The system refused another thread. {_REMEDIES[errno.EAGAIN]}"
    if not isinstance(error, OSError):
        return _no_temporary_room()
    if error.errno == errno.ENOSPC:
        return _no_temporary_room() or _refusal(error)
    return _refusal(error) or _no_temporary_room()


def _no_temporary_room() -> str | None:
    """Returns a message with the cause and the remedy, if the folder for temporary files is nearly full."""
    try:
        folder = tempfile.gettempdir()
        free = shutil.disk_usage(folder).free
    except OSError:
        return f"No folder for temporary files can be written to. {_MORE_ROOM}"
    if free >= _LEAST_TEMPORARY_BYTES:
        return None
    return f"The disk for temporary files ({folder}) is full: {free >> 10:,} KiB are free. {_MORE_ROOM}"


def _refusal(error: OSError) -> str | None:
    if error.filename is not None:
        return f"Cannot use {error.filename}: {error.strerror}. {_REMEDIES.get(error.errno or 0, 'Check the path.')}"
    return f"The system refused: {error.strerror}. {_REMEDIES[error.errno]}" if error.errno in _REMEDIES else None
