"""The Details pane on the right, which shows the selection's facts and its source, IR or assembly.

It opens when something is selected and closes with the selection, so that the views otherwise have the whole width.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from PySide6.QtCore import QMimeData, Qt, QTimer
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QApplication, QSplitter, QTabBar, QTextBrowser, QVBoxLayout, QWidget

from passlens.profile.analysis.ir_diff import ir_diff
from passlens_app.presentation.details import DetailsPage, details_of, layer_details, model_details, run_details
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.code import CodeView
from passlens_app.window.widgets.highlighting import language_of
from passlens_app.window.widgets.labels import escaped

_Texts = dict[str, tuple[str, ...]]  # by tab: an artifact's id, or two for their diff


class _FactsBrowser(QTextBrowser):
    def createMimeDataFromSelection(self) -> QMimeData:
        """Copies the selection without zero-width spaces, so that a config or a command works when pasted."""
        data = QMimeData()
        data.setText(self.textCursor().selection().toPlainText().replace("\u200b", ""))
        return data


class Details(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.facts, self.tabs, self.code = _FactsBrowser(openLinks=False), QTabBar(expanding=False), CodeView()
        self.facts.document().setDocumentMargin(8)
        self._lower = QWidget()
        self._lay_out()
        self._page: object = None
        self._selection = document.selection
        self._texts, self._shown, self._expanded = _Texts(), object(), False
        self.action = QAction("&Details", self, checkable=True, shortcut=QKeySequence("Ctrl+D"))
        self.action.setToolTip("Show or hide the details of the selection, or of the run (Ctrl+D)")
        self._kept_open = False  # the user opened it, so it stays open with nothing selected
        self._opening = QTimer(self, singleShot=True, interval=QApplication.doubleClickInterval())
        self.hide()
        self._opening.timeout.connect(lambda: self.action.setChecked(True))
        self.action.toggled.connect(self.setVisible)
        self.action.triggered.connect(self.keep_open)
        self.facts.anchorClicked.connect(self._toggle_collapsed)
        self.tabs.currentChanged.connect(self._show_text)
        document.selection_changed.connect(self._follow_selection)
        document.view_wanted.connect(self._open_now)
        document.runs_changed.connect(self._update)
        self._update()

    def keep_open(self, kept: bool = True) -> None:
        """Opens the pane until the user closes it, or closes it until something else is selected."""
        self._kept_open = kept
        self._opening.stop()
        self.action.setChecked(kept)

    def _lay_out(self) -> None:
        lower = QVBoxLayout(self._lower)
        lower.setContentsMargins(0, 0, 0, 0)
        lower.setSpacing(4)
        lower.addWidget(self.tabs)
        lower.addWidget(self.code)
        halves = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        halves.addWidget(self.facts)
        halves.addWidget(self._lower)
        halves.setSizes([9_000, 11_000])
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 8, 8, 8)
        layout.addWidget(halves)

    def _follow_selection(self) -> None:
        selection = self._document.selection
        is_new, self._selection = selection != self._selection, selection
        if not self._update():
            self.keep_open(self._kept_open)
        elif is_new and not self._opening.isActive():
            self._opening.start()  # opening at once would move a chart between the two clicks of a double click

    def _open_now(self) -> None:
        if self._opening.isActive():
            self._opening.stop()
            self.action.setChecked(True)

    def _selected_page(self) -> DetailsPage | None:
        document, selection = self._document, self._document.selection
        layers = document.layers if selection.layer else None
        if layers and (layer := layers.find(selection.layer)):
            return layer_details(layers, layer, document.remarks(layers), selection.problem)
        return details_of(document.phase_of(document.run), selection, document.profile.runs) if document.run else None

    def _update(self) -> bool:
        """Shows the details of the selection, or else of the run or the model. Returns whether there is a selection."""
        run, model = self._document.run, self._document.model
        selected = self._selected_page()
        self._show(selected or (run_details(run) if run else model_details(model) if model else DetailsPage("", [])))
        return selected is not None

    def _show(self, sheet: DetailsPage) -> None:
        page = f'<p style="font-weight:600; margin:0 0 4px 2px">{escaped(sheet.title)}</p>{_table(sheet.entries)}'
        if any(value for _, value in sheet.collapsed):
            link = f"{escaped(sheet.collapsed_title)} {'‹' if self._expanded else '›'}"
            page += f'<p style="margin:6px 0 2px 2px"><a href="fold" style="text-decoration:none">{link}</a></p>'
            if self._expanded:
                page += _table(sheet.collapsed)
        if (page, theme.current) != self._page:
            self._page = page, theme.current
            self.facts.setHtml(page)
        self._show_tabs(sheet.texts)

    def _toggle_collapsed(self) -> None:
        self._expanded, scrolled = not self._expanded, self.facts.verticalScrollBar().value()
        self._update()
        self.facts.verticalScrollBar().setValue(scrolled)

    def _show_tabs(self, texts: _Texts) -> None:
        stored = self._document.profile.artifacts
        texts = {name: keys for name, keys in texts.items() if all(key in stored for key in keys)}
        if list(texts) != list(self._texts):
            chosen = self.tabs.tabText(self.tabs.currentIndex())
            self.tabs.blockSignals(True)
            while self.tabs.count():
                self.tabs.removeTab(0)
            for name in texts:
                self.tabs.addTab(name)
            self.tabs.setCurrentIndex(list(texts).index(chosen) if chosen in texts else 0)
            self.tabs.blockSignals(False)
        self._texts = texts
        self._lower.setVisible(bool(texts))
        self._show_text()

    def _show_text(self) -> None:
        name = self.tabs.tabText(self.tabs.currentIndex())
        if (keys := self._texts.get(name)) is None or self._shown == (keys, theme.current):
            return
        self._shown = keys, theme.current
        texts = [self._document.profile.artifacts[key] for key in keys]
        if name == "Diff":
            self.code.show_text((keys[0] != keys[1] and ir_diff(*texts)) or "This pass changed nothing.", "diff")
        else:
            self.code.show_text(texts[0], language_of(texts[0]) if name == "Source" else "")


def _table(entries: Sequence[tuple[str, object]]) -> str:
    style = f"color:{theme.current.faint}; white-space:pre; padding-right:8px"
    rows = "".join(
        f'<tr><td style="{style}">{escaped(name)}</td><td>{escaped(_breakable(str(value)))}</td></tr>'
        for name, value in entries
        if value
    )
    return f'<table cellspacing="2">{rows}</table>'


def _breakable(text: str) -> str:
    """Inserts zero-width spaces into long configs and hashes. Otherwise a cell would grow to its longest word."""
    text = re.sub(r"(?<=\d) (?=(?:[mµn]?s|[KMG]iB)\b)", "\xa0", text)  # a figure keeps its unit
    return re.sub(r"[^\s,/]{20}(?=\S{4})|,(?=\D\w*=)", "\\g<0>\u200b", text)
