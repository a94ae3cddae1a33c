"""The Details pane on the right, which shows the selection's facts and its source, IR or assembly."""

from __future__ import annotations

import re
from collections.abc import Sequence

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtWidgets import QSplitter, QTabBar, QTextBrowser, QVBoxLayout, QWidget

from passlens.profile.analysis.ir_diff import ir_diff
from passlens_app.presentation.details import details_of, layer_details, model_details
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


class Details(QSplitter):
    def __init__(self, document: Document) -> None:
        super().__init__(Qt.Orientation.Vertical, childrenCollapsible=False)
        self._document = document
        self.facts, self.tabs, self.code = _FactsBrowser(openLinks=False), QTabBar(expanding=False), CodeView()
        self.facts.document().setDocumentMargin(8)
        self._lower = QWidget()
        layout = QVBoxLayout(self._lower)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.tabs)
        layout.addWidget(self.code)
        self.addWidget(self.facts)
        self.addWidget(self._lower)
        self.setContentsMargins(0, 8, 8, 8)
        self.setSizes([9_000, 11_000])
        self._page: object = None
        self._texts, self._shown, self._expanded = _Texts(), object(), False
        self.facts.anchorClicked.connect(self._toggle_collapsed)
        self.tabs.currentChanged.connect(self._show_text)
        document.selection_changed.connect(self._update)
        document.runs_changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        document, selection = self._document, self._document.selection
        layers = document.layers if selection.layer else None
        if layers and (layer := layers.find(selection.layer)):
            sheet = layer_details(layers, layer, document.remarks(layers), selection.problem)
        elif document.model and document.run is None:
            sheet = model_details(document.model)
        else:
            sheet = details_of(document.run, selection)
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
