"""The kinds of chart, as plain data. A mark's `key` is what a click on it selects, and its `tip` is its tooltip."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from passlens.profile.text import units
from passlens_app.presentation import colours

_WIDE = 5  # an axis is logarithmic if its largest value is this many times its smallest


class SwatchShape(Enum):
    BOX = auto()
    DOT = auto()
    LINE = auto()
    DASHES = auto()
    CROSS = auto()
    STRIPES = auto()  # shows all the colours that tuning problems cycle through


class Swatch(NamedTuple):
    """A colour and what it means. Marks take their colour from one, so that every colour reaches the legend."""

    meaning: str  # empty if the marks' names make a legend entry needless
    colour: str
    shape: SwatchShape = SwatchShape.BOX


def latency_limit(limit_s: float) -> Swatch:
    """Returns the swatch of the line that marks the user's limit on latency."""
    return Swatch(f"latency limit, {units.seconds(limit_s)}", colours.RED, SwatchShape.DASHES)


@dataclass
class Figure:
    """A titled panel. If it has a `notice`, that text is shown instead of the chart."""

    HEIGHT: ClassVar[int | None] = None  # in pixels, for a kind of chart that does not stretch

    title: str
    notice: str = field(default="", kw_only=True)
    caption: str = field(default="", kw_only=True)  # explains the chart; a report prints it below

    @property
    def strip_height(self) -> int | None:
        """The height in pixels of a figure that spans a report's whole width, or None for any other."""
        return self.HEIGHT

    def swatches(self) -> Iterable[Swatch]:
        return ()

    def legend(self) -> list[Swatch]:
        return [swatch for swatch in dict.fromkeys(self.swatches()) if swatch.meaning]


@dataclass(frozen=True)
class Bar:
    key: Hashable
    name: str
    value: float
    swatch: Swatch
    caption: str
    error: float = 0.0
    tip: str = ""
    pinned: bool = False  # stays visible as the last row when it is scrolled out of view below
    stack: Sequence[tuple[Swatch, float]] = ()  # the parts of a bar that has several colours

    @property
    def parts(self) -> Sequence[tuple[Swatch, float]]:
        """The bar's parts from its base on, whose values add up to its own."""
        return self.stack or [(self.swatch, self.value)]


@dataclass
class Bars(Figure):
    """A chart of ranked horizontal bars."""

    axis: str = ""
    bars: Sequence[Bar] = ()
    are_parts: bool = True  # the bars add up to a whole, unlike alternatives or changes

    def left_out(self, shown: Sequence[Bar]) -> str:
        """Says how many bars are out of view, and their share of the whole. It is empty if all are shown."""
        if not (count := len(self.bars) - len(shown)):
            return ""
        total = sum(bar.value for bar in self.bars) if self.are_parts else 0
        share = f" · {units.percent(1 - sum(bar.value for bar in shown) / total)}" if total else ""
        return f"{count:,} more{share}"

    def swatches(self) -> Iterable[Swatch]:
        return (swatch for bar in self.bars for swatch, _ in bar.parts)


@dataclass
class Shares(Figure):
    """One stacked bar that shows the parts of a whole. The legend gives each part's caption."""

    HEIGHT = 86

    parts: Sequence[Bar] = ()

    def swatches(self) -> Iterable[Swatch]:
        return (Swatch(f"{part.swatch.meaning} {part.caption}", part.swatch.colour) for part in self.parts)


@dataclass(frozen=True)
class PlotDot:
    key: Hashable
    x: float
    y: float
    swatch: Swatch
    label: str
    tip: str
    radius: float = 4.5
    x_range: tuple[float, float] | None = None
    y_error: float = 0.0


@dataclass(frozen=True)
class Line:
    swatch: Swatch
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class HorizontalLine:
    """A line across the whole plot."""

    swatch: Swatch
    y: float


@dataclass(frozen=True)
class Axis:
    title: str = ""
    log: bool = False
    from_zero: bool = True


@dataclass
class ScatterPlot(Figure):
    x: Axis = Axis()
    y: Axis = Axis()
    dots: Sequence[PlotDot] = ()
    lines: Sequence[Line] = ()
    horizontal_lines: Sequence[HorizontalLine] = ()
    # How many of the first dots show their labels until some are selected. With None, all always do.
    labelled: int | None = None

    def swatches(self) -> Iterable[Swatch]:
        marks: list[PlotDot | Line | HorizontalLine] = [*self.dots, *self.lines, *self.horizontal_lines]
        return (mark.swatch for mark in marks)


