"""What every figure draws with: text, lines, scales, and the spots that can be clicked."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen

from passlens_app.presentation import colours as theme

_ALIGN = Qt.AlignmentFlag
LEFT, CENTRE, RIGHT = (
    side | _ALIGN.AlignVCenter for side in (_ALIGN.AlignLeft, _ALIGN.AlignHCenter, _ALIGN.AlignRight)
)
LINE = 16  # the height of a line of text
_WRAP = Qt.TextFlag.TextWordWrap.value


@dataclass(frozen=True)
class Spot:
    area: QRectF
    key: Hashable
    tip: str


class Canvas:
    """Sizes are in pixels of a 96 dpi screen, whatever the device."""

    def __init__(self, painter: QPainter, colours: theme.Theme, selected: Hashable = None) -> None:
        self.painter, self.colours, self.selected = painter, colours, selected
        self.spots: list[Spot] = []
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        self.use_font()

    def use_font(self, size: int = 11, bold: bool = False) -> None:
        font = QFont("Inter", weight=QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
        font.setPixelSize(size)
        font.setHintingPreference(QFont.HintingPreference.PreferVerticalHinting)  # widths that scale
        self.painter.setFont(font)
        self.metrics = QFontMetricsF(font)

    def width(self, text: str) -> float:
        return self.metrics.horizontalAdvance(text)

    def text(self, area: QRectF, text: str, colour: str = "", align: Qt.AlignmentFlag = LEFT) -> None:
        """One line, shortened to fit."""
        self.painter.setPen(QColor(colour or self.colours.text))
        fitted = self.metrics.elidedText(_printable(text), Qt.TextElideMode.ElideRight, area.width() + 1)
        self.painter.drawText(area, align.value | Qt.TextFlag.TextDontClip.value, fitted)

    def wrap(self, text: str, width: float) -> list[str]:
        """Lines that fit. A word that is too long, such as a hash or a path, is cut."""
        lines = [""]
        for word in _printable(text).split():
            if lines[-1] and self.width(f"{lines[-1]} {word}") > width:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".lstrip()
            while len(line := lines[-1]) > 1 and self.width(line) > width:
                cut = max(int(len(line) * width / self.width(line) * 0.9), 1)
                lines[-1:] = line[:cut], line[cut:]
        return lines

    def notice(self, area: QRectF, text: str) -> None:
        self.use_font(12)
        self.painter.setPen(QColor(self.colours.faint))
        self.painter.drawText(area.adjusted(16, 0, -16, 0), CENTRE.value | _WRAP, text)
        self.use_font()

    def fill(self, area: QRectF, colour: str) -> None:
        self.painter.fillRect(area, QColor(colour))

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: float = 1, dashed: bool = False) -> None:
        self.painter.setPen(QPen(QColor(colour), width, Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine))
        self.painter.setBrush(Qt.BrushStyle.NoBrush)
        self.painter.drawPolyline([QPointF(x, y) for x, y in points])

    def whisker(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        """An error bar, upright or level."""
        if math.dist(start, end) >= 1:
            dx, dy = (3, 0) if start[0] == end[0] else (0, 3)
            for points in ([start, end], *([(x - dx, y - dy), (x + dx, y + dy)] for x, y in (start, end))):
                self.line(points, self.colours.text)

    def dot(self, centre: QPointF, radius: float, colour: str, outline: str = "") -> None:
        self.painter.setPen(QPen(QColor(outline or self.colours.base), 2 if outline else 0.8))
        self.painter.setBrush(QColor(colour))
        self.painter.drawEllipse(centre, radius, radius)

    def panel(self, area: QRectF) -> None:
        self.painter.setPen(QColor(self.colours.line))
        self.painter.setBrush(QColor(self.colours.base))
        self.painter.drawRoundedRect(area.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)

    def x_axis(self, plot: QRectF, scale: Scale, title: str) -> None:
        """Grid lines through the plot, and the figures and the title below it."""
        for value, text in scale.ticks(70):
            x = scale(value)
            self.line([(x, plot.top()), (x, plot.bottom())], self.colours.grid)
            self.text(QRectF(x - 40, plot.bottom() + 1, 80, LINE), text, self.colours.faint, CENTRE)
        self.line([(plot.left(), plot.bottom()), (plot.right(), plot.bottom())], self.colours.line)
        room = max(plot.width(), self.width(title))
        self.text(QRectF(plot.right() - room, plot.bottom() + LINE, room, LINE), title, self.colours.faint, CENTRE)


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


@dataclass(frozen=True)
class Scale:
    """From values to pixels."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False
    whole: bool = False  # of counts, which have no ticks between whole numbers

    def __call__(self, value: float) -> float:
        if self.log:
            fraction = math.log(max(value, 1e-300) / self.low) / math.log(self.high / self.low)
        else:
            fraction = (value - self.low) / (self.high - self.low)
        return self.start + fraction * (self.end - self.start)

    def ticks(self, spacing: float) -> list[tuple[float, str]]:
        """Round values, at least about `spacing` pixels apart."""
        room = max(abs(self.end - self.start) / spacing, 2)
        if self.log and (decades := math.log10(self.high / self.low)) > 0.9:
            factors = (1, 2, 5) if decades * 3 <= room or decades < 1.5 else (1, 3) if decades * 2 <= room else (1,)
            first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
            powers = range(first, last + 1, math.ceil(decades / room))
            values = [factor * 10.0**power for power in powers for factor in factors]
        else:
            least = max((self.high - self.low) / room, self.whole)
            unit = 10.0 ** math.floor(math.log10(least))
            step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least * 0.8)
            values = [step * at for at in range(math.floor(self.low / step), math.floor(self.high / step) + 1)]
        return [(value, f"{value:,.8g}") for value in values if self.low <= value <= self.high]


@dataclass
class Figure:
    """A titled panel. With a notice, that stands in place of the chart."""

    title: str
    notice: str = field(default="", kw_only=True)
    caption: str = field(default="", kw_only=True)  # how to read it; under it in a report

    def paint(self, canvas: Canvas, area: QRectF) -> None:
        canvas.panel(area)
        inner = area.adjusted(10, 30, -12, -5)
        if self.notice:
            canvas.notice(inner, self.notice)
        elif inner.height() > 2 * LINE and inner.width() > 100:
            self.draw(canvas, inner)
        heading = QRectF(inner.left(), area.top() + 6, inner.width(), 20)
        if aside := "" if self.notice else self.aside():
            canvas.text(heading, aside, canvas.colours.faint, RIGHT)
            heading.setWidth(heading.width() - canvas.width(aside) - 8)
        canvas.use_font(12, bold=True)
        canvas.text(heading, self.title)
        canvas.use_font()

    def draw(self, canvas: Canvas, area: QRectF) -> None:
        pass

    def aside(self) -> str:
        """A few words beside the title, on what has just been drawn."""
        return ""

    def wheel(self, steps: float, x: float) -> None:
        pass

    def drag(self, pixels: float) -> None:
        pass

    def reset(self) -> None:
        """Undoes scrolling and zooming."""

    def follow(self, earlier: Figure) -> None:
        """Takes over the scrolling and zooming of the figure that it replaces."""
