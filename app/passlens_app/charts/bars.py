"""Draws ranked horizontal bars, and a stacked bar of shares."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable

import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QGraphicsRectItem, QGraphicsSceneWheelEvent

from passlens_app.charts.canvas import Canvas
from passlens_app.charts.fonts import LINE, font
from passlens_app.charts.hotspots import Hotspots
from passlens_app.charts.marks import Boxes, PlacedText, Texts, Whisker, Whiskers, text_colour_on
from passlens_app.charts.panel import Mark, PlotPanel
from passlens_app.presentation.figures import Bar, Bars, Shares

_ROW, _TALLEST_ROW = 17, 30  # pixels
_THICKNESS = 0.66  # of a row
_CAPTION_GAP = 5


def _mark(bar: Bar) -> Mark:
    return Mark(bar.key, bar.tip or f"{bar.name}\n{bar.caption}")


class BarsPanel(PlotPanel):
    """Shows as many bars as fit, scaled to the visible ones, and says how many are left out."""

    ASIDE_WIDTH = 84
    figure: Bars
    rows_placed = Signal(QRectF, int, int, int)  # their area, the first in view, and the counts in and out of view

    def __init__(self) -> None:
        super().__init__(pg.ViewBox(enableMenu=False, enableMouse=False, invertY=True))
        self.shown: list[Bar] = []
        self._boxes, self._captions = Boxes(self.box), Texts(self.box)
        self._whiskers = Whiskers(self.box, upright=False)
        self._bands: list[QGraphicsRectItem] = []
        self._area = QRectF()
        self._first = 0.0  # the first visible row; a touchpad can scroll by fractions
        self._revealed: frozenset[Hashable] = frozenset()
        # The first row before the selection was revealed, until the user scrolls.
        self._before_revealing: float | None = None
        self.left.setAcceptedMouseButtons(Qt.MouseButton.NoButton)

    def load(self, is_update: bool) -> None:
        if not is_update:
            self._first, self._revealed, self._before_revealing = 0, frozenset(), None

    def draw(self, area: QRectF) -> None:
        self._area = area
        height = max(area.height() - 2 * LINE, _ROW)
        shown = self.shown = self._choose(int(height // _ROW))
        caption_widths = [font().width(bar.caption) + _CAPTION_GAP + 1 for bar in shown]
        # Names shrink to leave the bars a sixth of the width, but keep at least two fifths of it.
        name_room = max(area.width() * 0.8 - max(caption_widths, default=0), area.width() * 0.4)
        names = [font().fitted(bar.name, name_room, Qt.TextElideMode.ElideMiddle) for bar in shown]
        self.left.apply_theme(self.theme, names=True)
        self.left.setTicks([list(enumerate(names))])
        self.left.fit_width(names)
        self.bottom.apply_theme(self.theme, self.figure.axis)
        self.bottom.counts = all(isinstance(bar.value, int) for bar in shown)
        self.place_plot(area)

        # Each caption needs room between its bar's end and the plot's.
        low = min([0, *(bar.value for bar in shown)])
        lengths = (
            (max(bar.value, 0) + bar.error - low) / max(1 - width / max(self.box.width(), 1), 0.2)
            for bar, width in zip(shown, caption_widths, strict=True)
        )
        rows = max(len(shown), height / _TALLEST_ROW)
        self.box.setRange(xRange=(low, low + (max(lengths, default=0) or 1)), yRange=(-0.5, rows - 0.5), padding=0)
        self._draw_bars(low)
        self._draw_bands()
        self.hotspots = Hotspots([(self._row(row), _mark(bar)) for row, bar in enumerate(shown)])
        self.rows_placed.emit(self.box.geometry(), round(self._first), len(shown), len(self.figure.bars) - len(shown))

    def paint(self, painter: QPainter, *_: object) -> None:
        super().paint(painter)
        below_names = QRectF(self._area.left(), self._area.bottom() - LINE, 0, LINE)
        below_names.setRight(self.box.geometry().center().x() - font().width(self.figure.axis) / 2 - 8)
        Canvas(painter, self.theme).text(below_names, self.figure.left_out(self.shown), face=font(bold=True))

    def reset(self) -> None:
        self.scroll_to(0)

    def wheelEvent(self, event: QGraphicsSceneWheelEvent) -> None:
        self.scroll_to(self._first - event.delta() / 40)

    def scroll_to(self, row: float) -> None:
        self._first, self._before_revealing = row, None
        self.draw(self._area)
        self.update()

    def _choose(self, room: int) -> list[Bar]:
        bars = self.figure.bars
        if self.selected != self._revealed:
            self._revealed, self._before_revealing = self.selected, self._first
        at = next((at for at, bar in enumerate(bars) if bar.key in self.selected), None)
        if at is not None and self._before_revealing is not None:  # recomputed, since the room may have grown
            self._first = min(max(self._before_revealing, at - room + 1), at)
        self._first = max(min(self._first, len(bars) - room), 0)
        first = round(self._first)
        self.aside = f"{first + 1}–{first + room} of {len(bars):,}" if len(bars) > room else ""
        shown = list(bars[first : first + room])
        if room > 2 and (pinned := next((bar for bar in bars[first + room :] if bar.pinned), None)):
            del shown[0 if shown[-1].key in self.selected else -1]
            shown.append(pinned)
        return shown

    def _draw_bars(self, low: float) -> None:
        across, down = self.pixel()
        boxes, captions, whiskers = defaultdict(list), [], []
        for row, bar in enumerate(self.shown):
            base = 0.0
            for swatch, value in bar.parts if bar.value else ():
                end = base + math.copysign(max(abs(value), across), value)
                boxes[self.theme.tone(swatch.colour)].append((base, end, row - _THICKNESS / 2, row + _THICKNESS / 2))
                base = end
            if bar.error >= across / 2:
                least = max(bar.value - bar.error, low)
                whiskers.append(Whisker(least, row, bar.value + bar.error - least))
            start = max(bar.value, 0) + bar.error + _CAPTION_GAP * across
            caption = font().fitted(bar.caption, (self.box.viewRect().right() - start) / across)
            captions.append(PlacedText(caption, start, row, self.theme.text))
        self._boxes.show(boxes)
        self._captions.show(captions)
        self._whiskers.show(whiskers, 6 * down, self.pen(self.theme.text))

    def _row(self, row: int) -> QRectF:
        """Returns a row's rectangle in pixels, including its name."""
        pitch = 1 / self.pixel()[1]
        return QRectF(self._area.left() - 4, self._area.top() + row * pitch, self._area.width() + 8, pitch)

    def _draw_bands(self) -> None:
        """Draws a highlight behind each selected row."""
        rows = [row for row, bar in enumerate(self.shown) if bar.key in self.selected]
        while len(self._bands) < len(rows):
            self._bands.append(band := QGraphicsRectItem(self))
            band.setPen(Qt.PenStyle.NoPen)
            band.setZValue(self.left.zValue() - 1)
        for band, row in zip(self._bands, rows, strict=False):
            band.setRect(self._row(row))
            band.setBrush(pg.mkBrush(self.theme.selection))
        for number, band in enumerate(self._bands):
            band.setVisible(number < len(rows))


