"""Points and lines on two axes, with labels placed where they cover nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from PySide6.QtCore import QPointF, QRectF

from passlens_app.charts.canvas import CENTRE, LINE, RIGHT, Canvas, Figure, Scale, Spot
from passlens_app.presentation.figures import Axis, Dot, Line


def _scale(axis: Axis, values: Sequence[float], start: float, end: float) -> Scale:
    if axis.log:
        positive = [value for value in values if value > 0] or [1.0]
        margin = max((max(positive) / min(positive)) ** 0.1, 1.15)
        return Scale(min(positive) / margin, max(positive) * margin, start, end, log=True)
    low, high = min(values), max(values)
    margin = max((high - low) * 0.18, abs(high) * 0.05) or 1
    bottom = 0 if axis.from_zero else max(low - margin, 0)
    return Scale(min(bottom, low - margin / 4), high + margin, start, end)


@dataclass
class Scatter(Figure):
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    dots: Sequence[Dot] = ()
    lines: Sequence[Line] = ()

    def draw(self, canvas: Canvas, area: QRectF) -> None:
        area = area.adjusted(0, self._legend(canvas, area) + 6, 0, -2 * LINE)
        places = [point for line in self.lines for point in line.points]
        for dot in self.dots:
            places += zip(dot.x_range or (dot.x, dot.x), (dot.y - dot.y_error, dot.y + dot.y_error), strict=True)
        if not places or area.height() < LINE:
            return
        y = _scale(self.y, [place[1] for place in places], area.bottom(), area.top())
        plot = area.adjusted(self._y_axis(canvas, area, y), 0, -4, 0)
        x = _scale(self.x, [place[0] for place in places], plot.left(), plot.right())
        canvas.x_axis(plot, x, self.x.title)
        taken = []
        for line in self.lines:
            points = [(x(across), y(up)) for across, up in line.points]
            canvas.line(points, line.colour, 1.5, line.dashed)
            taken += _trail(points)
        areas = {}
        for dot in sorted(self.dots, key=lambda dot: (dot.key == canvas.selected, -dot.radius)):
            across, up, reach = x(dot.x), y(dot.y), dot.radius + 2
            left, right = map(x, dot.x_range or (dot.x, dot.x))
            upright = [(across, y(dot.y - dot.y_error)), (across, y(dot.y + dot.y_error))]
            for ends in (upright, [(left, up), (right, up)]):
                canvas.whisker(*ends)
                taken += _trail(ends)
            outline = canvas.colours.text * (dot.key == canvas.selected)
            canvas.dot(QPointF(across, up), dot.radius, dot.colour, outline)
            areas[dot] = QRectF(across - reach, up - reach, 2 * reach, 2 * reach)
            canvas.spots.append(Spot(areas[dot], dot.key, dot.tip))
        _label(canvas, plot, {dot: areas[dot] for dot in self.dots}, taken)

    def _legend(self, canvas: Canvas, area: QRectF) -> float:
        """Returns its height."""
        left, top = area.left(), area.top()
        for line in self.lines:
            width = min(canvas.width(line.name) + 26, area.width())
            if left + width > area.right() + 1:
                left, top = area.left(), top + LINE
            canvas.line([(left, top + 7), (left + 20, top + 7)], line.colour, 1.5, line.dashed)
            canvas.text(QRectF(left + 25, top - 1, width - 25, LINE), line.name, canvas.colours.faint)
            left += width + 14
        return top - area.top() + LINE * bool(self.lines)

    def _y_axis(self, canvas: Canvas, area: QRectF, scale: Scale) -> float:
        """Returns its width."""
        ticks = scale.ticks(28)
        width = max((canvas.width(text) for _, text in ticks), default=0) + LINE + 10
        for value, text in ticks:
            y = scale(value)
            canvas.line([(area.left() + width, y), (area.right() - 4, y)], canvas.colours.grid)
            canvas.text(QRectF(area.left(), y - LINE / 2, width - 5, LINE), text, canvas.colours.faint, RIGHT)
        canvas.painter.save()
        canvas.painter.translate(area.left() - 2, area.bottom() + LINE)
        canvas.painter.rotate(-90)
        canvas.text(QRectF(0, 0, area.height() + LINE, LINE), self.y.title, canvas.colours.faint, CENTRE)
        canvas.painter.restore()
        return width


def _trail(points: Sequence[tuple[float, float]]) -> list[QRectF]:
    """Small boxes along a line."""
    boxes = {}
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        steps = int(math.hypot(x1 - x0, y1 - y0) // 8) + 1
        for x, y in ((x0 + (x1 - x0) * at / steps, y0 + (y1 - y0) * at / steps) for at in range(steps)):
            boxes[x // 4, y // 4] = QRectF(x - 1, y - 1, 2, 2)
    return list(boxes.values())


def _label(canvas: Canvas, plot: QRectF, areas: dict[Dot, QRectF], lines: list[QRectF]) -> None:
    """A label that would cover a dot or another label is left to the tooltip. One crosses a line only if it must."""
    taken = list(areas.values())
    for dot, area in areas.items():
        if not dot.label:
            continue
        width, centre = min(canvas.width(dot.label) + 2, plot.width()), area.center()
        lefts = area.right() + 1, area.left() - width - 1
        corners = [(left, centre.y() - LINE / 2) for left in lefts]
        centred = min(max(centre.x() - width / 2, plot.left()), plot.right() - width)
        for gap in (0, LINE, 2 * LINE):
            corners += itertools.product((lefts[0], centred, lefts[1]), (area.top() - LINE - gap, area.bottom() + gap))
        boxes = (QRectF(left, top, width, LINE) for left, top in corners)
        free = [box for box in boxes if plot.contains(box) and not any(map(box.intersects, taken))]
        # Nor may the way from the dot to its label lead through another label.
        labels = taken[len(areas) :]
        free = [box for box in free if not any(map(_way(area, box).intersects, labels))] or free
        if free:
            box = next((box for box in free if not any(map(box.intersects, lines))), free[0])
            if abs(box.center().y() - centre.y()) > LINE + area.height() / 2:
                end = min(max(centre.x(), box.left()), box.right()), min(max(centre.y(), box.top()), box.bottom())
                start = centre.x(), min(max(end[1], area.top()), area.bottom())
                canvas.line([start, end], canvas.colours.faint, 0.7)
            canvas.text(box, dot.label)
            taken.append(box)


def _way(dot: QRectF, box: QRectF) -> QRectF:
    top, bottom = sorted((dot.center().y(), box.center().y()))
    return QRectF(dot.center().x() - 1, top, 2, bottom - top)
