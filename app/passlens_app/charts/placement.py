"""Finds places for labels beside their dots, where they cover nothing. Neither Qt nor pyqtgraph does that.

All coordinates are in pixels.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from PySide6.QtCore import QLineF, QPointF, QRectF
from PySide6.QtGui import QPainterPath

from passlens_app.charts.fonts import LINE

_MOST_ROWS = 8  # how far above or below its dot a label may stand, in lines of text


def place_labels(
    wanted: Sequence[tuple[QRectF, float]], dots: Sequence[QRectF], lines: Sequence[QLineF], plot: QRectF
) -> list[QRectF | None]:
    """Returns a label box for each dot and label width, or None if every place would cover a dot or a label.

    No leader line runs through a label, and a label crosses any other line only if it must.
    """
    boxes = list(_placed(wanted, dots, lines, plot))
    if None not in boxes:
        return boxes
    # In a small plot, the room that labels give up to avoid lines may be what another label needs.
    return min(boxes, list(_placed(wanted, dots, [], plot)), key=lambda placed: placed.count(None))


def _placed(
    wanted: Sequence[tuple[QRectF, float]], dots: Sequence[QRectF], lines: Sequence[QLineF], plot: QRectF
) -> Iterator[QRectF | None]:
    labels: list[QRectF] = []
    leaders: list[QPainterPath] = []
    paths = [_path_of(line) for line in lines]

    def is_free(dot: QRectF, box: QRectF) -> bool:
        if not plot.contains(box) or any(map(box.intersects, (*labels, *dots))) or _crossed(box, leaders):
            return False
        if any(_distance(other, box) < min(_distance(dot, box), LINE / 2) for other in dots):
            return False  # it would seem to name that dot
        line = leader(dot, box)
        return line is None or not any(_crossed(other, [_path_of(line)]) for other in labels)

    for dot, width in wanted:
        best = None
        places = _places(dot, _crowd(dot, dots), min(width, plot.width()), plot)
        for box in filter(functools.partial(is_free, dot), places):
            if not _crossed(box, paths):
                best = box
                break
            best = box if best is None else best
        if best is not None:
            labels.append(best)
            if (line := leader(dot, best)) is not None:
                leaders.append(_path_of(line))
        yield best


def leader(dot: QRectF, label: QRectF) -> QLineF | None:
    """Returns the leader line from a dot to a distant label, or None if the label is next to it."""
    centre = dot.center()
    across = max(label.left() - dot.right(), dot.left() - label.right())
    if across <= LINE / 2 and abs(label.center().y() - centre.y()) <= LINE + dot.height() / 2:
        return None
    end = _nearest(label, centre)
    return QLineF(QPointF(centre.x(), min(max(end.y(), dot.top()), dot.bottom())), end)


def _nearest(box: QRectF, point: QPointF) -> QPointF:
    return QPointF(min(max(point.x(), box.left()), box.right()), min(max(point.y(), box.top()), box.bottom()))


def _distance(dot: QRectF, box: QRectF) -> float:
    return QLineF(dot.center(), _nearest(box, dot.center())).length() - dot.width() / 2


def _places(dot: QRectF, crowd: QRectF, width: float, plot: QRectF) -> Iterator[QRectF]:
    """Yields possible label boxes around a dot, the best first.

    Labels that line up beside a `crowd` of dots leave a way for each other's leaders. A centred one would bar it.
    """
    for left in (dot.right() + 2, dot.left() - width - 1):
        yield QRectF(left, dot.center().y() - LINE / 2, width, LINE)
    centred = min(max(dot.center().x() - width / 2, plot.left()), plot.right() - width)
    for lefts in ((crowd.right() + 2, crowd.left() - width - 1), (centred,)):
        for gap, left in itertools.product((row * LINE for row in range(_MOST_ROWS)), lefts):
            yield QRectF(left, dot.top() - LINE - gap, width, LINE)
            yield QRectF(left, dot.bottom() + gap, width, LINE)


def _crowd(dot: QRectF, dots: Sequence[QRectF]) -> QRectF:
    """Returns the box around a dot and its close neighbours."""
    around = dot.adjusted(-2 * LINE, -LINE, 2 * LINE, LINE)
    return functools.reduce(QRectF.united, filter(around.intersects, dots), dot)


def _crossed(box: QRectF, paths: Sequence[QPainterPath]) -> bool:
    inside = box.adjusted(1, 1, -1, -1)  # a leader may end at the corner that two labels share
    return any(path.intersects(inside) for path in paths)


def _path_of(line: QLineF) -> QPainterPath:
    path = QPainterPath(line.p1())
    path.lineTo(line.p2())
    return path
