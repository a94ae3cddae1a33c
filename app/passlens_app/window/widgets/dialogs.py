"""The buttons that the window's dialogs of settings share."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QDialog, QDialogButtonBox

_Button = QDialogButtonBox.StandardButton


def close_and_reset(dialog: QDialog, reset: Callable[[], object]) -> QDialogButtonBox:
    """Returns Close and Reset buttons. Enter presses Close, since it must not erase what was typed."""
    buttons = QDialogButtonBox(_Button.Close | _Button.Reset, parent=dialog)
    for button in buttons.buttons():
        button.setIcon(QIcon())  # the style sheet that takes stock icons away may come later
    buttons.rejected.connect(dialog.close)
    buttons.button(_Button.Reset).setAutoDefault(False)
    buttons.button(_Button.Reset).clicked.connect(lambda: reset())
    buttons.button(_Button.Close).setDefault(True)
    return buttons
