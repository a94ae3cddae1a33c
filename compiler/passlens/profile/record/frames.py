"""The compiles of a compiler that traces Python one frame at a time, as torch.compile does."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from passlens.profile.record.figures import Amount, Count


class CacheResult(StrEnum):
    HIT = "hit"
    MISS = "miss"
    BYPASS = "bypass"


class Fallback(StrEnum):
    """Why a compile gave no code for its frame."""

    UNTRACEABLE = "cannot be traced"
    RECOMPILE_LIMIT = "over the recompile limit"
    ERROR = "failed"


@dataclass(frozen=True)
class GraphBreak:
    """A place where tracing had to stop, so that Python runs between two graphs."""

    reason: str
    place: str | None = None  # FILE:LINE, without the user's folders
    code: str | None = None  # that line
    explanation: str | None = None
    hint: str | None = None  # the compiler's own remedy


@dataclass
class Frame:
    """One compile of one Python function, or of its backward graph."""

    id: str  # PyTorch's compile id: the frame's number, a slash, and how often it was compiled before
    function: str
    place: str | None = None
    is_backward: bool = False
    start: Amount = 0.0
    seconds: Amount = 0.0
    ops: Count | None = None  # in the traced graph
    guards: Count | None = None
    breaks: list[GraphBreak] = field(default_factory=list)
    recompile_reason: str | None = None  # the guard that failed
    cache: CacheResult | None = None
    bypass_reason: str | None = None  # why a cache could not be used
    fallback: Fallback | None = None
    error: str | None = None  # the message that goes with `fallback`

    @property
    def label(self) -> str:
        return f"{self.id} backward" if self.is_backward else self.id
