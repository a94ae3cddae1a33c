"""The views behind their tabs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QTabWidget

from passlens_app.window import menus
from passlens_app.window.document import Document

if TYPE_CHECKING:
    from passlens_app.window.views.base import View

_PAINT_MS = 80


class ViewTabs(QTabWidget):
    """The views wait until a file is opened: pyqtgraph would add a third to the window's start."""

    loaded = Signal(list)  # the actions that turn to the views

    def __init__(self, document: Document) -> None:
        super().__init__(documentMode=True)
        self._document = document
        self._views: dict[str, View] = {}
        self.tabBar().setObjectName("views")
        self.tabBar().setExpanding(False)
        document.view_wanted.connect(self.show_view)

    def load(self) -> dict[str, View]:
        """The views by title."""
        if not self._views:
            from passlens_app.window.views.catalogue import VIEWS

            self._views = {view.title: view(self._document) for view in VIEWS}
            actions = []
            for number, (title, view) in enumerate(self._views.items(), 1):
                self.addTab(view, title)
                actions.append(menus.action(self, title, f"Ctrl+{number}", partial(self.show_view, title)))
            self.loaded.emit(actions)
        return self._views

    def load_soon(self) -> None:
        """While another process reads a model, but not before the window has been painted."""
        QTimer.singleShot(_PAINT_MS, self, self.load)

    def show_view(self, title: str) -> None:
        self.setCurrentWidget(self.load()[title])
