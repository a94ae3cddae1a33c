"""The one selection that all views share."""

from __future__ import annotations

from typing import NamedTuple


class Selection(NamedTuple):
    """A span, a problem, one config of it, a variant, or a layer. A layer comes with its costliest problem."""

    span: int | None = None
    problem: str | None = None
    config: str | None = None
    layer: tuple[str, ...] | None = None  # its path
    variant: str | None = None  # of the whole model, by its pass
