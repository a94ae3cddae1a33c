"""A drop-down list whose entries carry remarks."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QStyle, QStyleOptionComboBox


class RemarkedList(QComboBox):
    """Lists entries of the form "name · remark". While it is closed, it shows only the name."""

    def __init__(self, characters: int) -> None:
        super().__init__(minimumContentsLength=characters, maxVisibleItems=24)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def initStyleOption(self, option: QStyleOptionComboBox) -> None:
        super().initStyleOption(option)
        field = self.style().subControlRect(
            QStyle.ComplexControl.CC_ComboBox, option, QStyle.SubControl.SC_ComboBoxEditField, self
        )
        name = option.currentText.partition(" · ")[0]
        option.currentText = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, field.width() - 2)

    def showPopup(self) -> None:
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 24)
        super().showPopup()
