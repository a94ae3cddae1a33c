"""The bar along the top: what to compile for, and the buttons that start and stop it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QComboBox, QSlider, QToolBar

from passlens.kernels.architecture import GPUS
from passlens.options import Mode, Precision
from passlens_app.window.widgets.labels import label


class CompileBar(QToolBar):
    def __init__(self, before: Sequence[QAction], after: Sequence[QAction]) -> None:
        super().__init__("Compile", movable=False, toolButtonStyle=Qt.ToolButtonStyle.ToolButtonTextOnly)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.target, self.precision = QComboBox(minimumContentsLength=24), QComboBox()
        self.mode = QSlider(Qt.Orientation.Horizontal)
        self.mode.setRange(0, 100)
        self.mode.setValue(50)
        self.mode.setSingleStep(50)
        self.mode.setPageStep(50)
        self.mode.setFixedWidth(110)
        self.mode.setToolTip("0 to 25 is eager, 26 to 75 balanced, 76 to 100 max")
        self._mode_name = label(bold=True)
        self._mode_name.setMinimumWidth(self.fontMetrics().horizontalAdvance("balanced") + 12)
        self.precision.addItems(list(Precision))
        self.set_devices(None)
        self.addActions(before)
        for title, widgets in (
            ("Target", [self.target]),
            ("Precision", [self.precision]),
            ("Mode", [self.mode, self._mode_name]),
        ):
            self.addSeparator()
            for widget in (label(title, faint=True), *widgets):
                self.addWidget(widget)
        self.addSeparator()
        self.addActions(after)
        self.setStyleSheet("QToolBar { spacing: 6px; padding: 3px; }")
        self.mode.valueChanged.connect(self._name_mode)
        self._name_mode()

    def choices(self) -> dict[str, Any]:
        """As `Options` takes them."""
        return {
            "target": self.target.currentData(),
            "precision": self.precision.currentText(),
            "mode": self.mode.value(),
        }

    def set_devices(self, diagnosis: dict[str, Any] | None) -> None:
        """Lists the targets, given what `passlens doctor` found."""
        found = {
            check["target"]: check["detail"].split(",")[0]
            for check in (diagnosis or {}).get("checks", ())
            if check["target"]
        }
        entries = {"auto": f"auto ({diagnosis['auto']})" if diagnosis and diagnosis["auto"] else "auto"}
        entries |= {name: f"{device} · {name}" for name, device in found.items()}
        entries |= {"cpu": entries.get("cpu", "cpu"), "interpreter": "interpreter · results only"}
        for name in (f"{arch.platform}:{arch.name}" for arch in GPUS.values()):
            entries.setdefault(name, f"{name} · compile only")
        chosen = self.target.currentData()
        self.target.clear()
        for name, text in entries.items():
            self.target.addItem(text, name)
        self.target.setCurrentIndex(max(self.target.findData(chosen), 0))

    def _name_mode(self) -> None:
        self._mode_name.setText(Mode.parse(self.mode.value()))
