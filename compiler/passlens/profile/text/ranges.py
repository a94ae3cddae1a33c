"""Words what a run with ranges of sizes covers."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.profile.record import RangeInfo
from passlens.profile.text import units

_MOST_LISTED = 4


def sizes_text(sizes: Mapping[str, object]) -> str:
    """Lists the sizes of some dimensions, as in "batch 1, sequence 64"."""
    return ", ".join(f"{name} {size}" for name, size in sizes.items())


def first_sizes_text(sizes: Mapping[str, object]) -> str:
    """Lists only the first few sizes. A segment has one for each expert, and there may be dozens."""
    return units.first_few([sizes_text({name: size}) for name, size in sizes.items()], _MOST_LISTED)


def describe_ranges(ranges: RangeInfo, opening: str = "Inputs are padded to") -> str:
    """Says which dimensions are tied, what the inputs are padded to, and which sizes are not padded."""
    ties = [f"{name} must equal {other}." for name, other in ranges.ties.items()]
    padded = ranges.capacities and f"{opening}: {'; '.join(map(sizes_text, ranges.capacities[::-1]))}."
    return " ".join(filter(None, [*ties, padded or None, range_warning(ranges)]))


def range_warning(ranges: RangeInfo) -> str | None:
    """Says which sizes have no padded program, and why. Returns None if all have one."""
    if ranges.unpadded is None or ranges.capacities:
        return ranges.unpadded
    return (
        "The model is not padded, so each new size is compiled when it first runs, and it cannot be saved. "
        f"{ranges.unpadded}"
    )
