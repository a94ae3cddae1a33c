"""A queue of deferred work. It runs one item per turn of the event loop, so that the window stays responsive."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator

import shiboken6
from PySide6.QtCore import QObject, QTimer

_PAUSE_MS = 1  # with no pause, Qt would run the next item before input and timers
is_deferring = False
_is_due = False  # whether a turn is scheduled or running
_waiting: collections.deque[tuple[QObject, Callable[[], None]]] = collections.deque()


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """Lets views defer their updates. Use it for changes that the user did not ask for."""
    global is_deferring
    earlier, is_deferring = is_deferring, True
    try:
        yield
    finally:
        is_deferring = earlier


def later(owner: QObject, work: Callable[[], None]) -> None:
    """Queues work for a later turn. The work is dropped if its owner has been deleted by then."""
    if (owner, work) not in _waiting:
        _waiting.append((owner, work))
    _ask_for_turn()


def finish() -> None:
    """Runs all queued work now."""
    while _waiting:
        _do_next()


def _take_turn() -> None:
    global _is_due
    try:
        if _waiting:
            _do_next()
    finally:
        _is_due = False
        _ask_for_turn()  # scheduled last, so that events from this turn are handled first


def _ask_for_turn() -> None:
    global _is_due
    if _waiting and not _is_due:
        _is_due = True
        QTimer.singleShot(_PAUSE_MS, _take_turn)


def _do_next() -> None:
    owner, work = _waiting.popleft()
    if shiboken6.isValid(owner):
        work()
