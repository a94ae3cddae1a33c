"""Pools of pyqtgraph items that are refilled at each change. Items are reused, since creating one is slow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPen

from passlens_app.charts.fonts import font, printable
from passlens_app.presentation.colours import LIGHT
from passlens_app.presentation.figures import Swatch, SwatchShape


def line_style(swatch: Swatch) -> Qt.PenStyle:
    return Qt.PenStyle.DashLine if swatch.shape is SwatchShape.DASHES else Qt.PenStyle.SolidLine


def text_colour_on(colour: str) -> str:
    return "#ffffff" if QColor(colour).lightnessF() < 0.43 else LIGHT.text


class Boxes:
    """A set of rectangles. One item per colour draws thousands of them in a single call."""

    def __init__(self, box: pg.ViewBox, depth: float = 0, opacity: float = 1) -> None:
        self._box, self._depth, self._opacity = box, depth, opacity
        self._items: dict[str, pg.BarGraphItem] = {}

    def show(self, by_colour: Mapping[str, ArrayLike]) -> None:
        """Shows rectangles by colour. Each is a row of left, right, top and bottom."""
        by_colour = {colour: rows for colour, rows in by_colour.items() if np.size(rows)}
        for colour in by_colour.keys() - self._items.keys():
            item = self._items[colour] = pg.BarGraphItem(x0=[], x1=[], y0=[], y1=[], pen=None, brush=colour)
            item.setZValue(self._depth)
            item.setOpacity(self._opacity)
            self._box.addItem(item, ignoreBounds=True)
        for colour, item in self._items.items():
            rows = np.asarray(by_colour.get(colour, ()), float).reshape(-1, 4)
            item.setVisible(len(rows) > 0)
            if len(rows):
                item.setOpts(x0=rows[:, 0], x1=rows[:, 1], y0=rows[:, 2], y1=rows[:, 3])


class PlacedText(NamedTuple):
    """A line of text that starts at x and is centred vertically on y."""

    text: str
    x: float
    y: float
    colour: str


class Texts:
    """A set of text labels. They are placed in pixels, so call `show` again whenever the view changes."""

    def __init__(self, box: pg.ViewBox) -> None:
        self._box = box
        self._items: list[pg.TextItem] = []
        self._shown: list[PlacedText] = []

    def show(self, texts: Sequence[PlacedText]) -> None:
        while len(self._items) < len(texts):
            self._items.append(item := pg.TextItem(anchor=(0, 0.5)))
            item.textItem.document().setDocumentMargin(0)
            item.setFont(font().qt)
            item.setZValue(10)
            item.setParentItem(self._box)
        for item, text, before in zip(self._items, texts, [*self._shown, *[None] * len(texts)], strict=False):
            if before is None or (text.text, text.colour) != (before.text, before.colour):
                item.setText(printable(text.text), text.colour)
                item.setVisible(True)
            item.setPos(self._box.mapFromView(QPointF(text.x, text.y)))
        for item in self._items[len(texts) : len(self._shown)]:
            item.setVisible(False)
        self._shown = list(texts)


class Whisker(NamedTuple):
    """An error bar, which starts at x and y."""

    x: float
    y: float
    length: float


class Whiskers:
    def __init__(self, box: pg.ViewBox, upright: bool) -> None:
        self._side = "top" if upright else "right"
        self._other_side = "bottom" if upright else "left"
        self._item = pg.ErrorBarItem()
        self._item.setZValue(1)
        box.addItem(self._item, ignoreBounds=True)

    def show(self, whiskers: Iterable[Whisker], cap: float, pen: QPen) -> None:
        """Shows the error bars. `cap` is the length of their end caps."""
        x, y, lengths = np.array(list(whiskers), float).reshape(-1, 3).T
        self._item.setData(x=x, y=y, **{self._side: lengths, self._other_side: np.zeros_like(x)}, beam=cap, pen=pen)
        self._item.setVisible(len(x) > 0)
