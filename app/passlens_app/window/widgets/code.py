"""A searchable code viewer. Only visible lines are highlighted, so a long listing opens at once."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QResizeEvent, QTextCursor, QTextDocument, QTextLayout
from PySide6.QtWidgets import QApplication, QHBoxLayout, QLineEdit, QPlainTextEdit, QVBoxLayout, QWidget

from passlens_app.window import theme
from passlens_app.window.widgets import highlighting
from passlens_app.window.widgets.labels import label

_COLOURED, _LONGEST_COLOURED = 1, 600


class _Editor(QPlainTextEdit):
    language = ""

    def colour(self) -> None:
        block, document = self.firstVisibleBlock(), self.document()
        for _ in range(self.height() // self.fontMetrics().height() + 2):
            if block.isValid() and block.userState() != _COLOURED:
                ranges = []
                for start, length, colour in highlighting.coloured(block.text()[:_LONGEST_COLOURED], self.language):
                    ranges.append(stretch := QTextLayout.FormatRange())
                    stretch.start, stretch.length = start, length
                    stretch.format.setForeground(QColor(colour))
                block.setUserState(_COLOURED)
                block.layout().setFormats(ranges)
                document.markContentsDirty(block.position(), block.length())
            block = block.next()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.colour()


class CodeView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.editor = _Editor(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap, undoRedoEnabled=False)
        self.editor.setFont(theme.monospace())
        self.search, self.matches = QLineEdit(placeholderText="Find", clearButtonEnabled=True), label(faint=True)
        self.search.setToolTip("Enter finds the next, Shift+Enter the previous")
        self._text = ""
        row, layout = QHBoxLayout(), QVBoxLayout(self)
        row.addWidget(self.search)
        row.addWidget(self.matches)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.editor)
        layout.addLayout(row)
        self.editor.verticalScrollBar().valueChanged.connect(self.editor.colour)
        self.search.textChanged.connect(self._search_anew)
        self.search.returnPressed.connect(self.find_next)

    def show_text(self, text: str, language: str) -> None:
        self._text, self.editor.language = text, language
        self.editor.setPlainText(text.expandtabs(4))
        self.editor.colour()
        self._search_anew()

    def find_next(self) -> None:
        backward = bool(QApplication.keyboardModifiers() & Qt.KeyboardModifier.ShiftModifier)
        flags = QTextDocument.FindFlag.FindBackward if backward else QTextDocument.FindFlag(0)
        if not self.editor.find(self.search.text(), flags):
            self.editor.moveCursor(QTextCursor.MoveOperation.End if backward else QTextCursor.MoveOperation.Start)
            self.editor.find(self.search.text(), flags)
        self.editor.colour()

    def _search_anew(self) -> None:
        wanted = self.search.text()
        count = self._text.lower().count(wanted.lower()) if wanted else 0
        self.matches.setText(f"{count:,} found" if wanted else f"{self.editor.blockCount():,} lines")
        self.editor.moveCursor(QTextCursor.MoveOperation.Start)
        if count:
            self.editor.find(wanted)
