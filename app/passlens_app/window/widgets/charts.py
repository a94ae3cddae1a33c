"""An interactive chart widget, which can be clicked, hovered, zoomed, copied and saved."""

from __future__ import annotations

from collections.abc import Hashable

from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from PySide6.QtCore import QEvent, QPoint, QRectF, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QCursor, QEnterEvent, QHelpEvent, QHideEvent, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QApplication, QLineEdit, QMenu, QScrollBar, QSizePolicy, QToolTip

from passlens_app.charts import pictures
from passlens_app.charts.bars import BarsPanel
from passlens_app.charts.canvas import Canvas
from passlens_app.charts.fonts import LINE
from passlens_app.charts.panel import Mark, Panel
from passlens_app.charts.widget import FigureWidget
from passlens_app.presentation.figures import Figure
from passlens_app.window import event_errors, idle_queue, theme
from passlens_app.window.widgets.context_menu import add_context_menu
from passlens_app.window.widgets.labels import tooltip
from passlens_app.window.widgets.saving import save_as

_SCROLL_BAR_WIDTH = 10  # it fits in a panel's margin


class Chart(FigureWidget):
    picked = Signal(object)  # the key of what the user clicked
    menu_opening = Signal(QMenu, object)  # the context menu, and the key of the mark under the pointer

    def __init__(self) -> None:
        super().__init__()
        self.source = ""  # the log that the data came from; a copy of the chart must name it
        self._stale = False
        self._can_wait = False  # whether redrawing may wait for the idle queue, even if a paint comes first
        self.scroll_bar = QScrollBar(self)  # it is no part of the scene, so a copy of the chart leaves it out
        self.scroll_bar.hide()
        self.setMinimumSize(160, 110)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setFocusPolicy(Qt.FocusPolicy.WheelFocus)
        self.setAcceptDrops(False)  # a dropped file is for the window
        add_context_menu(self, lambda place: (mark := self.mark_at(place)) and mark.key, self.menu_opening)
        self.scene().sigMouseClicked.connect(self._clicked)
        self.addAction("Copy Chart", self.copy)
        self.addAction("Save Chart As…", self._save)

    def show_figure(self, figure: Figure) -> None:
        if figure == self.figure and theme.current is self.theme:
            return
        self.figure, self.theme = figure, theme.current
        self.setAccessibleName(figure.title)
        if figure.HEIGHT:
            self.setFixedHeight(figure.HEIGHT)
        self._redraw_later()

    def show_key(self, *keys: Hashable) -> None:
        """Highlights the marks that have any of these keys, without emitting `picked`."""
        if (selected := frozenset(keys) - {None}) != self.selected:
            self.selected = selected
            self._redraw_later()

    def copy(self) -> None:
        QApplication.clipboard().setImage(pictures.raster(*self._picture()))

    def sizeHint(self) -> QSize:
        return QSize(400, 240)

    def redraw(self, pixel_ratio: float | None = None) -> None:
        self._stale = False
        self.setBackground(self.theme.window)
        if not isinstance(self.panel, BarsPanel):
            self.scroll_bar.hide()
        super().redraw(pixel_ratio)

    def panel_added(self, panel: Panel) -> None:
        if isinstance(panel, BarsPanel):
            panel.rows_placed.connect(self._place_scroll_bar)
            self.scroll_bar.valueChanged.connect(panel.scroll_to)

    def resized(self) -> None:
        self._stale = True  # it is painted next, perhaps after more changes of size

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Paint and self._stale and not self._can_wait:
            with event_errors.reported():
                self.redraw()
        if isinstance(event, QHelpEvent):
            mark = self.mark_at(event.pos())
            QToolTip.showText(event.globalPos(), tooltip(mark.tip if mark else self.figure.caption), self)
            return True
        return bool(super().viewportEvent(event))

    def enterEvent(self, event: QEnterEvent) -> None:
        """Takes the keyboard focus if the chart has shortcuts, unless a text field has it."""
        if self.panel.HINT and not isinstance(QApplication.focusWidget(), QLineEdit):
            self.setFocus()
        self.panel.hovered = True
        self.panel.update()

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.panel.hovered = False
        self.panel.update()

    def hideEvent(self, event: QHideEvent) -> None:
        self.clearFocus()  # otherwise Qt would move the focus to the next field

    def keyPressEvent(self, event: QKeyEvent) -> None:
        pointer = self.mapToScene(self.mapFromGlobal(QCursor.pos()))
        event.setAccepted(self.panel.press(event.text().lower(), pointer))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.RightButton:  # the menu would swallow its release
            super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        mark = None if event.buttons() else self.mark_at(event.position().toPoint())
        live = mark is not None and mark.key is not None
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor if live else Qt.CursorShape.ArrowCursor)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.panel.reset()

    def _place_scroll_bar(self, rows: QRectF, first: int, shown: int, hidden: int) -> None:
        bar = self.scroll_bar
        with QSignalBlocker(bar):
            bar.setRange(0, hidden)
            bar.setPageStep(shown)
            bar.setValue(first)
        bar.setGeometry(round(rows.right()) + 1, round(rows.top()), _SCROLL_BAR_WIDTH, round(rows.height()))
        bar.setVisible(hidden > 0)

    def _clicked(self, click: MouseClickEvent) -> None:
        if (mark := self.mark_at(self.mapFromScene(click.scenePos()))) and mark.key is not None:
            self.picked.emit(mark.key)

    def _redraw_later(self) -> None:
        """Schedules one redraw for a new figure and its selection. A hidden chart waits until it is painted."""
        self._stale = True
        self._can_wait = self.isVisible() and idle_queue.is_deferring
        if self.isVisible():  # deferred, since redrawing while a whole view is painted would stall the window
            idle_queue.later(self, self._take_turn)

    def _take_turn(self) -> None:
        self._can_wait = False
        if self.isVisible():
            self._catch_up()

    def _catch_up(self) -> None:
        if self._stale:
            self.redraw()
            self.viewport().update()

    def mark_at(self, place: QPoint) -> Mark | None:
        self._catch_up()
        return self.panel.mark_at(self.mapToScene(place))

    def _save(self) -> None:
        save_as(self, self.figure.title, ["png", "svg"], lambda path: pictures.save(path, *self._picture()))

    def _picture(self) -> tuple[QSize, pictures.Drawing]:
        strip = QRectF(0, self.height(), self.width(), LINE + 6 if self.source else 0)

        def draw(painter: QPainter) -> None:
            self.redraw(painter.device().devicePixelRatioF())
            self.draw_on(painter, QRectF(self.rect()))
            self._redraw_later()
            canvas = Canvas(painter, self.theme)
            canvas.fill(strip, self.theme.base)
            canvas.text(strip.adjusted(8, 0, -8, 0), self.source, self.theme.faint)

        return QSize(self.width(), round(strip.bottom())), draw
