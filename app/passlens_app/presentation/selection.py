"""The one selection that all views share."""

from __future__ import annotations

from typing import NamedTuple


class Selection(NamedTuple):
    """The selected span, problem, config, variant or layer. A layer comes with its costliest problem."""

    span: int | None = None
    problem: str | None = None
    config: str | None = None
    layer: tuple[str, ...] | None = None  # its path
    variant: str | None = None  # the name of the pass that the variant adds or skips
