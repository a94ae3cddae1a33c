"""The status bar: what the worker is doing, and how far it is."""

from __future__ import annotations

from PySide6.QtWidgets import QProgressBar, QSizePolicy, QStatusBar

from passlens.profile.events import Progress
from passlens_app.window.widgets.labels import label


class Status(QStatusBar):
    def __init__(self) -> None:
        super().__init__()
        self.text = label()
        self.text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedSize(220, 12)
        self.addWidget(self.text, 1)
        self.addPermanentWidget(self.bar)
        self.bar.hide()

    def say(self, text: str) -> None:
        self.text.setText(f" {text}")
        self.bar.hide()

    def show_progress(self, mode: str, progress: Progress) -> None:
        count = f" · {progress.done:,} of {progress.total:,} candidates" if progress.total else ""
        self.text.setText(f" {mode}: {progress.activity}{count}")
        # Never Qt's busy animation, which would take a core's time from what is being measured.
        self.bar.setRange(0, progress.total or 1)
        self.bar.setValue(progress.done or 0)
        self.bar.show()
