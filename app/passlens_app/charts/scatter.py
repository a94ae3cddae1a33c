"""Draws scatter plots with lines and error bars. The wheel zooms, and dragging pans."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QLineF, QPointF, QRectF

from passlens_app.charts.fonts import LINE, font
from passlens_app.charts.marks import PlacedText, Texts, Whisker, Whiskers, line_style
from passlens_app.charts.panel import Mark, PlotPanel
from passlens_app.charts.placement import leader, place_labels
from passlens_app.presentation.figures import Axis, PlotDot, ScatterPlot

_Range = tuple[float, float]
_FARTHEST, _CLOSEST = 2, 1e-4  # the limits of panning and zooming, as multiples of the full range


def _along(axis: Axis, value: float) -> float:
    """Returns a value's position on an axis. On a logarithmic axis, pyqtgraph expects the logarithm."""
    return math.log10(max(value, 1e-12)) if axis.log else value


def _whole_range(axis: Axis, values: Sequence[float]) -> _Range:
    if axis.log:
        places = [math.log10(value) for value in values if value > 0] or [0.0]
        margin = max((max(places) - min(places)) * 0.1, 0.06)
        # A whisker that reaches zero has no end on this axis. It gets room, and runs to the edge.
        return min(places) - margin * (1 if min(values, default=1) > 0 else 2), max(places) + margin
    low, high = min(values, default=0), max(values, default=0)
    margin = max((high - low) * 0.18, abs(high) * 0.05) or 1
    start = 0 if axis.from_zero else max(low - margin, 0)
    return min(start, low - margin / 3), high + margin


def _inside(line: QLineF, view: QRectF) -> QLineF | None:
    """Clips a line to the view. An SVG does not clip, and dashes far out of view are slow to draw."""
    first, last = 0.0, 1.0
    for start, step, low, high in (
        (line.x1(), line.dx(), view.left(), view.right()),
        (line.y1(), line.dy(), view.top(), view.bottom()),
    ):
        if step:
            enters, leaves = sorted(((low - start) / step, (high - start) / step))
            first, last = max(first, enters), min(last, leaves)
        elif not low <= start <= high:
            return None
    return QLineF(line.pointAt(first), line.pointAt(last)) if first <= last else None


