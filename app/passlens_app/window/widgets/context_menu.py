"""The right-click menu of a chart or a table, to which a view can add entries for the item under the pointer."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from PySide6.QtCore import QPoint, Qt, SignalInstance
from PySide6.QtWidgets import QAbstractScrollArea, QMenu


def add_context_menu(
    widget: QAbstractScrollArea, key_at: Callable[[QPoint], Hashable], opening: SignalInstance
) -> None:
    """Gives a widget a menu of its actions. `opening` is first emitted with the empty menu and the item's key."""

    def pop_up(place: QPoint) -> None:
        menu = QMenu(widget, toolTipsVisible=True)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        opening.emit(menu, key_at(place))
        menu.addSeparator()
        menu.addActions(widget.actions())
        menu.popup(widget.viewport().mapToGlobal(place))

    widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
    widget.customContextMenuRequested.connect(pop_up)
