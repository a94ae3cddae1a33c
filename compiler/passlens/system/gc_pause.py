"""Pauses Python's garbage collector during work that makes many objects and no cycles."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """Disables the cycle collector for the block.

    Imported modules stay alive and IR nodes form no cycles, yet each full collection would walk all of them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(0)  # now, so that its time counts as this block's
            gc.enable()
