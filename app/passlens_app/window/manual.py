"""The Help window, which shows the manual that is installed with Passlens. It needs no network and no browser."""

from __future__ import annotations

from pathlib import Path
from string import Template

from PySide6.QtCore import QEvent, Qt, QUrl
from PySide6.QtGui import QImage, QKeySequence, QShortcut, QTextCursor, QTextDocument, QTextDocumentFragment
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QLineEdit, QPushButton, QTextBrowser, QWidget

from passlens_app.presentation import manual
from passlens_app.window import theme
from passlens_app.window.widgets.labels import label

_PICTURE_WIDTH, _CONTENTS_WIDTH = 720, 270
_STYLE = Template("""
a { color: $link; text-decoration: none; }
code, pre { font-family: "DejaVu Sans Mono"; font-size: 11px; }
pre { background-color: $window; white-space: pre-wrap; }
table { border-collapse: collapse; margin: 8px 0; }
th, td { border: 1px solid $line; padding: 4px 8px; }
th { text-align: left; background-color: $window; }
li { margin-bottom: 3px; }
h1 { font-size: x-large; }
h2 { font-size: large; }
h3 { font-size: medium; }
""")


class _Page(QTextBrowser):
    """Shows one Markdown file at a time."""

    def __init__(self, margin: int) -> None:
        super().__init__()
        self.document().setDocumentMargin(margin)
        self.document().setIndentWidth(18)

    @property
    def path(self) -> Path:
        return Path(self.source().toLocalFile())

    def show_page(self, link: QUrl) -> None:
        self.setSource(link, QTextDocument.ResourceType.HtmlResource)

    def loadResource(self, kind: int, name: QUrl | str) -> object:
        path = Path(self.source().resolved(name).toLocalFile())
        if kind == QTextDocument.ResourceType.ImageResource:
            return self._picture(path)
        colours = theme.current
        style = _STYLE.substitute(link=colours.link, window=colours.window, line=colours.line)
        return f"<html><head><style>{style}</style></head><body>{manual.page_html(path)}</body></html>"

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self.source().isValid():  # the theme has changed
            self.reload()

    def _picture(self, path: Path) -> QImage:
        """Returns a picture at the width of the page. Qt's own scaling would make its text jagged."""
        ratio = self.devicePixelRatioF()
        picture = QImage(path).scaledToWidth(round(_PICTURE_WIDTH * ratio), Qt.TransformationMode.SmoothTransformation)
        picture.setDevicePixelRatio(ratio)
        return picture


class ManualWindow(QWidget):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        self.setWindowTitle("The Passlens manual")
        self.contents, self.page = _Page(margin=10), _Page(margin=18)
        self.back, self.outcome = QPushButton("Back"), label(faint=True)
        self.back.setEnabled(False)
        self.search = QLineEdit(placeholderText="Search the manual. Enter finds the next match.")
        self._lay_out()
        for browser in (self.contents, self.page):
            browser.setOpenLinks(False)
            browser.anchorClicked.connect(lambda link, source=browser: self._follow(source.source().resolved(link)))
        self.contents.show_page(QUrl.fromLocalFile(manual.CONTENTS))
        self.page.backwardAvailable.connect(self.back.setEnabled)
        self.back.clicked.connect(self.page.backward)
        self.search.returnPressed.connect(self.find_next)
        self.search.textChanged.connect(self.outcome.clear)
        QShortcut(QKeySequence.StandardKey.Find, self, self.search.setFocus)
        QShortcut(QKeySequence.StandardKey.Cancel, self, self.close)

    def open_page(self, page: Path) -> None:
        self.page.show_page(QUrl.fromLocalFile(page))
        self.show()
        self.raise_()

    def find_next(self) -> None:
        """Selects the next match on this page, or else the first on the next page that has one."""
        wanted = self.search.text()
        if not wanted or self.page.find(wanted):
            return
        pages = manual.pages()
        after = pages.index(self.page.path) + 1 if self.page.path in pages else 0
        for page in pages[after:] + pages[:after]:
            if wanted.lower() in QTextDocumentFragment.fromHtml(manual.page_html(page)).toPlainText().lower():
                self.open_page(page)
                self.page.moveCursor(QTextCursor.MoveOperation.Start)
                self.page.find(wanted)
                return
        self.outcome.setText("No page has this text.")

    def _follow(self, link: QUrl) -> None:
        if link.isLocalFile():
            self.page.show_page(link)

    def _lay_out(self) -> None:
        self.contents.setFixedWidth(_CONTENTS_WIDTH)
        row = QHBoxLayout()
        row.addWidget(self.back)
        row.addWidget(self.search, 1)
        row.addWidget(self.outcome)
        grid = QGridLayout(self)
        grid.addWidget(self.contents, 0, 0, 2, 1)
        grid.addLayout(row, 0, 1)
        grid.addWidget(self.page, 1, 1)
        self.resize(_CONTENTS_WIDTH + _PICTURE_WIDTH + 90, 660)