class Block(NamedTuple):
    """An interval on a timeline, in seconds."""

    key: Hashable
    name: str
    start: float
    end: float
    swatch: Swatch
    details: str = ""  # for the tooltip, below its name and length
    whole: Hashable = None  # the key of the item that it belongs to; selecting that item fades the other blocks
    failed: bool = False


@dataclass(frozen=True)
class Track:
    """One row of a timeline."""

    name: str
    blocks: Sequence[Block]  # in order of time
    # Such as "wall time". Tracks with the same clock may be summed. Empty if another track counts this time.
    clock: str
    thin: bool = False  # shrinks first when the tracks are short of room


@dataclass
class Timeline(Figure):
    axis: str = ""  # without its unit, which follows the zoom
    tracks: Sequence[Track] = ()
    total: float = 1.0
    meanings: Sequence[Swatch] = ()  # the legend

    @property
    def strip_height(self) -> int:
        return min(88 + sum(10 if track.thin else 20 for track in self.tracks), 420)

    def swatches(self) -> Iterable[Swatch]:
        return self.meanings


class Rect(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def joined(self, other: Rect) -> Rect:
        left, top = min(self.left, other.left), min(self.top, other.top)
        return Rect(left, top, max(self.right, other.right) - left, max(self.bottom, other.bottom) - top)

    def grown(self, margin: float) -> Rect:
        return Rect(self.left - margin, self.top - margin, self.width + 2 * margin, self.height + 2 * margin)


class Card(NamedTuple):
    """A box of a diagram."""

    key: Hashable
    rect: Rect
    title: str
    swatch: Swatch
    opens: bool = False
    remark: Swatch | None = None  # the style of a badge on its corner
    edge_label: str = ""  # written beside the edges that leave it


@dataclass
class Diagram(Figure):
    """A graph of boxes and edges that is already laid out. It may have thousands, so texts are made on demand."""

    cards: Sequence[Card] = ()
    frames: Sequence[Card] = ()  # open boxes, outer ones first
    ports: Sequence[tuple[Rect, str]] = ()
    strokes: Sequence[tuple[float, float, float, float]] = ()  # from x, y to x, y
    arrows: Sequence[tuple[float, float]] = ()
    outlines: Sequence[Rect] = ()
    outline_colour: str = ""
    meanings: Sequence[Swatch] = ()  # the legend
    note: Callable[[Any], str] = str  # a box's second line, by its key
    tip: Callable[[Any], str] = str
    found: Callable[[Any], bool] | None = None  # under a filter, the other boxes fade
    start: Hashable = None  # the box that must be visible at first
    pivot: Hashable = None  # the box that was just opened or closed, which the view holds still

    def swatches(self) -> Iterable[Swatch]:
        return self.meanings


@dataclass(frozen=True)
class Tile:
    name: str
    value: str
    note: str = ""
    colour: str = ""
    view: str | None = None  # the view that a click opens


@dataclass
class Tiles(Figure):
    """A row of headline figures."""

    HEIGHT = 78

    tiles: Sequence[Tile] = ()


def time_unit(seconds: float) -> tuple[str, float]:
    """Returns the unit for an axis that reaches `seconds`, and the number of such units in a second."""
    for unit, factor in (("s", 1.0), ("ms", 1e3), ("µs", 1e6)):
        if seconds * factor >= 1 or not seconds:
            return unit, factor
    return "ns", 1e9


def fitting_axis(name: str, unit: str, values: Sequence[float], from_zero: bool = True) -> Axis:
    """Returns a logarithmic axis for values that lie far apart, unless one is zero and would have no place on it."""
    if 0 < _WIDE * min(values) < max(values):
        return Axis(f"{name} ({unit}, log scale)", log=True)
    return Axis(f"{name} ({unit})", from_zero=from_zero)


def time_bars(
    title: str, axis: str, bars: Sequence[Bar], why_empty: str, caption: str = "", are_parts: bool = True
) -> Bars:
    """Builds a bar chart from values in seconds, scaled to a suitable unit."""
    unit, factor = time_unit(max((abs(bar.value) for bar in bars), default=1))
    scaled = [replace(bar, value=bar.value * factor, error=bar.error * factor) for bar in bars]
    return Bars(title, f"{axis} ({unit})", scaled, are_parts, notice="" if bars else why_empty, caption=caption)


def lines_of(*lines: str | None) -> str:
    """Joins the non-empty lines, as for a tooltip."""
    return "\n".join(filter(None, lines))
