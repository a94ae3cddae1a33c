"""The drop-down list that switches the Layers and Kernels views between a step and the prompt."""

from __future__ import annotations

from PySide6.QtWidgets import QComboBox

from passlens.profile.analysis.prompt import prompt_of
from passlens.profile.record import Run
from passlens.profile.text.generation import prompt_text, step_text
from passlens_app.window.document import Document


class PhaseList(QComboBox):
    def __init__(self, document: Document) -> None:
        super().__init__(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self._document = document
        self.setAccessibleName("Show a step or the prompt")
        self.addItems(["", ""])
        self.activated.connect(lambda index: document.show_prompt(index == 1))
        self.hide()

    def show_run(self, run: Run | None) -> None:
        """Names the run's step and prompt. The list is hidden for a run that has no prompt."""
        self.setVisible(bool(run and prompt_of(run)))
        if run and run.generation:
            for index, describe in enumerate((step_text, prompt_text)):
                self.setItemText(index, describe(run.generation).capitalize())
            self.setCurrentIndex(int(self._document.shows_prompt))
