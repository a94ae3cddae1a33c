"""The one selection that all views share."""

from __future__ import annotations

from typing import NamedTuple


class Selection(NamedTuple):
    """A span, a problem, or one config of a problem."""

    span: int | None = None
    problem: str | None = None
    config: str | None = None
