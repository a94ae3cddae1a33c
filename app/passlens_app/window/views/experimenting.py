"""Offers experiments in the views' right-click menus, measures the curve, and shows what a run tried."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

from PySide6.QtWidgets import QFrame, QHBoxLayout, QMenu, QPushButton

from passlens.profile.advice import base_of, experiment
from passlens.profile.analysis.run_names import run_names
from passlens.profile.record import Run, RunState
from passlens_app.presentation import curve_runs
from passlens_app.presentation.advice import shell_line
from passlens_app.presentation.experiments import Experiment, experiments, result_text
from passlens_app.presentation.selection import Selection
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import label, link, tooltip


def add_experiments(document: Document, menu: QMenu, key: Hashable) -> None:
    """Adds the experiments for a row or a mark to its menu. One that cannot be run is disabled, and says why."""
    selection = key if isinstance(key, Selection) or not isinstance(key, tuple) else key[0]
    if not isinstance(selection, Selection):
        return
    run = document.run
    for offered in experiments(run, document.layers, selection):
        refusal = offered.refusal or document.why_not_try(run)
        title = f"{offered.title} ({refusal})" if refusal else offered.title
        menu.addAction(title.replace("&", "&&"), partial(_start, document, run, offered)).setEnabled(not refusal)
        if run and not offered.refusal and (command := experiment(run, offered.text, offered.changes).command):
            menu.addAction("Copy Its Command", partial(document.copy_wanted.emit, shell_line(command)))


def _start(document: Document, run: Run | None, chosen: Experiment) -> None:
    if run is None:
        document.compile_wanted.emit(chosen.changes)
    else:
        document.try_wanted.emit(run, [experiment(run, chosen.text, chosen.changes)], True)


class CurveButton(QPushButton):
    """Starts a few runs with tuning budgets around the estimated knee of the curve, or cancels them."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._plan: curve_runs.CurveRuns | None = None
        self.clicked.connect(self._press)
        document.busy_changed.connect(self._update)

    def show_runs(self, runs: Sequence[Run]) -> None:
        self._plan = curve_runs.curve_runs(runs)
        self._update()

    @property
    def _is_measuring(self) -> bool:
        return any(attempt.kind == curve_runs.KIND for attempt in self._document.attempts)

    def _update(self) -> None:
        self.setVisible(self._plan is not None)
        if self._plan is None:
            return
        refusal = self._plan.actions and self._document.why_not_try(self._plan.base)
        tip = f"{self._plan.text} It cannot be done now: {refusal}." if refusal else self._plan.text
        self.setText("Cancel" if self._is_measuring else "Measure the Curve")
        self.setToolTip(tooltip("Stop, and keep what was measured." if self._is_measuring else tip))
        self.setEnabled(self._is_measuring or bool(self._plan.actions and not refusal))

    def _press(self) -> None:
        if self._is_measuring:
            self._document.cancel_wanted.emit()
        elif self._plan:
            self._document.try_wanted.emit(self._plan.base, self._plan.actions, False)


class AttemptBar(QFrame):
    """The line above a run that tried a change. It gives the result, and leads to the comparison and back."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.setObjectName("attempt")
        self._document = document
        self._runs: tuple[Run, Run] | None = None  # the run that was changed, and the one that tried the change
        self.text, self.back, self.compare = label(wrap=True), link("Back"), QPushButton("Compare")
        self.text.setMinimumWidth(1)
        row = QHBoxLayout(self)
        row.setContentsMargins(8, 3, 4, 3)
        row.addWidget(self.text, 1)
        row.addWidget(self.back)
        row.addWidget(self.compare)
        self.back.setToolTip("Show the run that this one changed")
        self.back.clicked.connect(lambda: self._runs and document.show_run(self._runs[0]))
        self.compare.clicked.connect(lambda: self._runs and document.compare(*self._runs))

    def show_run(self, run: Run | None) -> None:
        self.setVisible(bool(run and run.attempt))
        if run is None or run.attempt is None:
            return
        runs = self._document.profile.runs
        base = base_of(run, runs)
        self._runs = None if base is None else (base, run)
        verb = "Trying" if run.state is RunState.RUNNING else "Tried"
        if base is None:
            self.text.setText(f"{verb}: {run.attempt.text}. The run that it changed is not in this profile.")
        else:
            name = next(name for name, each in zip(run_names(runs), runs, strict=True) if each is base)
            self.text.setText(f"{verb} on {name}: {run.attempt.text}. {result_text(base, run)}".strip())
        self.back.setVisible(base is not None)
        self.compare.setVisible(base is not None)
        self.compare.setEnabled(run.state is not RunState.RUNNING)