class SharesPanel(PlotPanel):
    figure: Shares

    def __init__(self) -> None:
        super().__init__(pg.ViewBox(enableMenu=False, enableMouse=False))
        self.left.hide()
        self.bottom.hide()
        self._boxes, self._names = Boxes(self.box), Texts(self.box)

    def draw(self, area: QRectF) -> None:
        margin = max(area.height() - 4 - _TALLEST_ROW, 0) / 2
        self.place_plot(area.adjusted(0, margin, 0, -4 - margin))
        self.box.setRange(xRange=(0, sum(part.value for part in self.figure.parts) or 1), yRange=(0, 1), padding=0)
        across, _ = self.pixel()
        boxes, names, spots = defaultdict(list), [], []
        ends = itertools.accumulate(part.value for part in self.figure.parts)
        for part, end in zip(self.figure.parts, ends, strict=True):
            start = end - part.value
            spots.append((self.box.mapViewToScene(QRectF(start, 0, part.value, 1)).boundingRect(), _mark(part)))
            colour, name = self.theme.tone(part.swatch.colour), f"{part.name} · {part.caption}"
            boxes[colour].append((start, max(end - across, start + across), 0, 1))
            if font().width(name) + 10 < part.value / across and self.box.height() >= LINE - 3:
                names.append(PlacedText(name, start + 5 * across, 0.5, text_colour_on(colour)))
        self._boxes.show(boxes)
        self._names.show(names)
        self.hotspots = Hotspots(spots)
