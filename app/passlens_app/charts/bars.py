"""Ranked horizontal bars."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from PySide6.QtCore import QRectF

from passlens_app.charts.canvas import LINE, RIGHT, Canvas, Figure, Scale, Spot
from passlens_app.presentation.figures import Bar

_ROW, _TALLEST_ROW = 17, 30


@dataclass
class Bars(Figure):
    """Shows as many bars as have room for their names. The wheel brings up the others."""

    axis: str = ""
    bars: Sequence[Bar] = ()
    _first: int = 0
    _room: int = 0
    _revealed: Hashable = None

    def aside(self) -> str:
        hidden = len(self.bars) > self._room > 0
        return f"{self._first + 1}–{self._first + self._room} of {len(self.bars):,}" if hidden else ""

    def wheel(self, steps: float, x: float) -> None:
        self._first -= round(steps * 3)

    def reset(self) -> None:
        self._first = 0

    def follow(self, earlier: Figure) -> None:
        if isinstance(earlier, Bars) and earlier.title == self.title:
            self._first, self._revealed = earlier._first, earlier._revealed

    def draw(self, canvas: Canvas, area: QRectF) -> None:
        height = area.height() - 2 * LINE
        if not (shown := self._shown(canvas.selected, max(int(height // _ROW), 1))):
            return
        pitch = min(height / len(shown), _TALLEST_ROW)
        spare = area.width() * 0.84 - max(canvas.width(bar.caption) for bar in shown)
        names = min(max(canvas.width(bar.name) for bar in shown), max(spare, area.width() * 0.4))
        plot = QRectF(area.left() + names + 8, area.top(), area.width() - names - 8, height)
        counts = all(isinstance(bar.value, int) for bar in shown)
        # Each caption needs room between its bar's end and the chart's.
        low = min(0, *(bar.value for bar in shown))
        spans = (
            (max(bar.value, 0) + bar.error - low) / max(1 - (canvas.width(bar.caption) + 6) / plot.width(), 0.2)
            for bar in shown
        )
        scale = Scale(low, low + (max(spans) or 1), plot.left(), plot.right(), whole=counts)
        canvas.x_axis(plot, scale, self.axis)
        for number, bar in enumerate(shown):
            row = QRectF(area.left() - 4, plot.top() + number * pitch, area.width() + 8, pitch)
            if bar.key is not None and bar.key == canvas.selected:
                canvas.fill(row, canvas.colours.selection)
            middle, (left, right) = row.center().y(), sorted((scale(0), scale(bar.value)))
            canvas.text(QRectF(area.left(), row.top(), names, pitch), bar.name, align=RIGHT)
            canvas.fill(
                QRectF(left, middle - pitch * 0.33, max(right - left, bool(bar.value)), pitch * 0.66), bar.colour
            )
            canvas.whisker((scale(max(bar.value - bar.error, low)), middle), (scale(bar.value + bar.error), middle))
            after = scale(max(bar.value, 0) + bar.error) + 5
            canvas.text(QRectF(after, row.top(), plot.right() - after, pitch), bar.caption)
            canvas.spots.append(Spot(row, bar.key, bar.tip or f"{bar.name}\n{bar.caption}"))

    def _shown(self, selected: Hashable, room: int) -> Sequence[Bar]:
        if selected != self._revealed:
            self._revealed = selected
            at = next((at for at, bar in enumerate(self.bars) if bar.key == selected), self._first)
            self._first = min(max(self._first, at - room + 1), at)
        self._room, self._first = room, max(min(self._first, len(self.bars) - room), 0)
        end = self._first + room
        shown, pinned = list(self.bars[self._first : end]), [bar for bar in self.bars[end:] if bar.pinned][:1]
        if pinned and room > 2:
            del shown[0 if shown[-1].key == selected else -1]
            return shown + pinned
        return shown
