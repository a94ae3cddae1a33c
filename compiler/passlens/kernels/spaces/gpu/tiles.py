"""Tile limits and TMA settings that the matmul and attention configs share."""

from __future__ import annotations

from passlens.architecture import Architecture
from passlens.profile.outcomes import SkipKind, SkipReason

MIN_TILE = 16  # the smallest side of a tensor-core instruction


class Tma:
    """The values of a config's `tma` field: which tiles TMA copies, wherever they belong to a plain strided array."""

    NONE, OPERANDS, ALL = range(3)


def why_tma_malformed(tma: int) -> str | None:
    return "tma must be 0 (none), 1 (operands) or 2 (operands and results)" if tma > Tma.ALL else None


def why_tma_invalid(tma: int, arch: Architecture) -> SkipReason | None:
    return (
        SkipReason(SkipKind.DOES_NOT_APPLY, f"{arch.name} has no TMA, which needs sm_90 or later")
        if tma and not arch.has_tma
        else None
    )


def oversized(what: str, tile: int, extent: int, smallest: int) -> SkipReason | None:
    """Prunes a tile that is at least twice as long as the problem along one axis, unless it is the smallest tile."""
    if tile > smallest and tile >= 2 * extent:
        return SkipReason(
            SkipKind.TILE_TOO_LARGE, f"a tile of {tile} along {what} is at least twice the problem's {extent}"
        )
    return None
