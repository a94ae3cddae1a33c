"""Handles Ctrl-C, termination requests and a closed terminal."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def on_signals(handle: Callable[[int], object]) -> Iterator[None]:
    """Calls `handle` with the number of each such signal. An ignored signal, as under `nohup`, stays ignored."""
    heard = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, lambda number, _: handle(number)) for number in heard}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def exit_status(number: int) -> int:
    """Returns the exit status that a shell reports for a command ended by this signal."""
    return 128 + number
