"""What lies under the pointer. Qt's scene finds it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Generic, TypeVar

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPen
from PySide6.QtWidgets import QGraphicsItem, QGraphicsScene

T = TypeVar("T")


class Hotspots(Generic[T]):
    """Rectangles that each stand for something. A chart paints many marks with one item, which cannot tell them apart.

    They lie in a scene of their own that is never shown, and that is filled when it is first asked.
    """

    def __init__(self, spots: Iterable[tuple[QRectF, T]] = ()) -> None:
        self._spots = spots
        self._meanings: dict[QGraphicsItem, T] = {}

    def at(self, place: QPointF | QRectF) -> T | None:
        """Of those that it touches, the one that was given last."""
        found = self._scene.items(place, Qt.ItemSelectionMode.IntersectsItemBoundingRect)
        return self._meanings[found[0]] if found else None

    @cached_property
    def _scene(self) -> QGraphicsScene:
        scene, no_border = QGraphicsScene(), QPen(Qt.PenStyle.NoPen)
        scene.setItemIndexMethod(QGraphicsScene.ItemIndexMethod.NoIndex)
        self._meanings = {scene.addRect(rect, no_border): meaning for rect, meaning in self._spots}
        return scene
