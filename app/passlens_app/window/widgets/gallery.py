"""Pages behind a row of tabs, or one above the other where there is room for all."""

from __future__ import annotations

from collections.abc import Mapping

from PySide6.QtCore import QSize
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QLayout, QTabBar, QVBoxLayout, QWidget


class Gallery(QWidget):
    def __init__(self, pages: Mapping[str, QWidget], spread_from: int | None = None) -> None:
        """`spread_from` is the height from which all pages are shown."""
        super().__init__()
        self._pages, self._spread_from = list(pages.values()), spread_from
        self._empty: set[QWidget] = set()
        self.tabs = QTabBar(expanding=False)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(6)
        layout.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)
        layout.addWidget(self.tabs)
        for title, page in pages.items():
            self.tabs.addTab(title)
            layout.addWidget(page, 1)
        self.tabs.currentChanged.connect(self._arrange)
        self._arrange()

    def offer(self, page: QWidget, offered: bool) -> None:
        """A page that would be empty takes no room from the others. Its tab still leads to the reason."""
        (self._empty.discard if offered else self._empty.add)(page)
        self._arrange()

    def minimumSizeHint(self) -> QSize:
        return QSize(320, 140)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        spread = not self._empty and self._spread_from is not None and self.height() >= self._spread_from
        self.tabs.setHidden(spread)
        for number, page in enumerate(self._pages):
            page.setVisible(spread or number == self.tabs.currentIndex())
