"""The button that reads a run's hardware counters."""

from __future__ import annotations

from PySide6.QtWidgets import QPushButton

from passlens.profile.advice import Action
from passlens.profile.record import Run
from passlens_app.presentation import counter_runs
from passlens_app.window.document import Document
from passlens_app.window.widgets.labels import tooltip

_MEANING = (
    "Builds the same kernels again as a new run, and reads their memory traffic, cache hit rates, tensor-core use, "
    "occupancy and stalls with Nsight Compute. They then show in this run too."
)


class CounterButton(QPushButton):
    """Starts the run that reads the counters, or cancels it. It is hidden where there is nothing to read."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._run: Run | None = None
        self._action: Action | None = None
        self.clicked.connect(self._press)
        document.busy_changed.connect(self._update)

    def show_run(self, run: Run, has_counters: bool) -> None:
        self._run, self._action = run, None if has_counters else counter_runs.counter_run(run)
        self._update()

    @property
    def _is_reading(self) -> bool:
        return any(attempt.text == counter_runs.TEXT for attempt in self._document.attempts)

    def _update(self) -> None:
        self.setVisible(self._action is not None)
        if self._action is None:
            return
        refusal = self._document.why_not_try(self._run)
        tip = f"{_MEANING} It cannot be done now: {refusal}." if refusal else _MEANING
        self.setText("Cancel" if self._is_reading else "Read Counters")
        self.setToolTip(tooltip("Stop reading the counters." if self._is_reading else tip))
        self.setEnabled(self._is_reading or not refusal)

    def _press(self) -> None:
        if self._is_reading:
            self._document.cancel_wanted.emit()
        else:
            self._document.try_wanted.emit(self._run, [self._action], False)
