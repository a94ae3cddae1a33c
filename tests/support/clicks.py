"""Clicks in the window, as a user makes them."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from passlens_app.window.application import settle
from passlens_app.window.widgets.table import Table


def press(button):
    assert button.isVisible() and button.isEnabled()
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)
    settle()


def right_click(widget, key):
    """Opens the context menu of a table's row or a chart's mark, and returns its entries by text."""
    settle()
    if isinstance(widget, Table):
        index = widget.model.index_of(key)
        assert index.isValid()
        area, place = widget.view, widget.view.visualRect(index).center()
    else:
        places = (QPoint(widget.width() // 2, y) for y in range(0, widget.height(), 4))
        area, place = widget, next(place for place in places if (mark := widget.mark_at(place)) and mark.key == key)
    viewport = area.viewport()
    QApplication.sendEvent(
        viewport, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, place, viewport.mapToGlobal(place))
    )
    menu = QApplication.activePopupWidget()
    menu.hide()  # closing would delete its entries
    return {action.text(): action for action in menu.actions() if action.text()}
