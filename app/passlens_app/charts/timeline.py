"""A run's spans on one clock, in a lane for each worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor

from passlens.profile import units
from passlens.profile.record import Span
from passlens_app.charts.canvas import LINE, RIGHT, Canvas, Figure, Scale, Spot
from passlens_app.presentation import colours as theme
from passlens_app.presentation.figures import time_unit
from passlens_app.presentation.selection import Selection

_NARROWEST = 4  # pixels; shorter spans merge with their neighbours


@dataclass
class Timeline(Figure):
    """The wheel zooms, and dragging pans."""

    lanes: dict[str, list[Span]] = field(default_factory=dict)  # each in order of time
    total: float = 1.0
    window: tuple[float, float] | None = None
    _plot: QRectF = field(default_factory=lambda: QRectF(0, 0, 1, 1))

    def aside(self) -> str:
        return f"{units.seconds(self.window[1] - self.window[0])} of {units.seconds(self.total)}" if self.window else ""

    def wheel(self, steps: float, x: float) -> None:
        start, end = self.window or (0, self.total)
        at, length = (x - self._plot.left()) / self._plot.width(), max((end - start) * 0.75**steps, 1e-5)
        self._show(start + at * (end - start - length), length)

    def drag(self, pixels: float) -> None:
        start, end = self.window or (0, self.total)
        self._show(start - pixels * (end - start) / self._plot.width(), end - start)

    def reset(self) -> None:
        self.window = None

    def follow(self, earlier: Figure) -> None:
        if isinstance(earlier, Timeline) and earlier.title == self.title and earlier.window:
            self._show(earlier.window[0], earlier.window[1] - earlier.window[0])

    def _show(self, start: float, length: float) -> None:
        start = max(min(start, self.total - length), 0)
        self.window = None if length >= self.total else (start, start + length)

    def draw(self, canvas: Canvas, area: QRectF) -> None:
        names = max(map(canvas.width, self.lanes)) + 8
        plot = self._plot = area.adjusted(names, 0, -6, -2 * LINE)
        start, end = self.window or (0, self.total)
        unit, factor = time_unit(end)
        canvas.x_axis(plot, Scale(start * factor, end * factor, plot.left(), plot.right()), f"wall time ({unit})")
        # The builders' lanes give way first, so that the others keep their names.
        thin = sum(lane.startswith("builder") for lane in self.lanes)
        even = plot.height() / len(self.lanes)
        tall = min(max(even, min(LINE, plot.height() * 0.6 / max(len(self.lanes) - thin, 1))), 26)
        short = min((plot.height() - tall * (len(self.lanes) - thin)) / max(thin, 1), tall)
        top, named = plot.top(), plot.top()
        for lane, spans in self.lanes.items():
            row = QRectF(plot.left(), top, plot.width(), short if lane.startswith("builder") else tall)
            if row.center().y() - 6 >= named - 1:
                canvas.text(QRectF(area.left(), top, names - 6, row.height()), lane, canvas.colours.faint, RIGHT)
                named = row.center().y() + 6
            _draw_lane(canvas, row.adjusted(0, 0, 0, -min(row.height() / 5, 2)), spans, start, end)
            top = row.bottom()


def _draw_lane(canvas: Canvas, row: QRectF, spans: Sequence[Span], start: float, end: float) -> None:
    chosen = canvas.selected if isinstance(canvas.selected, Selection) else Selection()
    pixels, top, height, origin = row.width() / (end - start), row.top(), row.height(), row.left()
    blocks: list[tuple[Span, float, float, int]] = []  # with how many spans each stands for
    marks = []
    for span in spans:
        last = end if span.end is None else span.end
        if last < start or span.start > end:
            continue
        left, right = (max(span.start, start) - start) * pixels, (min(last, end) - start) * pixels
        if span.id == chosen.span or (
            span.problem and span.problem == chosen.problem and chosen.config in (None, span.config)
        ):
            marks.append((left, right))
        if blocks and right - left < _NARROWEST:
            first, since, until, count = blocks[-1]
            if first.stage is span.stage and left - until < 1 and (count > 1 or until - since < _NARROWEST):
                blocks[-1] = first, since, right, count + 1
                continue
        blocks.append((span, left, right, 1))
    for span, left, right, count in blocks:
        box = QRectF(origin + left, top, max(right - left - 0.7, 0.7), height)
        colour = theme.STAGES[span.stage]
        canvas.fill(box, colour)
        if right - left > 40 and height >= 12 and count == 1:
            canvas.text(
                box.adjusted(3, 0, -3, 0),
                span.name,
                "#ffffff" if QColor(colour).lightnessF() < 0.43 else theme.LIGHT.text,
            )
        key = Selection(None, span.problem, span.config) if span.problem else Selection(span.id)
        more = f"and {count - 1:,} more: zoom in" if count > 1 else ""
        tip = "\n".join(filter(None, [span.name, span.config, f"{span.stage} · {units.seconds(span.seconds)}", more]))
        canvas.spots.append(Spot(box, key, tip))
    for left, right in marks:
        corners = [(left, 0.0), (right, 0.0), (right, height), (left, height), (left, 0.0)]
        canvas.line([(origin + x, top + y) for x, y in corners], canvas.colours.text, 1.4)
