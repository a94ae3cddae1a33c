"""Draws a timeline of blocks on tracks. The wheel, W and S zoom; dragging, A and D pan; Shift+drag sums a range."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt, Signal

from passlens.profile.text import units
from passlens_app.charts.fonts import LINE, font
from passlens_app.charts.hotspots import Hotspots
from passlens_app.charts.marks import Boxes, PlacedText, Texts, text_colour_on
from passlens_app.charts.panel import Mark, PlotPanel
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Block, Timeline, Track, time_unit
from passlens_app.presentation.timeline import block_tip, range_summary

_Mask = NDArray[np.bool_]
_TALLEST_TRACK, _LOWEST_NAMED = 26, 12  # pixels
_NARROWEST_NAMED, _NARROWEST_CUT, _MOST_NAMED = 22, 44, 120
_SHORTEST_VIEW = 1e-6  # as a fraction of the timeline
_STEPS = 1e6  # the timeline's length in hit-test units
_REACH = 2  # pixels, within which the pointer finds a block that it is not on
_ZOOM_KEYS, _PAN_KEYS = {"w": 0.75, "s": 1 / 0.75}, {"a": -0.15, "d": 0.15}


class _TimeBox(pg.ViewBox):
    range_dragged = Signal(float, float)

    def __init__(self) -> None:
        super().__init__(enableMenu=False, invertY=True)
        self.setMouseEnabled(x=True, y=False)

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        """Marks a range when the user drags with Shift or along the axis, and pans otherwise."""
        if axis == self.XAxis or event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            event.accept()
            ends = (self.mapSceneToView(place).x() for place in (event.buttonDownScenePos(), event.scenePos()))
            self.range_dragged.emit(*sorted(ends))
        else:
            super().mouseDragEvent(event, axis)


class TimelinePanel(PlotPanel):
    ASIDE_WIDTH, HINT = 124, "W A S D · Shift+drag"
    figure: Timeline

    def __init__(self) -> None:
        super().__init__(_TimeBox())
        self._zoomed = False
        self._blocks: list[Block] = []
        self.edges = [0.0]  # the tracks' boundaries, in pixels from the top
        self._faded, self._strong = Boxes(self.box, opacity=0.22), Boxes(self.box, depth=1)
        self._names = Texts(self.box)
        self._outlines = pg.BarGraphItem(x0=[], x1=[], y0=[], y1=[], brush=pg.mkBrush(None))
        self._failures = pg.ScatterPlotItem(symbol="x", size=10, useCache=False, antialias=True)
        self.range = pg.LinearRegionItem(movable=False)
        self.sums = pg.TextItem()
        self.sums.setFont(font().qt)
        self.sums.setParentItem(self.box)  # the same parent as the names, so that it covers them
        self.sums.setZValue(21)
        for depth, item in ((2, self._outlines), (3, self._failures), (20, self.range)):
            item.setZValue(depth)
            self.box.addItem(item, ignoreBounds=True)
        self.range.hide()
        self.box.sigRangeChangedManually.connect(self._moved)
        self.box.range_dragged.connect(self._mark_range)

    def load(self, is_update: bool) -> None:
        tracks = self.figure.tracks
        blocks = self._blocks = [block for track in tracks for block in track.blocks]
        self._starts, self._ends = np.array([b.start for b in blocks]), np.array([b.end for b in blocks])
        self._tracks = np.repeat(np.arange(len(tracks)), [len(track.blocks) for track in tracks])
        self._failed = np.array([block.failed for block in blocks], bool)
        self._palette: dict[str, int] = {}
        self._colours = np.array([self._palette.setdefault(b.swatch.colour, len(self._palette)) for b in blocks])
        self._block_spots = [Hotspots(self._extents(track)) for track in tracks]
        if not is_update:
            self._zoomed = False
            self.range.hide()

    def draw(self, area: QRectF) -> None:
        theme, total = self.theme, self.figure.total
        self._chosen = np.array([block.key in self.selected for block in self._blocks], bool)
        self._prominent = np.array([block.whole in self.selected for block in self._blocks], bool)
        if not self._prominent.any():
            self._prominent[:] = True
        height = max(area.height() - 2 * LINE - 1, 1)
        self._lay_out_tracks(height, area.width() / 3)
        self.bottom.apply_theme(theme, self.figure.axis)
        self.place_plot(area.adjusted(0, 0, -6, 0))
        self.box.setLimits(xMin=0, xMax=total, minXRange=total * _SHORTEST_VIEW)
        self.box.setYRange(0, height, padding=0)
        if not self._zoomed:
            self.box.setXRange(0, total, padding=0)
        self._outlines.setOpts(pen=self.pen(theme.text, 1.5))
        self._follow_view()

    def mark_at(self, place: QPointF) -> Mark | None:
        if (point := self.point_at(place)) is None:
            return None
        if (blocks := self._track_spots.at(QPointF(0, point.y()))) is None:
            return None
        x, reach = (self._in_steps(seconds) for seconds in (point.x(), _REACH * self.pixel()[0]))
        block = blocks.at(QPointF(x, 0.5)) or blocks.at(QRectF(x - reach, 0, 2 * reach, 1))
        return Mark(block.key, block_tip(self.figure, block)) if block else None

    def reset(self) -> None:
        self.range.hide()
        self.box.setXRange(0, self.figure.total, padding=0)
        self._moved()

    def press(self, key: str, pointer: QPointF) -> bool:
        if key in _ZOOM_KEYS:
            self.box.scaleBy(x=_ZOOM_KEYS[key], center=self.point_at(pointer))
        elif key in _PAN_KEYS:
            self.box.translateBy(x=_PAN_KEYS[key] * self.box.viewRect().width())
        else:
            return False
        self._moved()
        return True

    def _in_steps(self, seconds: float) -> float:
        """Converts seconds to hit-test units. Qt's geometry treats a launch's length in seconds as zero."""
        return seconds / self.figure.total * _STEPS

    def _extents(self, track: Track) -> Iterator[tuple[QRectF, Block]]:
        for block in track.blocks:
            yield QRectF(self._in_steps(block.start), 0, self._in_steps(block.end - block.start), 1), block

    def _moved(self) -> None:
        self._zoomed = self.box.viewRect().width() < self.figure.total * 0.999
        self._follow_view()

    def _mark_range(self, start: float, end: float) -> None:
        self.range.setRegion((max(start, 0), min(end, self.figure.total)))
        self.range.show()
        self._draw_range()

    def _lay_out_tracks(self, height: float, name_room: float) -> None:
        """Sets the tracks' heights and labels. Thin tracks shrink first, so that the others keep their names."""
        tracks = self.figure.tracks
        thin = sum(track.thin for track in tracks)
        full = len(tracks) - thin
        tall = min(max(height / max(len(tracks), 1), min(LINE, height * 0.6 / max(full, 1))), _TALLEST_TRACK)
        short = min((height - tall * full) / max(thin, 1), tall)
        self.edges = list(itertools.accumulate((short if track.thin else tall for track in tracks), initial=0.0))
        rows = [QRectF(-1, top, 2, bottom - top) for top, bottom in itertools.pairwise(self.edges)]
        self._track_spots = Hotspots(zip(rows, self._block_spots, strict=True))
        ticks: list[tuple[float, str]] = []
        for track, (top, bottom) in zip(tracks, itertools.pairwise(self.edges), strict=True):
            middle = (top + bottom) / 2
            if track.name and (not ticks or middle - ticks[-1][0] >= _LOWEST_NAMED - 1):
                ticks.append((middle, font().fitted(track.name, name_room)))
        self.left.apply_theme(self.theme, names=True)
        self.left.setTicks([ticks])
        self.left.fit_width([name for _, name in ticks])

    def _follow_view(self) -> None:
        """Redraws the visible blocks after the view has changed, since gaps, minimum widths and names are in pixels."""
        view, (across, _) = self.box.viewRect(), self.pixel()
        unit, factor = time_unit(view.right())
        self.bottom.setScale(factor)
        self.bottom.apply_theme(self.theme, f"{self.figure.axis} ({unit})")
        self.aside = f"{units.seconds(view.width())} of {units.seconds(self.figure.total)}" if self._zoomed else ""

        left, right = np.maximum(self._starts, view.left()), np.minimum(self._ends, view.right())
        seen, widths = left <= right, (right - left) / across
        right = np.maximum(np.where(widths > 4, right - across, right), left + across)
        edges = np.array(self.edges)
        top, bottom = edges[self._tracks], edges[self._tracks + 1]
        bottom = bottom - np.minimum((bottom - top) / 5, 2)
        boxes, middle = np.stack([left, right, top, bottom], axis=1), (top + bottom) / 2

        def by_colour(mask: _Mask) -> dict[str, NDArray[np.float64]]:
            return {self.theme.tone(c): boxes[mask & (self._colours == n)] for c, n in self._palette.items()}

        self._strong.show(by_colour(seen & self._prominent))
        self._faded.show(by_colour(seen & ~self._prominent))
        chosen, failed = seen & self._chosen, seen & self._failed
        self._outlines.setOpts(x0=left[chosen], x1=right[chosen], y0=top[chosen], y1=bottom[chosen])
        self._failures.setData(
            (left + right)[failed] / 2, middle[failed], brush=self.theme.tone(colours.RED), pen=self.theme.base
        )
        names = []
        for at in np.flatnonzero((widths > _NARROWEST_NAMED) & (bottom - top >= _LOWEST_NAMED))[:_MOST_NAMED]:
            block = self._blocks[at]
            ink = text_colour_on(self.theme.tone(block.swatch.colour)) if self._prominent[at] else self.theme.faint
            if (name := font().fitted(block.name, widths[at] - 7)) == block.name or widths[at] > _NARROWEST_CUT:
                names.append(PlacedText(name, left[at] + 3 * across, middle[at], ink))
        self._names.show(names)
        self._draw_range()
        self.update()

    def _draw_range(self) -> None:
        """Draws the marked range, with its sums on the side that has more room."""
        self.sums.setVisible(self.range.isVisible())
        if not self.range.isVisible():
            return
        theme, view, (start, end) = self.theme, self.box.viewRect(), self.range.getRegion()
        shade = pg.mkColor(theme.link)
        shade.setAlphaF(0.18)
        self.range.setBrush(shade)
        for edge in self.range.lines:
            edge.setPen(theme.link)
        lines = range_summary(self.figure, start, end, int(self.box.height() // LINE))
        self.sums.setText("\n".join(font().fitted(line, self.box.width() - 16) for line in lines), theme.text)
        self.sums.fill, self.sums.border = pg.mkBrush(theme.base), pg.mkPen(theme.line)
        across, _ = self.pixel()
        width = (self.sums.textItem.boundingRect().width() + 4) * across
        left = end + 4 * across if view.right() - end > start - view.left() else start - width
        self.sums.setPos(self.box.mapFromView(QPointF(max(min(left, view.right() - width), view.left()), 2)))
