"""The button that reads a run's hardware counters."""

from __future__ import annotations

from passlens.profile.record import Run
from passlens_app.presentation import counter_runs
from passlens_app.window.document import Document
from passlens_app.window.views.rerun_button import RerunButton

_MEANING = (
    "Builds the same kernels again as a new run, and reads their memory traffic, cache hit rates, tensor-core use, "
    "occupancy and stalls with Nsight Compute. They then show in this run too."
)


class CounterButton(RerunButton):
    """Starts the run that reads the counters, or cancels it. It is hidden where there is nothing to read."""

    def __init__(self, document: Document) -> None:
        super().__init__(document, "Read Counters", _MEANING, shows_result=False)

    def show_run(self, run: Run, has_counters: bool) -> None:
        self.offer(run, None if has_counters else counter_runs.counter_run(run))
