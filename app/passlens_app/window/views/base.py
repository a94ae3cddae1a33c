"""The base class of the views, and their splitter."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSplitter, QStackedLayout, QVBoxLayout, QWidget

from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Run
from passlens.profile.text.findings import alarms
from passlens_app.window import event_errors, idle_queue
from passlens_app.window.document import Document
from passlens_app.window.views.experimenting import AttemptBar, add_experiments
from passlens_app.window.widgets.banner import Banner
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.table import Table

_NOT_COMPILED = "Nothing is compiled yet. Press Compile for the chosen mode, or Sweep for all three."


class BaseView(QWidget):
    """A view that follows the document, refreshes only while it is visible, and explains why it is empty."""

    title: ClassVar[str]
    has_banner: ClassVar[bool] = True  # False for a view that lists the run's warnings itself
    has_attempt_bar: ClassVar[bool] = True

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document = document
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # otherwise switching to a view would focus its filter
        self.summary = label(wrap=True)
        self.notice = label(faint=True, wrap=True)
        self.notice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._content = QWidget()
        self.body = QVBoxLayout(self._content)
        self.body.setContentsMargins(8, 8, 8, 8)
        self.body.setSpacing(8)
        self.body.addWidget(self.summary)
        self.source = label(bold=True, wrap=True)
        self.source.setContentsMargins(8, 6, 8, 0)
        self.banner, self.attempt = Banner(), AttemptBar(document)
        self._pages, layout = QStackedLayout(), QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.source)
        layout.addWidget(self.attempt)
        layout.addWidget(self.banner)
        layout.addLayout(self._pages, 1)
        self._pages.addWidget(self.notice)
        self._pages.addWidget(self._content)
        self._stale = True
        document.runs_changed.connect(self._runs_changed)
        document.selection_changed.connect(self._selection_changed)

    def why_empty(self, run: Run) -> str | None:
        """Returns the message to show instead of the view, or None if the view has content."""
        return None

    def show_model(self) -> bool:
        """Shows a model that has no run yet. Returns whether this view has anything to show for it."""
        return False

    def show_run(self, run: Run) -> None:
        raise NotImplementedError

    def show_selection(self, run: Run) -> None:
        pass

    def shown_runs(self, run: Run) -> list[Run]:
        """Returns the runs that the view shows. Any that came from a log is named above the view and on its charts."""
        return [run]

    def alarms(self, run: Run) -> list[str]:
        """Returns the warnings for the banner above the view."""
        shown, runs = self.shown_runs(run), self.document.profile.runs
        if len(shown) == 1:
            return [alarm.text for alarm in alarms(run, runs)]
        named = sorted(zip(run_names(shown), shown, strict=True), key=lambda pair: pair[1] is not run)
        return [f"{name}: {alarm.text}" for name, each in named for alarm in alarms(each, runs)]

    def offer_experiments(self) -> None:
        """Adds experiments to the right-click menus of all the view's charts and tables. Call it once they exist."""
        sources: list[Chart | Table] = [*self.findChildren(Chart), *self.findChildren(Table)]
        for source in sources:
            source.menu_opening.connect(partial(add_experiments, self.document))

    def arrange(self, top: QWidget, bottom: QWidget, share: float = 0.58) -> None:
        """Stacks two widgets in a splitter. `share` is the top one's fraction of the height."""
        splitter = split(Qt.Orientation.Vertical, top, bottom)
        splitter.setSizes([round(10_000 * share), round(10_000 * (1 - share))])
        self.body.addWidget(splitter, 1)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if self._stale:
            self.refresh()
        else:
            with event_errors.reported(self._show_notice):
                self._selection_changed()

    def refresh(self) -> None:
        self._stale = not self.isVisible()
        if not self._stale:
            with event_errors.reported(self._show_notice):  # so that the last run's figures are not left standing
                self._show_document()

    def _show_notice(self, text: str | None) -> None:
        """Shows a message in place of the view's content, or the content again if there is none."""
        self.notice.setText(text or "")
        self._pages.setCurrentWidget(self.notice if text else self._content)

    def _show_document(self) -> None:
        run = self.document.run
        if run is not None:
            reason = self.why_empty(run)
        elif self.document.model:
            reason = None if self.show_model() else _NOT_COMPILED
        else:
            reason = "Open a model or a profile. The File menu has samples and a recorded GPU example."
        self._show_notice(reason)
        if run and not reason:
            self.show_run(run)
            self.show_selection(run)
        sources = dict.fromkeys(each.source for each in (self.shown_runs(run) if run else ()) if each.source)
        self.source.setText(f"Source: {'; '.join(sources)}" if sources else "")
        self.source.setVisible(bool(sources))
        self.attempt.show_run(run if self.has_attempt_bar else None)
        self.banner.show_texts(self.alarms(run) if run and self.has_banner else [])
        for chart in self.findChildren(Chart):
            chart.source = self.source.text()

    def _runs_changed(self) -> None:
        if idle_queue.is_deferring and self.isVisible():
            self._stale = True
            idle_queue.later(self, self._catch_up)
        else:
            self.refresh()

    @idle_queue.deferring()
    def _catch_up(self) -> None:
        if self._stale:
            self.refresh()

    @property
    def _is_current(self) -> bool:
        return self.isVisible() and not self._stale

    def _selection_changed(self) -> None:
        if self._is_current and self.document.run and self._pages.currentWidget() is self._content:
            self.show_selection(self.document.run)


def split(orientation: Qt.Orientation, *parts: QWidget) -> QSplitter:
    """Returns a splitter that gives its parts equal sizes, ignoring their size hints."""
    splitter = QSplitter(orientation, childrenCollapsible=False, handleWidth=8)
    for part in parts:
        splitter.addWidget(part)
    splitter.setSizes([10_000] * len(parts))
    return splitter
