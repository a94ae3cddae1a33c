"""Finds places for labels beside their dots, where they cover nothing. Neither Qt nor pyqtgraph does that.

All coordinates are in pixels.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

from PySide6.QtCore import QLineF, QPointF, QRectF
from PySide6.QtGui import QPainterPath

from passlens_app.charts.fonts import LINE


def place_labels(
    wanted: Iterable[tuple[QRectF, float]], dots: Sequence[QRectF], lines: Sequence[QLineF], plot: QRectF
) -> Iterator[QRectF | None]:
    """Yields a label box for each dot and label width, or None if every place would cover a dot or a label.

    A label crosses a line only if it must.
    """
    labels: list[QRectF] = []
    paths = [_path_of(line) for line in lines]

    def drawbacks(dot: QRectF, box: QRectF) -> tuple[bool, bool]:
        return _leads_through(dot, box, labels), any(path.intersects(box) for path in paths)

    for dot, width in wanted:
        free = [
            box
            for box in _places(dot, min(width, plot.width()), plot)
            if plot.contains(box) and not any(map(box.intersects, (*labels, *dots)))
        ]
        best = min(free, key=functools.partial(drawbacks, dot), default=None)
        if best is not None:
            labels.append(best)
        yield best


def leader(dot: QRectF, label: QRectF) -> QLineF | None:
    """Returns the leader line from a dot to a distant label, or None if the label is next to it."""
    centre = dot.center()
    if abs(label.center().y() - centre.y()) <= LINE + dot.height() / 2:
        return None
    end = QPointF(min(max(centre.x(), label.left()), label.right()), min(max(centre.y(), label.top()), label.bottom()))
    return QLineF(QPointF(centre.x(), min(max(end.y(), dot.top()), dot.bottom())), end)


def _places(dot: QRectF, width: float, plot: QRectF) -> Iterator[QRectF]:
    """Yields possible label boxes around a dot, nearest first."""
    after, before = dot.right() + 2, dot.left() - width - 1
    centred = min(max(dot.center().x() - width / 2, plot.left()), plot.right() - width)
    for left in (after, before):
        yield QRectF(left, dot.center().y() - LINE / 2, width, LINE)
    for gap in (0, LINE, 2 * LINE):
        for left, top in itertools.product((after, centred, before), (dot.top() - LINE - gap, dot.bottom() + gap)):
            yield QRectF(left, top, width, LINE)


def _leads_through(dot: QRectF, box: QRectF, labels: Sequence[QRectF]) -> bool:
    top, bottom = sorted((dot.center().y(), box.center().y()))
    return any(map(QRectF(dot.center().x() - 1, top, 2, bottom - top).intersects, labels))


def _path_of(line: QLineF) -> QPainterPath:
    path = QPainterPath(line.p1())
    path.lineTo(line.p2())
    return path
