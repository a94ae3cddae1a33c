"""A container that shows its pages behind tabs, or all at once if there is room."""

from __future__ import annotations

from collections.abc import Mapping

from PySide6.QtCore import QSignalBlocker, QSize
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHBoxLayout, QLayout, QSplitter, QTabBar, QVBoxLayout, QWidget


class Gallery(QWidget):
    def __init__(self, *rows: Mapping[str, QWidget], spread_from: QSize | None = None) -> None:
        """Takes rows of pages by title. At the size `spread_from` or larger, all pages are shown in those rows."""
        super().__init__()
        self._pages, self._spread_from = [page for row in rows for page in row.values()], spread_from
        self._rows: dict[QHBoxLayout, list[QWidget]] = {}
        self._empty: set[QWidget] = set()
        self._chosen = False  # whether a tab has been chosen; until then, the first non-empty page is shown
        self.tabs = QTabBar(expanding=False)
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(0, 0, 0, 0)
        self._column.setSpacing(8)
        self._column.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)
        self._column.addWidget(self.tabs)
        for pages in rows:
            self._column.addLayout(row := QHBoxLayout())
            self._rows[row] = list(pages.values())
            for title, page in pages.items():
                self.tabs.addTab(title)
                row.addWidget(page, page.count() if isinstance(page, QSplitter) else 1)
        self.tabs.currentChanged.connect(self._turned)
        self._arrange()

    def offer(self, page: QWidget, offered: bool) -> None:
        """Sets whether a page has content. An empty page takes no room, but its tab still shows why it is empty."""
        if offered:
            self._empty.discard(page)
        else:
            self._empty.add(page)
        if not self._chosen:
            with QSignalBlocker(self.tabs):
                self.tabs.setCurrentIndex(next((n for n, each in enumerate(self._pages) if each not in self._empty), 0))
        self._arrange()

    def show_tab(self, page: QWidget, shown: bool) -> None:
        """Shows or hides the tab of a page that most runs do not need."""
        self.tabs.setTabVisible(self._pages.index(page), shown)
        self._arrange()

    def turn_to(self, page: QWidget) -> None:
        self.tabs.setCurrentIndex(self._pages.index(page))

    def minimumSizeHint(self) -> QSize:
        return QSize(320, 140)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _turned(self) -> None:
        self._chosen = True
        self._arrange()

    def _arrange(self) -> None:
        roomy = self._spread_from is not None and self.size().expandedTo(self._spread_from) == self.size()
        spread = roomy and not self._empty
        self.tabs.setHidden(spread or sum(map(self.tabs.isTabVisible, range(self.tabs.count()))) == 1)
        for number, page in enumerate(self._pages):
            page.setVisible(spread or number == self.tabs.currentIndex())
        for row, pages in self._rows.items():
            self._column.setStretchFactor(row, 0 if all(page.isHidden() for page in pages) else 1)
