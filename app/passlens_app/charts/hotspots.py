"""Finds the mark under the pointer, using a Qt scene for hit testing."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Generic, TypeVar

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPen
from PySide6.QtWidgets import QGraphicsItem, QGraphicsScene

T = TypeVar("T")


class Hotspots(Generic[T]):
    """Maps rectangles to values, for hit testing. A chart paints many marks with one item, so Qt cannot tell them
    apart.

    The rectangles live in a hidden scene, which is filled on first use.
    """

    def __init__(self, spots: Iterable[tuple[QRectF, T]] = ()) -> None:
        self._spots = spots
        self._meanings: dict[QGraphicsItem, T] = {}

    def at(self, place: QPointF | QRectF) -> T | None:
        """Returns the value of the rectangle at this place. If several overlap, the last one given wins."""
        found = self._scene.items(place, Qt.ItemSelectionMode.IntersectsItemBoundingRect)
        return self._meanings[found[0]] if found else None

    @cached_property
    def _scene(self) -> QGraphicsScene:
        scene, no_border = QGraphicsScene(), QPen(Qt.PenStyle.NoPen)
        scene.setItemIndexMethod(QGraphicsScene.ItemIndexMethod.NoIndex)
        self._meanings = {scene.addRect(rect, no_border): meaning for rect, meaning in self._spots}
        return scene
