"""Keeps Python's cycle collector away from what was opened: each walk through a large file's objects is a stall."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def frozen_after() -> Iterator[None]:
    """What exists at its end is passed over by every collection, until `release`."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release() -> None:
    """Frees what earlier files have left."""
    gc.unfreeze()
    gc.collect()
