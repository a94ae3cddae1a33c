"""Draws a graph of boxes and edges, painting only what is in view. The wheel, W and S zoom; dragging, A and D pan."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF

from passlens_app.charts.diagram_items import CardsItem, DiagramLook, EdgesItem, FramesItem, OutlinesItem
from passlens_app.charts.hotspots import Hotspots
from passlens_app.charts.panel import Mark, Panel
from passlens_app.presentation.figures import Card, Diagram, Rect
from passlens_app.presentation.graph_layout import HEADER

_SMALLEST, _LEAST_READABLE, _LARGEST = 0.04, 0.72, 2.5  # pixels for each unit of the diagram
_MARGIN = 12  # pixels
_ZOOM_KEYS, _PAN_KEYS = {"w": 1.25, "s": 0.8}, {"a": -0.15, "d": 0.15}


class DiagramPanel(Panel):
    ASIDE_WIDTH, HINT = 116, "double-click opens"
    figure: Diagram

    def __init__(self) -> None:
        super().__init__()
        self.box = pg.ViewBox(self, enableMenu=False, invertY=True)
        self.box.disableAutoRange()
        self.box.state["wheelScaleFactor"] /= 2
        self._frames_item, self._cards_item = FramesItem(), CardsItem()
        self._layers = self._frames_item, EdgesItem(), OutlinesItem(), self._cards_item
        for depth, item in enumerate(self._layers):
            item.setZValue(depth)
            self.box.addItem(item, ignoreBounds=True)
        self._cards: Sequence[Card] = ()
        self._boxes: list[Card] = []  # the frames, and then the cards
        self._keys = Hotspots[Hashable]()  # in the diagram's own units
        self._places: dict[Hashable, int] = {}
        self._bounds = Rect(0, 0, 1, 1)
        self.zoom, self._centre, self._top = 1.0, 0.0, 0.0
        self._moved_by_user, self._revealed = False, frozenset[Hashable]()
        self.box.sigRangeChangedManually.connect(self._dragged)

    def load(self, is_update: bool) -> None:
        figure = self.figure
        if figure.cards is self._cards:
            return
        before, earlier_bounds = self._rect_of(figure.pivot) if is_update else None, self._bounds
        self._cards, self._boxes = figure.cards, [*figure.frames, *figure.cards]
        self._places = {box.key: place for place, box in enumerate(self._boxes)}
        rects = np.array([*(box.rect for box in self._boxes), *(rect for rect, _ in figure.ports)], float)
        (left, top), (right, bottom) = rects[:, :2].min(0), (rects[:, :2] + rects[:, 2:]).max(0)
        self._bounds = Rect(left - 24, top, right - left + 48, bottom - top)
        for item in self._layers:
            item.load(figure)
        if before and (after := self._rect_of(figure.pivot)):
            self._hold_still(before, after)
        elif self._bounds != earlier_bounds:
            self._moved_by_user, self._revealed = False, frozenset()

    def draw(self, area: QRectF) -> None:
        was_in_view = self._shows_selection()
        self.box.setGeometry(area.adjusted(-6, 0, 8, 0))
        if not self._moved_by_user:
            self._fit()
        if self.selected != self._revealed or was_in_view:  # a smaller panel keeps it in view
            self._revealed = self.selected
            self._reveal()
        self._show()

    def mark_at(self, place: QPointF) -> Mark | None:
        if not self.box.sceneBoundingRect().contains(place):
            return None
        key = self._keys.at(self.box.mapSceneToView(place))
        return None if key is None else Mark(key, self.figure.tip(key))

    def place_of(self, key: Hashable) -> QPointF | None:
        """Returns the scene position of the middle of a box's first line."""
        rect = self._rect_of(key)
        return self.box.mapViewToScene(QPointF(rect.left + rect.width / 2, rect.top + 10)) if rect else None

    def reset(self) -> None:
        self._moved_by_user = False
        self._fit()
        self._show()

    def press(self, key: str, pointer: QPointF) -> bool:
        if key in _ZOOM_KEYS:
            self.box.scaleBy([1 / _ZOOM_KEYS[key]] * 2, center=self.box.mapSceneToView(pointer))
        elif key in _PAN_KEYS:
            self.box.translateBy(x=_PAN_KEYS[key] * self.box.viewRect().width())
        else:
            return False
        self._dragged()
        return True

    def _rect_of(self, key: Hashable) -> Rect | None:
        return self._boxes[self._places[key]].rect if key in self._places else None

    def _fitting(self, width: float) -> float:
        return float((self.box.width() - 2 * _MARGIN) / width)

    def _fit(self) -> None:
        """Zooms to the whole diagram if its text is then readable, and otherwise to its start."""
        bounds = self._bounds
        tallest = (self.box.height() - 2 * _MARGIN) / max(bounds.height, 1)
        self.zoom = min(max(min(self._fitting(bounds.width), tallest), _LEAST_READABLE), 1.0)
        if tallest < _LEAST_READABLE:
            self.zoom = min(max(self._fitting(bounds.width), _LEAST_READABLE), 0.9)
        self._centre, self._top = bounds.left + bounds.width / 2, bounds.top - _MARGIN / self.zoom
        view, start = self._view(), self._rect_of(self.figure.start)
        if start and start.bottom > view.bottom():
            self._top = min(start.top - view.height() / 5, bounds.bottom + _MARGIN - view.height())

    def _hold_still(self, before: Rect, after: Rect) -> None:
        """Keeps a box that was opened or closed at the same height on screen, and centres it horizontally."""
        self._moved_by_user = True
        pixels_down = max((before.top - self._top) * self.zoom, _MARGIN)
        self.zoom = min(self.zoom, max(self._fitting(after.width), _LEAST_READABLE))
        lowest = max(self.box.height() - after.height * self.zoom - _MARGIN, _MARGIN)
        self._centre, self._top = after.left + after.width / 2, after.top - min(pixels_down, lowest) / self.zoom

    def _selected_rects(self) -> Iterator[Rect]:
        return filter(None, map(self._rect_of, self.selected))

    def _shows_selection(self) -> bool:
        view = self._view()
        return any(view.contains(rect.left + rect.width / 2, rect.top + 20) for rect in self._selected_rects())

    def _reveal(self) -> None:
        """Scrolls to the selection, unless some of it is in view."""
        first = min(self._selected_rects(), key=lambda rect: rect.top, default=None)
        if first and not self._shows_selection():
            self._moved_by_user = True
            room = max(self._view().height() - first.height, 2 * _MARGIN)
            self._centre, self._top = first.left + first.width / 2, first.top - room / 2

    def _view(self) -> QRectF:
        width, height = self.box.width() / self.zoom, self.box.height() / self.zoom
        return QRectF(self._centre - width / 2, self._top, width, height)

    def _dragged(self) -> None:
        view, wanted = self.box.viewRect(), self.box.width() / self.box.viewRect().width()
        if _SMALLEST <= wanted <= _LARGEST:
            self._moved_by_user, self.zoom = True, wanted
            self._centre, self._top = view.center().x(), view.top()
        self._show()

    def _show(self) -> None:
        """Applies the view, clamped so that the diagram cannot be dragged out of sight."""
        bounds, height = self._bounds, self._view().height()
        self._centre = min(max(self._centre, bounds.left), bounds.right)
        self._top = min(max(self._top, bounds.top - height * 0.7), bounds.bottom - height * 0.3)
        self.box.setRange(self._view(), padding=0)
        for item in self._layers:
            item.look_at(DiagramLook(self.figure, self.theme, self.selected, self._view(), self.zoom))
        self._keys = Hotspots(self._keys_in_view())

    def _keys_in_view(self) -> Iterator[tuple[QRectF, Hashable]]:
        """Yields the clickable area and key of each visible box. Only a frame's header is clickable."""
        for frame in map(self.figure.frames.__getitem__, self._frames_item.seen()):
            yield QRectF(*frame.rect._replace(height=HEADER)), frame.key
        for card in map(self.figure.cards.__getitem__, self._cards_item.seen()):
            yield QRectF(*card.rect), card.key
