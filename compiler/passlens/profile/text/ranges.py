"""Words what a run with ranges of sizes covers."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.profile.record import RangeInfo


def sizes_text(sizes: Mapping[str, object]) -> str:
    """Lists the sizes of some dimensions, as in "batch 1, sequence 64"."""
    return ", ".join(f"{name} {size}" for name, size in sizes.items())


def range_warning(ranges: RangeInfo) -> str | None:
    """Says which sizes have no padded program, and why. Returns None if all have one."""
    if ranges.unpadded is None or ranges.capacities:
        return ranges.unpadded
    return (
        "The model is not padded, so each new size is compiled when it first runs, and it cannot be saved. "
        f"{ranges.unpadded}"
    )