class ScatterPanel(PlotPanel):
    figure: ScatterPlot

    def __init__(self) -> None:
        super().__init__()
        self._zoomed = False
        self._area = QRectF()
        self._curves: list[pg.PlotCurveItem] = []
        self._dots = pg.ScatterPlotItem(useCache=False, antialias=True)  # a cache would put pixels into an SVG
        self._dots.setZValue(2)
        self._leaders = pg.PlotCurveItem(connect="pairs", antialias=True)
        self._upright, self._level = Whiskers(self.box, upright=True), Whiskers(self.box, upright=False)
        self._labels = Texts(self.box)
        for item in (self._dots, self._leaders):
            self.box.addItem(item, ignoreBounds=True)
        self.box.sigRangeChangedManually.connect(self._moved)

    def load(self, is_update: bool) -> None:
        self._zoomed = self._zoomed and is_update

    def draw(self, area: QRectF) -> None:
        figure, theme = self.figure, self.theme
        self._area = area.adjusted(0, 4, -4, 0)
        for item, axis in ((self.bottom, figure.x), (self.left, figure.y)):
            item.apply_theme(theme, axis.title)
            item.setLogMode(axis.log)
        self._set_range()
        spots = []
        for dot in sorted(figure.dots, key=lambda dot: (dot.key in self.selected, -dot.radius)):
            pen = self.pen(theme.text, 2) if dot.key in self.selected else self.pen(theme.base, 0.8)
            brush = pg.mkBrush(theme.tone(dot.swatch.colour))
            spots.append(
                {"pos": self._place(dot.x, dot.y), "size": 2 * dot.radius, "pen": pen, "brush": brush, "data": dot}
            )
        self._dots.setData(spots)
        self._follow_view()

    def mark_at(self, place: QPointF) -> Mark | None:
        if (point := self.point_at(place)) is None:
            return None
        return next((Mark(spot.data().key, spot.data().tip) for spot in self._dots.pointsAt(point)), None)

    def reset(self) -> None:
        self._zoomed = False
        self._set_range()
        self._follow_view()

    def _moved(self) -> None:
        self._zoomed = True
        self._follow_view()

    def _place(self, x: float, y: float) -> QPointF:
        return QPointF(_along(self.figure.x, x), _along(self.figure.y, y))

    def _set_range(self) -> None:
        figure = self.figure
        xs = [x for line in figure.lines for x, _ in line.points]
        ys = [y for line in figure.lines for _, y in line.points] + [rule.y for rule in figure.horizontal_lines]
        for dot in figure.dots:
            xs += dot.x, *(dot.x_range or ())
            ys += dot.y, max(dot.y - dot.y_error, min(dot.y, 0)), dot.y + dot.y_error  # noise may exceed a time
        (left, right), (low, high) = _whole_range(figure.x, xs), _whole_range(figure.y, ys)
        width, height = right - left, high - low
        self.box.setLimits(xMin=left - _FARTHEST * width, xMax=right + _FARTHEST * width, minXRange=_CLOSEST * width)
        self.box.setLimits(yMin=low - _FARTHEST * height, yMax=high + _FARTHEST * height, minYRange=_CLOSEST * height)
        if not self._zoomed:
            self.box.setRange(xRange=(left, right), yRange=(low, high), padding=0)

    def _follow_view(self) -> None:
        """Redraws the items whose size or position is in pixels, after the view has changed."""
        self.place_plot(self._area)
        self.left.fit_width()
        self.place_plot(self._area)
        self._draw_labels([*self._draw_lines(), *self._draw_whiskers()])

    def _draw_lines(self) -> list[QLineF]:
        """Draws the lines, and returns their visible segments."""
        view, figure = self.box.viewRect(), self.figure
        lines = [(line.swatch, [self._place(*point) for point in line.points]) for line in figure.lines]
        for rule in figure.horizontal_lines:
            y = _along(figure.y, rule.y)
            lines.append((rule.swatch, [QPointF(view.left(), y), QPointF(view.right(), y)]))
        while len(self._curves) < len(lines):
            self._curves.append(pg.PlotCurveItem(antialias=True))
            self.box.addItem(self._curves[-1], ignoreBounds=True)
        for curve in self._curves[len(lines) :]:
            curve.setData([], [])
        drawn = []
        for curve, (swatch, points) in zip(self._curves, lines, strict=False):
            parts = (_inside(QLineF(*ends), view) for ends in itertools.pairwise(points))
            segments = [part for part in parts if part is not None]
            ends = [end for segment in segments for end in (segment.p1(), segment.p2())]
            pen = self.pen(swatch.colour, 1.5, line_style(swatch))
            curve.setData([end.x() for end in ends], [end.y() for end in ends], pen=pen)
            drawn += segments
        return drawn

    def _draw_whiskers(self) -> list[QLineF]:
        """Draws the error bars, and returns their stems."""
        view, (across, down) = self.box.viewRect(), self.pixel()
        upright, level, stems = [], [], []
        for dot in self.figure.dots:
            at, (least, most) = self._place(dot.x, dot.y), dot.x_range or (dot.x, dot.x)
            noise = QLineF(self._place(dot.x, dot.y - dot.y_error), self._place(dot.x, dot.y + dot.y_error))
            if dot.y_error and (stem := _inside(noise, view)) is not None:
                upright.append(Whisker(at.x(), stem.y1(), stem.dy()))
                stems.append(stem)
            spread = QLineF(self._place(least, dot.y), self._place(most, dot.y))
            if least < most and (stem := _inside(spread, view)) is not None:
                level.append(Whisker(stem.x1(), at.y(), stem.dx()))
                stems.append(stem)
        self._upright.show(upright, 6 * across, self.pen(self.theme.text))
        self._level.show(level, 6 * down, self.pen(self.theme.text))
        return stems

    def _labelled(self) -> Sequence[PlotDot]:
        figure = self.figure
        if figure.labelled is None:
            return figure.dots
        return [dot for dot in figure.dots if dot.key in self.selected] or figure.dots[: figure.labelled]

    def _draw_labels(self, lines: Sequence[QLineF]) -> None:
        self.box.updateMatrix()
        to_pixels, plot = self.box.childGroup.transform(), self.box.rect()
        to_view = to_pixels.inverted()[0]

        def extent(dot: PlotDot) -> QRectF:
            centre, reach = to_pixels.map(self._place(dot.x, dot.y)), dot.radius + 2
            return QRectF(centre.x() - reach, centre.y() - reach, 2 * reach, 2 * reach)

        dots = [dot for dot in self._labelled() if dot.label and plot.contains(extent(dot).center())]
        wanted = [(extent(dot), font().width(dot.label) + 2) for dot in dots]
        obstacles = [extent(dot).adjusted(2, 2, -2, -2) for dot in self.figure.dots]
        boxes = place_labels(wanted, obstacles, list(map(to_pixels.map, lines)), plot)
        texts: list[PlacedText] = []
        ends: list[QPointF] = []
        for dot, box in zip(dots, boxes, strict=True):
            if box is not None:
                start = to_view.map(QPointF(box.left(), box.top() + LINE / 2))
                texts.append(PlacedText(font().fitted(dot.label, box.width()), start.x(), start.y(), self.theme.text))
                if (line := leader(extent(dot), box)) is not None:
                    ends += to_view.map(line.p1()), to_view.map(line.p2())
        self._labels.show(texts)
        self._leaders.setData(
            [end.x() for end in ends], [end.y() for end in ends], pen=self.pen(self.theme.faint, 0.7), connect="pairs"
        )
