"""Formats figures for people to read, with three significant digits and a unit."""

from __future__ import annotations

import math
from collections.abc import Sequence

NOT_MEASURED = "not measured"


def significant(value: float, digits: int = 3) -> str:
    """Formats a number with this many significant digits."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"


def seconds(value: float | None) -> str:
    if value is None:
        return NOT_MEASURED
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if abs(value) * scale >= 0.9995 or value == 0:
            return f"{significant(value * scale)} {unit}"
    return f"{significant(value * 1e9)} ns"


def rough_seconds(value: float) -> str:
    """Formats an estimated duration in whole seconds or minutes."""
    return f"{math.ceil(value)} s" if value < 90 else f"{value / 60:,.0f} min"


def microseconds(value: float | None) -> str:
    return seconds(None if value is None else value / 1e6)


def size(count: int | None) -> str:
    """Formats a number of bytes."""
    if count is None:
        return "unknown"
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{significant(count / scale)} {unit}"
    return f"{count} B"


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction * 100:.{0 if abs(fraction) >= 0.9995 else 1}f}%"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Returns a count with its noun, in the singular or the plural."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], most: int, separator: str = ", ", before_rest: str = " ") -> str:
    """Lists the first `most` names, and counts the others, as in "a, b and 3 more"."""
    rest = f"{before_rest}and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def count(value: float) -> str:
    """Formats a number of things that need not be exact."""
    return significant(value) if value >= 100 else str(math.ceil(value))


def rate(value: float, unit: str) -> str:
    """Formats an amount of `unit` per second, with a decimal prefix."""
    prefix, scale = next(pair for pair in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("", 0)) if value >= pair[1])
    return f"{significant(value / (scale or 1))} {prefix}{unit}/s"
