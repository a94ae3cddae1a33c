"""A figure on the screen: it can be clicked, hovered, zoomed, copied and saved."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QApplication, QSizePolicy, QToolTip, QWidget

from passlens_app.charts import pictures
from passlens_app.charts.bars import Bars
from passlens_app.charts.canvas import LINE, Canvas, Figure, Spot
from passlens_app.charts.drawing import drawn
from passlens_app.presentation import figures
from passlens_app.presentation.figures import Bar
from passlens_app.window import theme
from passlens_app.window.widgets.labels import tooltip
from passlens_app.window.widgets.saving import save_as


class Chart(QWidget):
    picked = Signal(object)  # the key of what the user clicked

    def __init__(self) -> None:
        super().__init__()
        self.figure = Figure("")
        self.source = ""  # where the figures come from; the view shows it, and a copy must carry it along
        self.spots: list[Spot] = []
        self._selected: Hashable = None
        self._pressed = self._last = QPointF()
        self.setMinimumSize(160, 110)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMouseTracking(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.addAction("Copy Chart", self.copy)
        self.addAction("Save Chart As…", self._save)

    def show_figure(self, shown: figures.Figure) -> None:
        figure = drawn(shown)
        figure.follow(self.figure)
        self.figure = figure
        self.setAccessibleName(figure.title)
        self.update()

    def show_key(self, key: Hashable) -> None:
        if key != self._selected:
            self._selected = key
            self.update()

    def copy(self) -> None:
        QApplication.clipboard().setImage(pictures.raster(*self._picture()))

    def _save(self) -> None:
        save_as(self, self.figure.title, ["png", "svg"], lambda path: pictures.save(path, *self._picture()))

    def _picture(self) -> tuple[QSize, pictures.Drawing]:
        strip = QRectF(0, self.height(), self.width(), LINE + 6 if self.source else 0)

        def draw(painter: QPainter) -> None:
            self._draw(painter)
            canvas = Canvas(painter, theme.current)
            canvas.fill(strip, canvas.colours.base)
            canvas.text(strip.adjusted(8, 0, -8, 0), self.source, canvas.colours.faint)

        return QSize(self.width(), round(strip.bottom())), draw

    def _draw(self, painter: QPainter) -> None:
        canvas = Canvas(painter, theme.current, self._selected)
        self.figure.paint(canvas, QRectF(self.rect()))
        self.spots = canvas.spots

    def _spot_at(self, place: QPointF) -> Spot | None:
        return next((spot for spot in reversed(self.spots) if spot.area.contains(place)), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._draw(painter)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            spot = self._spot_at(QPointF(event.pos()))
            QToolTip.showText(event.globalPos(), tooltip(spot.tip if spot else self.figure.caption), self)
            return True
        return super().event(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed = self._last = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() & Qt.MouseButton.LeftButton:
            self.figure.drag(event.position().x() - self._last.x())
            self._last = event.position()
            self.update()
        else:
            spot = self._spot_at(event.position())
            live = spot is not None and spot.key is not None
            self.setCursor(Qt.CursorShape.PointingHandCursor if live else Qt.CursorShape.ArrowCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        clicked = (
            event.button() == Qt.MouseButton.LeftButton and (event.position() - self._pressed).manhattanLength() < 4
        )
        if clicked and (spot := self._spot_at(event.position())) and spot.key is not None:
            self.picked.emit(spot.key)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._pressed = QPointF()
        self.figure.reset()
        self.update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.figure.wheel(event.angleDelta().y() / 120, event.position().x())
        self.update()


class BarChart(Chart):
    @property
    def bars(self) -> Sequence[Bar]:
        return self.figure.bars if isinstance(self.figure, Bars) else ()
