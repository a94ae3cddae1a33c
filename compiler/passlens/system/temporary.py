"""Temporary files that are removed even if a signal ends the process.

A library cannot handle its caller's SIGTERM, and nothing handles SIGKILL. So a small shell process waits for a pipe to
close, which the system does when this process ends, and then removes what is left.
"""

from __future__ import annotations

import collections
import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from passlens.system.forks import ProcessLock

_SCRIPT = 'trap "" HUP INT QUIT TERM; read -r line; command -p rm -rf -- "$1"*'


@dataclass(frozen=True)
class Watch:
    """A prefix for names of temporary files, which a watcher process removes if this process dies."""

    prefix: Path  # files and folders whose paths start with this are removed
    descriptors: tuple[int, ...]  # the removal also waits for a child process that inherits these


@contextlib.contextmanager
def watching(folder: Path, start: str) -> Iterator[Watch]:
    """Yields a new prefix for names in the folder. Files with it are removed if the process dies in the block."""
    prefix = folder.absolute() / f"{start}{os.urandom(8).hex()}-"
    try:
        watcher = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "passlens", prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    except FileNotFoundError:  # a minimal container has no shell
        watcher = None
    if watcher is None or watcher.stdin is None:
        yield Watch(prefix, ())
        return
    with watcher:
        try:
            yield Watch(prefix, (watcher.stdin.fileno(),))
        finally:
            watcher.kill()


_lock = ProcessLock()
# By process id, since a forked child needs a watcher of its own.
_shared: dict[int, tuple[Watch, contextlib.ExitStack]] = {}
_users: collections.Counter[int] = collections.Counter()


@contextlib.contextmanager
def shared_watch() -> Iterator[Watch]:
    """Watches the folder for temporary files. Blocks that overlap in time share one watcher."""
    pid = os.getpid()
    with _lock:
        if pid not in _shared:
            ending = contextlib.ExitStack()
            _shared[pid] = ending.enter_context(watching(Path(tempfile.gettempdir()), "passlens-")), ending
        _users[pid] += 1
    try:
        yield _shared[pid][0]
    finally:
        with _lock:
            _users[pid] -= 1
            if not _users[pid]:
                _shared.pop(pid)[1].close()


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """Yields an empty folder, which is removed at the end of the block or of the process."""
    with (
        shared_watch() as watch,
        tempfile.TemporaryDirectory(None, watch.prefix.name, watch.prefix.parent, ignore_cleanup_errors=True) as name,
    ):
        yield Path(name)
