"""The kinds of figure, as data. A mark's key is what a click on it selects."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from passlens.profile.record import (
    Span,
)


@dataclass
class Figure:
    """A titled panel. With a notice, that stands in place of the chart."""

    title: str
    notice: str = field(default="", kw_only=True)
    caption: str = field(default="", kw_only=True)  # how to read it; under it in a report


@dataclass(frozen=True)
class Bar:
    key: Hashable
    name: str
    value: float
    colour: str
    caption: str
    error: float = 0.0
    tip: str = ""
    pinned: bool = False  # shown last, where it would be out of sight below


@dataclass
class Bars(Figure):
    axis: str = ""
    bars: Sequence[Bar] = ()


@dataclass(frozen=True)
class Dot:
    key: Hashable
    x: float
    y: float
    colour: str
    tip: str
    label: str = ""
    radius: float = 4.5
    x_range: tuple[float, float] | None = None
    y_error: float = 0.0


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[tuple[float, float]]
    colour: str
    dashed: bool = False


@dataclass(frozen=True)
class Axis:
    title: str = ""
    log: bool = False
    from_zero: bool = True


@dataclass
class Scatter(Figure):
    x: Axis = Axis()
    y: Axis = Axis()
    dots: Sequence[Dot] = ()
    lines: Sequence[Line] = ()


@dataclass
class Timeline(Figure):
    lanes: dict[str, list[Span]] = field(default_factory=dict)  # each in order of time
    total: float = 1.0


@dataclass(frozen=True)
class Tile:
    name: str
    value: str
    note: str = ""
    colour: str = ""
    view: str | None = None  # where its evidence is


@dataclass
class Tiles(Figure):
    tiles: Sequence[Tile] = ()


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit for an axis that reaches this far, and how many of it make a second."""
    return ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)


def time_bars(title: str, axis: str, bars: Sequence[Bar], empty: str, caption: str = "") -> Bars:
    """The bars' values are seconds."""
    unit, factor = time_unit(max((bar.value for bar in bars), default=1))
    scaled = [replace(bar, value=bar.value * factor, error=bar.error * factor) for bar in bars]
    return Bars(title, f"{axis} ({unit})", scaled, notice="" if bars else empty, caption=caption)
