"""A lock that a forked child can use, whichever thread of its parent held it."""

from __future__ import annotations

import os
import threading


class ProcessLock:
    """A lock with a separate underlying lock for each process. It is not reentrant."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._locks[os.getpid()].release()
