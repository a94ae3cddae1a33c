"""Work that waits for a turn of its own, so that the window answers between its pieces."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator

import shiboken6
from PySide6.QtCore import QObject, QTimer

_PAUSE_MS = 1  # with none, Qt would take the next piece before input and timers
is_deferring = False
_is_due = False  # whether a turn is asked for, or under way
_waiting: collections.deque[tuple[QObject, Callable[[], None]]] = collections.deque()


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """For changes that the user did not ask for. They may reach the screen piece by piece."""
    global is_deferring
    earlier, is_deferring = is_deferring, True
    try:
        yield
    finally:
        is_deferring = earlier


def later(owner: QObject, work: Callable[[], None]) -> None:
    """It is dropped if its owner is gone by then."""
    if (owner, work) not in _waiting:
        _waiting.append((owner, work))
    _ask_for_turn()


def finish() -> None:
    """Does all that waits, now."""
    while _waiting:
        _do_next()


def _take_turn() -> None:
    global _is_due
    try:
        if _waiting:
            _do_next()
    finally:
        _is_due = False
        _ask_for_turn()  # only now, so that what fell due in this turn goes before the next


def _ask_for_turn() -> None:
    global _is_due
    if _waiting and not _is_due:
        _is_due = True
        QTimer.singleShot(_PAUSE_MS, _take_turn)


def _do_next() -> None:
    owner, work = _waiting.popleft()
    if shiboken6.isValid(owner):
        work()
