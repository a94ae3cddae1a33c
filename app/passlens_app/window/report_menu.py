"""The Report menu, which saves or copies the run, a view or a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from PySide6.QtCore import Signal
from PySide6.QtGui import QImage, QPainter
from PySide6.QtWidgets import QApplication, QMenu, QTabWidget, QWidget

from passlens.profile.record import Run
from passlens_app.charts import pictures
from passlens_app.presentation.colours import Theme
from passlens_app.presentation.report import Report, run_report
from passlens_app.window import idle_queue, theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.saving import save_as
from passlens_app.window.widgets.table import Table


class ReportWriter(Protocol):
    """The report functions that the window calls. They are passed in, so that neither package imports the other."""

    def write_report(self, report: Report, path: Path, theme: Theme) -> None: ...

    def write_trace(self, runs: Sequence[Run], path: Path) -> None: ...

    def sheet_image(self, report: Report, theme: Theme) -> QImage: ...


class ReportMenu(QMenu):
    done = Signal(str)

    def __init__(self, writer: ReportWriter, document: Document, tabs: QTabWidget, parent: QWidget) -> None:
        super().__init__("Re&port", parent)
        self._writer, self._document, self._tabs = writer, document, tabs
        document.report_wanted.connect(self._save_other)
        self.addAction("Save &Sheet as PNG…", "Ctrl+P", lambda: self._save_report("png"))
        self.addAction("Save as P&DF…", lambda: self._save_report("pdf"))
        self.addAction("Save as &HTML…", lambda: self._save_report("html"))
        self.addAction("&Copy Sheet", "Ctrl+Shift+P", self._copy_sheet)
        self.addSeparator()
        self.addAction("Save &View as PNG or SVG…", self._save_view)
        self.addAction("Copy V&iew", "Ctrl+Shift+V", self._copy_view)
        self.addSeparator()
        self._csv = self.addAction("Save &Table as CSV…", lambda: self._tables()[0].save_csv())
        self.addAction("Save T&race for Perfetto…", self._save_trace)
        self.aboutToShow.connect(lambda: self._csv.setEnabled(bool(self._tables())))

    def _report(self) -> Report:
        assert self._document.run
        return run_report(self._document.run, self._document.profile.runs, self._document.limits)

    def _tables(self) -> list[Table]:
        return [table for table in self._tabs.currentWidget().findChildren(Table) if table.isVisible()]

    def _save(self, what: str, suffixes: Sequence[str], write: Callable[[Path], object]) -> None:
        run = self._document.run
        assert run
        if path := save_as(self._tabs, f"{run.model_name or ''} {run.label} {what}", suffixes, write):
            self.done.emit(f"Saved {path}")

    def _save_report(self, suffix: str) -> None:
        self._save("report", [suffix], lambda path: self._writer.write_report(self._report(), path, theme.current))

    def _save_other(self, report: Report) -> None:
        suffixes = ["html", "pdf", "png", "svg"]
        self._save("comparison", suffixes, lambda path: self._writer.write_report(report, path, theme.current))

    def _save_trace(self) -> None:
        self._save("trace", ["json"], lambda path: self._writer.write_trace(self._document.profile.runs, path))

    def _copy_sheet(self) -> None:
        QApplication.clipboard().setImage(self._writer.sheet_image(self._report(), theme.current))
        self.done.emit("Copied the sheet.")

    def _draw_view(self, painter: QPainter) -> None:
        idle_queue.finish()
        pictures.of_widget(self._tabs.currentWidget())(painter)

    def _save_view(self) -> None:
        name, size = self._tabs.tabText(self._tabs.currentIndex()).lower(), self._tabs.currentWidget().size()
        self._save(name, ["png", "svg"], lambda path: pictures.save(path, size, self._draw_view))

    def _copy_view(self) -> None:
        QApplication.clipboard().setImage(pictures.raster(self._tabs.currentWidget().size(), self._draw_view))
        self.done.emit("Copied the view.")
