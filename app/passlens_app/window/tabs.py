"""The tab bar that holds the views."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from passlens_app.window import event_errors, menus
from passlens_app.window.document import Document

if TYPE_CHECKING:
    from passlens_app.window.views.base import BaseView

_PAINT_MS = 80


class _Tab(QWidget):
    """A tab that creates its view on first use."""

    def __init__(self, kind: type[BaseView], document: Document) -> None:
        super().__init__()
        self._kind, self._document = kind, document
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)

    @cached_property
    def view(self) -> BaseView:
        view = self._kind(self._document)
        view.offer_experiments()
        view.resize(self.size())
        self._layout.addWidget(view)
        return view

    def showEvent(self, event: QShowEvent) -> None:
        with event_errors.reported(self._document.said.emit):
            self.view.show()


class ViewTabs(QTabWidget):
    """The views' tabs. They load only when a file is opened, since pyqtgraph would slow start-up by a third."""

    loaded = Signal(list)  # the actions that switch to the views

    def __init__(self, document: Document) -> None:
        super().__init__(documentMode=True)
        self._document = document
        self._tabs: dict[str, _Tab] = {}
        self.tabBar().setObjectName("views")
        self.tabBar().setExpanding(False)
        document.view_wanted.connect(self.show_view)

    def load(self) -> list[str]:
        """Creates the tabs if needed, and returns their titles."""
        if not self._tabs:
            from passlens_app.window.views.catalogue import VIEWS

            self._tabs = {kind.title: _Tab(kind, self._document) for kind in VIEWS}
            actions = []
            for number, (title, tab) in enumerate(self._tabs.items(), 1):
                self.addTab(tab, title)
                actions.append(menus.action(self, title, f"Ctrl+{number}", partial(self.show_view, title)))
            self.loaded.emit(actions)
        return list(self._tabs)

    def view(self, title: str) -> BaseView:
        self.load()
        return self._tabs[title].view

    def load_soon(self) -> None:
        """Loads the tabs just after the window has been painted, while another process reads the model."""
        QTimer.singleShot(_PAINT_MS, self, self.load)

    def show_view(self, title: str) -> None:
        self.load()
        self.setCurrentWidget(self._tabs[title])

    @property
    def title(self) -> str:
        """The title of the current view."""
        return self.tabText(self.currentIndex())
