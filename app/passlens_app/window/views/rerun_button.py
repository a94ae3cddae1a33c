"""A button that repeats the shown run, to measure something more."""

from __future__ import annotations

from PySide6.QtWidgets import QPushButton

from passlens.profile.advice import Action
from passlens.profile.record import Run
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import tooltip


class RerunButton(QPushButton):
    """Starts an action's run, or cancels it. It is hidden if there is no action.

    With `shows_result`, the window turns to the new run.
    """

    def __init__(self, document: Document, title: str, meaning: str, shows_result: bool) -> None:
        super().__init__()
        self._document, self._title, self._meaning, self._shows_result = document, title, meaning, shows_result
        self._run: Run | None = None
        self._action: Action | None = None
        self.clicked.connect(self._press)
        document.busy_changed.connect(self._update)

    def offer(self, run: Run | None, action: Action | None) -> None:
        self._run, self._action = run, action
        self._update()

    @property
    def _is_running(self) -> bool:
        return any(self._action and attempt.text == self._action.text for attempt in self._document.attempts)

    def _update(self) -> None:
        self.setVisible(self._action is not None)
        if self._action is None:
            return
        refusal = self._document.why_not_try(self._run)
        tip = f"{self._meaning} It cannot be done now: {refusal}." if refusal else self._meaning
        self.setText("Cancel" if self._is_running else self._title)
        self.setToolTip(tooltip("Stop this run." if self._is_running else tip))
        self.setEnabled(self._is_running or not refusal)

    def _press(self) -> None:
        if self._is_running:
            self._document.cancel_wanted.emit()
        else:
            self._document.try_wanted.emit(self._run, [self._action], self._shows_result)
