"""The Compare view, which shows what changed between two runs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QPushButton, QTabWidget, QWidget

from passlens.profile.advice import base_of
from passlens.profile.analysis.run_names import run_names
from passlens.profile.diff.changes import Change
from passlens.profile.diff.comparison import Comparison, pair_runs
from passlens.profile.diff.layer_errors import ErrorChange, error_changes
from passlens.profile.record import Profile, Run
from passlens.profile.text import diff_tables as rows
from passlens.profile.text import facts
from passlens.profile.text.differences import differences
from passlens.profile.text.verdict import verdict
from passlens_app.presentation import comparison as content
from passlens_app.presentation import layer_errors
from passlens_app.presentation.figures import Tiles
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.tables import Row
from passlens_app.window.document import Document
from passlens_app.window.loading import Loading
from passlens_app.window.views.base import BaseView, split
from passlens_app.window.widgets.charts import Chart
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.table import Table

_TABS = {
    "Passes": rows.PASSES,
    "Tuning": rows.PROBLEMS,
    "Kernels": rows.KERNELS,
    "Layers": rows.LAYERS,
    "Prompt": rows.PROMPT_LAYERS,
}
_ERRORS = layer_errors.CHANGES_TITLE
_ALONE = "There is no other run to compare with.\nCompile again, or open a profile or a log as the baseline."


class CompareView(BaseView):
    """Compares the current run with a baseline: another run of the profile, or one from a file."""

    title = "Compare"
    has_attempt_bar = False

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.comparison: Comparison | None = None
        self._outside: list[tuple[str, Run]] = []
        self._baselines: list[Run] = []
        self._listings: list[tuple[str, list[Change]]] = []
        self._leading = rows.PASSES  # the first non-empty listing; the view switches to it when it changes
        self._loading = Loading(self)
        self.base_box, self.new_box = QComboBox(), QComboBox()
        self.open_button, self.save_button = QPushButton("Open Baseline…"), QPushButton("Save Comparison…")
        self.message, self.caveats = label(wrap=True), label(faint=True, wrap=True)
        self.headline, self.causes, self.largest = Chart(), Chart(), Chart()
        self.tables = [Table(content.CHANGES, f"Filter {name.lower()}", tree=True) for name in _TABS]
        self.differences, self.tabs = Table(content.DIFFERENCES, "Filter differences"), QTabWidget()
        self.errors = Table(layer_errors.ERROR_CHANGES, "Filter layers")
        self._error_changes: list[ErrorChange] = []
        self._lay_out()

        self.base_box.activated.connect(self._choose_baseline)
        self.new_box.activated.connect(lambda number: document.show_run(document.profile.runs[number]))
        self.open_button.clicked.connect(self._ask_for_baseline)
        self.save_button.clicked.connect(self._ask_to_save)
        self.tabs.currentChanged.connect(self._show_largest)
        self.largest.picked.connect(document.select)
        for table in (*self.tables[1:], self.errors):
            table.picked.connect(self._select)
        self._loading.progressed.connect(lambda fraction: self._say(f"Reading the baseline: {fraction:.0%}"))
        self._loading.failed.connect(lambda message, _: self._say(message))
        self._loading.loaded.connect(self._baseline_loaded)

    def open_baseline(self, path: Path) -> None:
        self._loading.start([path])

    def show_run(self, run: Run) -> None:
        runs = self.document.profile.runs
        own = list(zip(run_names(runs), runs, strict=True))
        choices = [(name, other) for name, other in own + self._outside if other is not run]
        self._baselines = [other for _, other in choices]
        base = self._baseline(run)
        _fill(self.new_box, own, run)
        _fill(self.base_box, choices, base)
        self.comparison = comparison = None if base is None else Comparison(base, run)
        for widget in (self.summary, self.headline, self._details, self.save_button):
            widget.setVisible(comparison is not None)
        self._alone.setVisible(comparison is None)
        # The sources and the warnings are already shown above the view.
        caveats = rows.caveats(comparison, with_sources=False, with_warnings=False) if comparison else []
        if comparison and (comparison.base.layer_errors or run.layer_errors):
            caveats += layer_errors.comparison_notes(comparison.base, run)
        self.caveats.setText(" ".join(caveats))
        self.caveats.setVisible(bool(self.caveats.text()))
        if comparison:
            self._show(comparison)

    def show_selection(self, run: Run) -> None:
        selection = self.document.selection
        self.tables[1].show_key(Selection(None, selection.problem, selection.config))
        self.tables[2].show_key(Selection(problem=selection.problem))
        for table in (*self.tables[3:], self.errors):
            table.show_key(selection)
        self.largest.show_key(selection, Selection(problem=selection.problem))

    def shown_runs(self, run: Run) -> list[Run]:
        return [self.comparison.base, run] if self.comparison else [run]

    def alarms(self, run: Run) -> list[str]:
        return (
            [alarm.text for alarm in content.both_alarms(self.comparison)] if self.comparison else super().alarms(run)
        )

    def _lay_out(self) -> None:
        choosing = QHBoxLayout()
        for name, box in (("Baseline", self.base_box), ("New", self.new_box)):
            box.setAccessibleName(f"{name} run")
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            choosing.addWidget(label(name))
            choosing.addWidget(box, 1)
        choosing.addWidget(self.open_button)
        choosing.addWidget(self.save_button)
        self.body.insertLayout(0, choosing)
        self.body.insertWidget(1, self.message)
        self.message.hide()
        self.summary.setFont(label(bold=True).font())
        self.summary.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._alone = label(_ALONE, faint=True, wrap=True)
        self._alone.setAlignment(Qt.AlignmentFlag.AlignCenter)
        for name, table in zip((*_TABS, "Differences"), (*self.tables, self.differences), strict=True):
            self.tabs.addTab(table, name)
        self.tabs.addTab(self.errors, "Errors")
        self._details: QWidget = split(
            Qt.Orientation.Vertical, split(Qt.Orientation.Horizontal, self.causes, self.largest), self.tabs
        )
        for widget, stretch in ((self.caveats, 0), (self.headline, 0), (self._details, 1), (self._alone, 1)):
            self.body.addWidget(widget, stretch)

    def _baseline(self, run: Run) -> Run | None:
        """Returns the chosen baseline, the run whose action this one tried, or else the nearest run.

        Of the nearest, it prefers the same workload and earlier runs.
        """
        if any(other is self.document.baseline for other in self._baselines):
            return self.document.baseline
        if base := base_of(run, self.document.profile.runs):
            return base
        position = next(number for number, other in enumerate(self.document.profile.runs) if other is run)
        nearest = self._baselines[:position][::-1] + self._baselines[position:]
        alike = [other for other in nearest if other.workload.key == run.workload.key]
        return next(iter(alike or nearest), None)

    def _show(self, comparison: Comparison) -> None:
        self.summary.setText(verdict(comparison))
        self.headline.show_figure(Tiles("Headline figures", content.headline_tiles(comparison)))
        self.causes.show_figure(content.causes_figure(comparison))
        listings = rows.listings(comparison)
        self._listings = [(title, listings.get(title, [])) for title in _TABS.values()]
        self.tabs.setTabVisible(list(_TABS).index("Prompt"), rows.PROMPT_LAYERS in listings)
        aliases = {**Layers.of(comparison.base).aliases, **Layers.of(comparison.new).aliases}
        for table, (_, changes) in zip(self.tables, self._listings, strict=True):
            table.set_rows(_rows(changes, (), aliases))
        self.differences.set_rows([Row(entry[0], entry) for entry in differences(comparison).items()])
        self.tabs.setTabText(len(_TABS), f"Differences ({len(differences(comparison))})")
        self._error_changes = error_changes(comparison.base, comparison.new)
        self.errors.set_rows([Row(Selection(layer=change.layer), change) for change in self._error_changes])
        self.tabs.setTabVisible(self.tabs.indexOf(self.errors), bool(self._error_changes))
        pages = {**dict(zip(_TABS.values(), self.tables, strict=True)), _ERRORS: self.errors}
        filled = {_ERRORS: self._error_changes, **listings}
        leading = next((title for title, changes in filled.items() if changes), rows.PASSES)
        if leading != self._leading:
            self._leading = leading
            self.tabs.setCurrentWidget(pages[leading])
        self._show_largest()

    def _show_largest(self) -> None:
        if self.tabs.currentWidget() is self.errors:
            self.largest.show_figure(layer_errors.error_changes_figure(self._error_changes))
        elif self._listings:
            self.largest.show_figure(content.changes_figure(*self._listings[self.tabs.currentIndex() % len(_TABS)]))

    def _select(self, key: object) -> None:
        if isinstance(key, Selection):
            self.document.select(key)

    def _say(self, text: str) -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))

    def _choose_baseline(self, number: int) -> None:
        self.document.baseline = self._baselines[number]
        self.refresh()

    def _baseline_loaded(self, profile: Profile, paths: Sequence[Path]) -> None:
        if not profile.runs:
            self._say(f"{paths[0]} holds no runs. Choose another file.")
            return
        self._say("")
        names = zip(run_names(profile.runs), profile.runs, strict=True)
        self._outside = [(name if run.source else f"{paths[0].name}: {name}", run) for name, run in names]
        alike = pair_runs(profile.runs, [self.document.run]) if self.document.run else []
        self.document.baseline = alike[0].base if alike else facts.usual_run(profile.runs)
        self.refresh()

    def _ask_for_baseline(self) -> None:
        kinds = "Profiles and logs (*.passlens *.log *.txt *.json *.gz);;All files (*)"
        if name := QFileDialog.getOpenFileName(self, "Open Baseline", "", kinds)[0]:
            self.open_baseline(Path(name))

    def _ask_to_save(self) -> None:
        if self.comparison:
            self.document.report_wanted.emit(content.comparison_report([self.comparison]))


def _fill(box: QComboBox, choices: Sequence[tuple[str, Run]], current: Run | None) -> None:
    names = [name for name, _ in choices]
    if names != [box.itemText(number) for number in range(box.count())]:  # an open list survives a live update
        box.clear()
        box.addItems(names)
    box.setCurrentIndex(next((number for number, (_, run) in enumerate(choices) if run is current), -1))
    box.setEnabled(bool(names))


def _rows(changes: Sequence[Change], path: tuple[str, ...], aliases: Mapping[str, str]) -> list[Row]:
    result = []
    for change in changes:
        own = (*path, change.name)
        later = functools.partial(_rows, change.children, own, aliases) if change.children else None
        also = "" if change.layer else aliases.get(change.problem or "", "")
        result.append(Row(content.key_of(change) or own, change, later=later, aliases=also))
    return result
