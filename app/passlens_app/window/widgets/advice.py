"""The Overview's advice: the conclusion, the ranked actions with their buttons, and the folded findings."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import (
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from passlens.profile.advice import Action, Basis
from passlens.profile.record import Run, RunState
from passlens.profile.text.findings import Finding
from passlens_app.jobs.repeating import model_is_newer, why_not_here
from passlens_app.presentation import colours
from passlens_app.presentation.advice import Opening, ShownAction, shell_line
from passlens_app.window import theme
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import ElidedLabel, escaped, label, link, rich_label, tooltip

_BUTTON_WIDTH = 84
_INPUTS = "inputs"  # the kind of action that the Inputs panel carries out
_WHILE_RUNNING = "The conclusion and what to change will be here when the run has ended."
_NEWER_MODEL = "The model's file is newer than this run. If it has changed, compile again before you try an action."


def _coloured(text: str, colour: str, bold: bool = False) -> str:
    return text and f'<span style="color:{colour}{"; font-weight:600" if bold else ""}">{escaped(text)}</span>'


class ActionRow(QFrame):
    """One action: what to change, what is expected and was measured, and a button for the next step."""

    def __init__(self, document: Document, number: int, explain: Callable[[Finding], None]) -> None:
        super().__init__()
        self.setObjectName("action")
        self._document = document
        self._run: Run
        self.action: Action
        self._press: Callable[[], object]
        self.text, self.button = rich_label(), QPushButton()
        self.button.setMinimumWidth(_BUTTON_WIDTH)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.again, self.copy, self.why = link("Try again"), link("Copy command"), link("Why?")
        self.why.setSizePolicy(_keeping_its_place(self.why))
        self.button.setSizePolicy(_keeping_its_place(self.button))
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 4, 0, 3)
        row.setSpacing(10)
        rank = label(str(number), bold=True, faint=True)
        rank.setMinimumWidth(10)  # digits differ in width
        row.addWidget(rank, alignment=Qt.AlignmentFlag.AlignTop)
        row.addWidget(self.text, 1)
        for widget in (self.again, self.copy, self.why, self.button):
            row.addWidget(widget)
        self.button.clicked.connect(lambda: self._press())
        self.again.clicked.connect(self._try)
        self.copy.clicked.connect(lambda: document.copy_wanted.emit(shell_line(self.action.command or ())))
        self.why.clicked.connect(lambda: explain(self.action.why))

    def show_action(self, shown: ShownAction, run: Run, reason: str) -> None:
        document, action = self._document, shown.source
        self.action, self._run = action, run
        running = any((each.of_run, each.kind) == (run.identity, action.kind) for each in document.attempts)
        refusal = document.why_not_try(run)
        self.text.setText(_page(shown, reason, running))
        self.why.setVisible(action.why.evidence is not None)
        self.why.setToolTip(tooltip(action.why.text))
        done_here = (action.can_try or action.kind == _INPUTS) and why_not_here(run) is None
        self.copy.setVisible(action.command is not None and not done_here)
        self.copy.setToolTip(tooltip(shell_line(action.command or ())))
        self.again.setVisible(action.basis is Basis.TRIED and action.can_try and not refusal)
        if running:
            self._offer("Cancel", document.cancel_wanted.emit, "Stop, and keep what was measured.")
        elif (result := action.result) is not None:
            self._offer("Compare", lambda: document.compare(run, result), "Compare the run that has this change.")
        elif action.kind == _INPUTS:
            self._offer("Inputs", document.inputs_wanted.emit, "Type input values, or choose a file.")
        elif action.can_try:
            times = "" if action.times == 1 else f" It takes {action.times} runs, and the last one counts."
            tip = f"Repeat this run with the change, as a new run.{times}\n{shell_line(action.command or ())}"
            self._offer("Try it", self._try, f"It cannot be tried now: {refusal}." if refusal else tip, not refusal)
        else:
            self.button.hide()

    def _offer(self, text: str, press: Callable[[], object], tip: str, enabled: bool = True) -> None:
        self._press = press
        self.button.setText(text)
        self.button.setToolTip(tooltip(tip))
        self.button.setEnabled(enabled)
        self.button.show()

    def _try(self) -> None:
        self._document.try_wanted.emit(self._run, [self.action], False)


def _page(shown: ShownAction, reason: str, running: bool) -> str:
    """Returns an action as rich text. Its reason takes the place of a prediction that it lacks."""
    colour = theme.current.tone(colours.GREEN if shown.stands else colours.RED)
    outcome = _coloured("Trying it…", theme.current.link, True) if running else _coloured(shown.measured, colour, True)
    later = " The first compile gains nothing." if shown.expected and shown.source.times > 1 else ""
    expected, how = (_coloured(text, theme.current.faint) for text in (shown.expected + later or reason, shown.how))
    lines = [_coloured(shown.text, theme.current.text, True), expected, outcome, how]
    if shown.command and not shown.source.can_try and shown.source.kind != _INPUTS:
        lines.append(f"<code>{escaped(shell_line(shown.command))}</code>")
    return "<br>".join(filter(None, lines))


def _keeping_its_place(widget: QWidget) -> QSizePolicy:
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    return policy


class AdvicePanel(QScrollArea):
    """Shows what a run comes to. Failures always show; warnings, findings and further actions fold away."""

    explained = Signal(Finding)  # the user wants to see a finding's evidence

    def __init__(self, document: Document) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setObjectName("advice")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self._document = document
        self._shown: tuple[Run, Opening] | None = None
        self._most_height = 0
        self.findings: Sequence[Finding] = ()
        self.rows: list[ActionRow] = []
        self.failures, self.folded = rich_label(), rich_label()
        self.conclusion, self.note = label(wrap=True), label(faint=True, wrap=True)
        self.warning, self.fold = ElidedLabel(), link("")
        self._actions = QVBoxLayout()
        self._lay_out()
        self.fold.toggled.connect(self.refresh)
        for listing in (self.failures, self.folded):
            listing.linkActivated.connect(lambda number: self.explained.emit(self.findings[int(number)]))
        document.busy_changed.connect(self.refresh)
        document.returned_to.connect(self.refresh)

    def show_advice(self, run: Run, advice: Opening) -> None:
        self._shown, self.findings = (run, advice), [*advice.failures, *advice.warnings, *advice.findings]
        self.refresh()

    def refresh(self) -> None:
        if self._shown is None:
            return
        run, advice = self._shown
        unfolded, is_running = self.fold.isChecked(), run.state is RunState.RUNNING
        _set_text(self.conclusion, advice.conclusion)
        self._show_actions(run, advice, advice.actions if unfolded else advice.top)
        _set_text(self.note, _WHILE_RUNNING if is_running else _note(run, advice))
        numbered = list(enumerate(self.findings))
        _set_text(self.failures, _listing(numbered[: len(advice.failures)], urgent=True))
        _set_text(self.folded, _listing(numbered[len(advice.failures) :]) if unfolded else "")
        self.fold.setText(f"{'Hide' if unfolded else 'Show'} {advice.folded}")
        self.fold.setVisible(bool(advice.folded))
        self.warning.show_text(advice.warnings[0].text if advice.warnings and not unfolded else "")
        self._fit()

    def limit_height(self, height: int) -> None:
        self._most_height = height
        self._fit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def _lay_out(self) -> None:
        page = QWidget()
        self.conclusion.setObjectName("conclusion")
        self.conclusion.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.warning.setObjectName("warning")
        self.fold.setCheckable(True)
        last_line = QHBoxLayout()
        last_line.addWidget(self.warning, 1)
        last_line.addWidget(self.fold)
        self._actions.setSpacing(0)
        self._column = column = QVBoxLayout(page)
        column.setContentsMargins(10, 8, 10, 6)
        column.setSpacing(5)
        column.addWidget(self.failures)
        column.addWidget(self.conclusion)
        column.addLayout(self._actions)
        column.addWidget(self.note)
        column.addLayout(last_line)
        column.addWidget(self.folded)
        self.setWidget(page)

    def _show_actions(self, run: Run, advice: Opening, actions: Sequence[ShownAction]) -> None:
        while len(self.rows) < len(actions):
            self.rows.append(ActionRow(self._document, len(self.rows) + 1, self.explained.emit))
            self._actions.addWidget(self.rows[-1])
        for row, action in zip(self.rows, actions, strict=False):
            row.show_action(action, run, advice.reason(action))
        for number, row in enumerate(self.rows):
            row.setVisible(number < len(actions))

    def _fit(self) -> None:
        """Makes the panel as tall as its content, up to its limit. The rest scrolls."""
        for layout in self.findChildren(QLayout):  # each would keep its old height until the next turn of events
            layout.invalidate()
        frame = 2 * self.frameWidth()
        wanted = max(self._column.totalHeightForWidth(self.width() - frame), self._column.totalMinimumSize().height())
        self.setFixedHeight(min(wanted + frame, self._most_height))


def _note(run: Run, advice: Opening) -> str:
    """Says why the run's actions cannot be tried here, or why trying them may mislead."""
    if not any(action.source.can_try and action.source.result is None for action in advice.top):
        return ""
    if reason := why_not_here(run):
        return f"These cannot be tried here, because {reason}. Copy a command, and run it where the run was made."
    return _NEWER_MODEL if model_is_newer(run) else ""


def _set_text(widget: QLabel, text: str) -> None:
    widget.setText(text)
    widget.setVisible(bool(text))


def _listing(numbered: Sequence[tuple[int, Finding]], urgent: bool = False) -> str:
    """Returns findings as an HTML table. A link's target is its finding's number."""
    rows = []
    for number, finding in numbered:
        colour = theme.current.tone(colours.RED) if finding.alarming else theme.current.text
        mark = _coloured("!", colour, bold=True) if finding.alarming else _coloured("•", theme.current.faint)
        anchor = f'<a href="{number}" style="text-decoration:none">{finding.evidence}&nbsp;›</a>'
        cells = f'<td width="12">{mark}</td><td>{_coloured(finding.text, colour, urgent)}</td>'
        rows.append(f'<tr>{cells}<td align="right" width="72">{anchor if finding.evidence else ""}</td></tr>')
    return f'<table width="100%" cellpadding="2" cellspacing="0">{"".join(rows)}</table>' if rows else ""
