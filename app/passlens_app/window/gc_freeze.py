"""Excludes opened files from Python's garbage collection, where each pass over a large one stalls the window."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def frozen_after() -> Iterator[None]:
    """Pauses garbage collection, then freezes every live object. Collections skip them until `release`."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release() -> None:
    """Unfreezes all objects, and frees those left from earlier files."""
    gc.unfreeze()
    gc.collect()
