"""Keeps exceptions from leaving a Qt event handler.

PySide6 holds such an exception, and raises it again inside the next handlers that Qt calls. There it is lost, or freed
while still in use, which crashes a later garbage collection.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def reported(show: Callable[[str], object] | None = None) -> Iterator[None]:
    """Prints an exception as an uncaught one, and carries on. `show` is given a message for the user."""
    try:
        yield
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        if show:
            show(f"Passlens has an internal error: {error}")


@contextlib.contextmanager
def raised_after() -> Iterator[None]:
    """Raises the first exception that was reported meanwhile, so that a command fails if its window does."""
    errors: list[BaseException] = []
    earlier, sys.excepthook = sys.excepthook, lambda _kind, error, _trace: errors.append(error)
    try:
        yield
    finally:
        sys.excepthook = earlier
    if errors:
        raise errors[0]
