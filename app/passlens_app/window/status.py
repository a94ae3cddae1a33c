"""The status bar, which shows the worker's activity and progress."""

from __future__ import annotations

import math
import time

from PySide6.QtWidgets import QProgressBar, QSizePolicy, QStatusBar

from passlens.profile.events import Progress
from passlens_app.window.widgets.labels import label


class StatusBar(QStatusBar):
    def __init__(self) -> None:
        super().__init__(sizeGripEnabled=False)
        self.text = label(faint=True)
        self.text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.text.setIndent(6)
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedSize(220, 8)
        self.addWidget(self.text, 1)
        self.addPermanentWidget(self.bar)
        self.setContentsMargins(0, 0, 8, 0)
        self.bar.hide()
        # The current phase, with the time and the count at which it was first seen.
        self._phase: tuple[object, float, int] = None, 0.0, 0

    def say(self, text: str, fraction: float | None = None) -> None:
        self.text.setText(" ".join(text.split()))
        # Qt's busy animation is avoided, since it would take CPU time from the measurement.
        self.bar.setValue(round((fraction or 0) * 100))
        self.bar.setVisible(fraction is not None)

    def show_progress(self, heading: str, progress: Progress) -> None:
        text, done, total = f"{heading}: {progress.activity}", progress.done or 0, progress.total
        if (phase := (progress.activity.partition(" ")[0], total)) != self._phase[0]:
            self._phase = phase, time.monotonic(), done
        if total:
            text += f" · {done:,} of {total:,} candidates"
            spent, steps = time.monotonic() - self._phase[1], done - self._phase[2]
            if spent > 1 and steps > 2:
                text += f" · about {math.ceil(spent / steps * (total - done))} s left in this step"
        self.say(text, done / total if total else 0)
