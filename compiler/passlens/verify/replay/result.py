"""The result of running a program again with the reference's choices in place of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto


class Finding(Enum):
    """What a replay has shown about the program."""

    RIGHT = auto()  # the outputs then agree with the reference's, at the usual limit
    UNCLEAR = auto()  # there was no replay, or it could not undo every flip
    WRONG = auto()  # the outputs differ even so


@dataclass(frozen=True)
class Replay:
    """A replay's finding, with the message for the user."""

    finding: Finding = Finding.UNCLEAR
    message: str | None = None
    saw_flips: bool = False  # the program's own choices differ from the reference's, and no fault was found
    is_certain: bool = False  # the finding is WRONG, and no flip inside a kernel can explain it


Replayer = Callable[[], Replay]
