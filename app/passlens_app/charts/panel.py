"""The base classes of chart panels: a frame, a title and a legend, and for most charts a plot."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPen

from passlens_app.charts import legend
from passlens_app.charts.axes import PlainAxis
from passlens_app.charts.canvas import RIGHT, Canvas
from passlens_app.charts.fonts import font
from passlens_app.charts.hotspots import Hotspots
from passlens_app.presentation.colours import LIGHT, Theme
from passlens_app.presentation.figures import Figure

_HEADING = 28


class Mark(NamedTuple):
    key: Hashable
    tip: str


class Panel(pg.GraphicsWidget):
    """Shows a figure's title and notice. Its subclasses draw the kinds of figure."""

    ASIDE_WIDTH = 0  # kept free for `aside`
    HINT = ""  # usage hint, shown in place of an empty `aside` while the pointer is on the panel

    def __init__(self) -> None:
        super().__init__()
        self.figure, self.theme = Figure(""), LIGHT
        self.selected: frozenset[Hashable] = frozenset()
        self.pixel_ratio = 1.0  # of the screen or the picture
        self.aside = ""  # a short note opposite the title that says what is in view
        self.hovered = False
        self.hotspots = Hotspots[Mark]()  # in the scene
        self._legend = legend.Legend()
        self._legend.setParentItem(self)

    def show_figure(self, figure: Figure, theme: Theme, selected: frozenset[Hashable], area: QRectF) -> None:
        """Shows a figure. One with the same title as the last counts as an update, and keeps its scrolling and zoom."""
        earlier, self.figure, self.theme, self.selected = self.figure, figure, theme, selected
        if figure is not earlier:
            self.load(is_update=figure.title == earlier.title)
        self.setGeometry(area)
        swatches, inner = [] if figure.notice else figure.legend(), self._inner()
        beside_title = inner.width() - font(12, bold=True).width(figure.title) - 18 - self.ASIDE_WIDTH
        height = self._legend.arrange(swatches, theme, inner.width())
        if (width := legend.width_of(swatches)) <= beside_title:
            self.draw(inner)
            reserved = self.ASIDE_WIDTH if self.aside or self.HINT else 0
            self._legend.setPos(inner.right() - reserved - width, 8.5)
        else:
            self.draw(inner.adjusted(0, height + 2, 0, 0))
            self._legend.setPos(inner.left(), inner.top() - 2)
        self.update()

    def load(self, is_update: bool) -> None:
        """Precomputes whatever depends only on the figure."""

    def draw(self, area: QRectF) -> None:
        """Draws the figure in the area that the title and the legend leave."""

    def mark_at(self, place: QPointF) -> Mark | None:
        """Returns the mark at a position in the scene."""
        return self.hotspots.at(place)

    def reset(self) -> None:
        """Undoes scrolling and zooming."""

    def press(self, key: str, pointer: QPointF) -> bool:
        """Handles a key press, and returns whether the key was used."""
        return False

    def pen(self, colour: str, width: float = 1, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QPen:
        """Returns a pen scaled for HiDPI screens, since pyqtgraph measures line widths in device pixels."""
        pen: QPen = pg.mkPen(self.theme.tone(colour), width=width * self.pixel_ratio, style=style)
        return pen

    def paint(self, painter: QPainter, *_: object) -> None:
        canvas, inner = Canvas(painter, self.theme), self._inner()
        canvas.frame(self.rect())
        heading = QRectF(inner.left(), 6, inner.width(), 20)
        if aside := self.aside or (self.HINT if self.hovered else ""):
            canvas.text(heading, aside, self.theme.faint, RIGHT)
            heading.setWidth(heading.width() - font().width(aside) - 8)
        canvas.text(heading, self.figure.title, face=font(12, bold=True))
        if self.figure.notice:
            canvas.notice(inner, self.figure.notice)

    def _inner(self) -> QRectF:
        inner: QRectF = self.rect().adjusted(10, _HEADING + 2, -12, -5)
        return inner


class PlotPanel(Panel):
    """A panel with a view box and two axes. It avoids PlotItem, whose hidden menu takes most of the set-up time."""

    def __init__(self, box: pg.ViewBox | None = None) -> None:
        super().__init__()
        self.box = box or pg.ViewBox(enableMenu=False)
        self.box.setParentItem(self)
        self.box.disableAutoRange()
        self.left, self.bottom = PlainAxis("left"), PlainAxis("bottom")
        for axis in (self.left, self.bottom):
            axis.setParentItem(self)
            axis.linkToView(self.box)
            axis.setZValue(-1000)  # the grid lies behind the marks

    def place_plot(self, area: QRectF) -> None:
        inside = area.adjusted(self.left.maximumWidth(), 0, 0, -self.bottom.maximumHeight())
        self.box.setGeometry(inside)
        self.left.setGeometry(area.left(), inside.top(), self.left.maximumWidth(), inside.height())
        self.bottom.setGeometry(inside.left(), inside.bottom(), inside.width(), self.bottom.maximumHeight())

    def pixel(self) -> tuple[float, float]:
        """Returns the width and the height of a pixel, in the plot's units."""
        view = self.box.viewRect()
        return view.width() / max(self.box.width(), 1), view.height() / max(self.box.height(), 1)

    def point_at(self, place: QPointF) -> QPointF | None:
        """Converts a scene position to the plot's units. Returns None outside the plot."""
        return self.box.mapSceneToView(place) if self.box.sceneBoundingRect().contains(place) else None
