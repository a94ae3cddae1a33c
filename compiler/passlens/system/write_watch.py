"""Asks Linux whether a file has been written to, which its timestamps do not always show.

Each inotify watch is one-shot, so the kernel drops it at the first write. A watch that is still listed therefore means
no write. No event is consumed, so threads and forked children can all ask.
"""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

_IN_MODIFY, _IN_ONESHOT = 0x2, 0x8000_0000


@functools.cache
def _inotify() -> int:
    """Opens the process's one instance, since a user may have only 128."""
    return int(ctypes.CDLL(None).inotify_init1(os.O_CLOEXEC))


class WriteWatch:
    """Watches an open file. The watch ends when the file is written to or is gone."""

    def __init__(self, descriptor: int) -> None:
        path, events = f"/proc/self/fd/{descriptor}".encode(), ctypes.c_uint32(_IN_MODIFY | _IN_ONESHOT)
        self._instance = _inotify()
        self._number: int = ctypes.CDLL(None).inotify_add_watch(self._instance, path, events)

    def rules_out_a_write(self) -> bool:
        """Returns whether the file is known to be unwritten. It is not if the system could not add a watch."""
        if self._number < 0:
            return False
        return f"inotify wd:{self._number:x} " in Path(f"/proc/self/fdinfo/{self._instance}").read_text()
