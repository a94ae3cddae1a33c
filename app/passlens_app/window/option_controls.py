"""The control for each kind of option: a check box, a spin box, a list of names, a file chooser or a text field."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QFileDialog,
    QHBoxLayout,
    QHeaderView,
    QLineEdit,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from passlens.errors import OptionError
from passlens.flags import kinds
from passlens.flags.declaration import Flag
from passlens_app.window.widgets.labels import tooltip

_SPIN_WIDTH = 130
_MOST_AMOUNT, _AMOUNT_DECIMALS = 1e9, 10
_FEW_NAMES = 4  # a list of no more names than this is as tall as its rows


class Control(QWidget):
    """Edits one option. Its state is what the settings store: a bool for a switch, and text for any other option."""

    changed = Signal()

    def __init__(self, flag: Flag) -> None:
        super().__init__()
        self.flag = flag
        self.setAccessibleName(flag.title)
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(0, 0, 0, 0)

    @property
    def state(self) -> Any:
        """What the user has entered. It is empty or False while the option has its default."""
        raise NotImplementedError

    def set_state(self, state: Any) -> None:
        raise NotImplementedError

    def value(self) -> Any:
        """Returns the option's value. Raises OptionError if what was entered is not valid."""
        return self._read(self.state) if self.state else self.flag.default

    def set_value(self, value: Any) -> None:
        self.set_state(" ".join(self.flag.words(value)[1::2]))

    def _read(self, text: str) -> Any:
        takes_several = self.flag.repeatable or self.flag.swept is not None
        return self.flag.read_for_sweep(text.split() if takes_several else [text], f"'{self.flag.title}'")


class SwitchControl(Control):
    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self.box = QCheckBox(flag.title)
        self.box.toggled.connect(self.changed)
        self._row.addWidget(self.box)

    @property
    def state(self) -> bool:
        return self.box.isChecked()

    def set_state(self, state: bool) -> None:
        self.box.setChecked(state)

    def value(self) -> bool:
        return bool(self.flag.default != self.state)

    def set_value(self, value: bool) -> None:
        self.set_state(value != self.flag.default)


class _SpinBox(QDoubleSpinBox):
    def textFromValue(self, value: float) -> str:
        return f"{value:.{_AMOUNT_DECIMALS}f}".rstrip("0").removesuffix(".")


class SpinControl(Control):
    """A spin box. For an option that has no default, the step below the least value means that it is not set."""

    def __init__(self, flag: Flag, least: float, most: float, decimals: int = 0, unit: str = "") -> None:
        super().__init__(flag)
        self._unset = least - 1 if flag.default is None else flag.default
        self.box = _SpinBox(decimals=decimals, suffix=f" {unit}" if unit else "")
        self.box.setLocale(self.box.locale().c())  # as on the command line
        self.box.setRange(min(least, self._unset), most)
        self.box.setSpecialValueText("not set" if flag.default is None else "")
        self.box.setValue(self._unset)
        self.box.setFixedWidth(_SPIN_WIDTH)
        self.box.valueChanged.connect(self.changed)
        self.box.lineEdit().textEdited.connect(self._unset_if_erased)
        self._row.addWidget(self.box)
        self._row.addStretch()

    @property
    def state(self) -> str:
        return "" if self.box.value() == self._unset else self.box.textFromValue(self.box.value())

    def set_state(self, state: str) -> None:
        try:
            self.box.setValue(self._read(state))
        except OptionError:  # it is empty, or was stored by a version whose field took any text
            self.box.setValue(self._unset)

    def _unset_if_erased(self) -> None:
        """Restores the default once the number is erased. Qt would silently keep the last value."""
        if not self.box.cleanText():
            self.box.setValue(self._unset)
            self.box.selectAll()


class NamesControl(Control):
    """A list of the names that an option takes, each with a check box and a description."""

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self.list = QTreeWidget(columnCount=2)
        self.list.setRootIsDecorated(False)
        self.list.setHeaderHidden(True)
        self.list.setUniformRowHeights(True)
        self.list.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.list.header().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self.items: dict[str, QTreeWidgetItem] = {}
        self._given: list[str] = []  # these keep their order, so that a stored command comes back as it was
        for entries in flag.glossary.values():
            for name, text in entries.items():
                self._add(name, text)
        self.is_long = len(self.items) > _FEW_NAMES
        if not self.is_long:
            self.list.setFixedHeight(len(self.items) * (self.fontMetrics().height() + 4) + 6)
        self.list.itemChanged.connect(self.changed)
        self._row.addWidget(self.list)

    @property
    def state(self) -> str:
        names = dict.fromkeys([*self._given, *self.items])
        return " ".join(name for name in names if self.items[name].checkState(0) is Qt.CheckState.Checked)

    def set_state(self, state: str) -> None:
        """Ticks these names. One that is not listed is added, so that nothing is dropped unseen."""
        names = state.replace(",", " ").split()
        for name in names:
            if name not in self.items:
                self._add(name, "")
        self._given = names
        for name, item in self.items.items():
            item.setCheckState(0, Qt.CheckState.Checked if name in names else Qt.CheckState.Unchecked)

    def _add(self, name: str, description: str) -> None:
        item = self.items[name] = QTreeWidgetItem([name, description])
        item.setCheckState(0, Qt.CheckState.Unchecked)
        item.setToolTip(1, tooltip(description))
        self.list.addTopLevelItem(item)


class TextControl(Control):
    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        hint = f"{flag.metavar}, separated by spaces" if flag.repeatable else ""
        self.field = QLineEdit(placeholderText=hint, clearButtonEnabled=True)
        self.field.textChanged.connect(self.changed)
        self._row.addWidget(self.field)

    @property
    def state(self) -> str:
        return self.field.text().strip()

    def set_state(self, state: str) -> None:
        self.field.setText(state)


class PathControl(TextControl):
    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self.button = QPushButton("Choose…", autoDefault=False)
        self.button.clicked.connect(self._choose)
        self._row.addWidget(self.button)

    def _choose(self) -> None:
        if isinstance(self.flag.kind, kinds.Folder):
            path = QFileDialog.getExistingDirectory(self, self.flag.title, self.state)
        else:
            path = QFileDialog.getOpenFileName(self, self.flag.title, self.state)[0]
        if path:
            self.set_state(path)


def control_for(flag: Flag) -> Control:
    """Returns the control that suits the kind of an option's value."""
    match flag.kind:
        case kinds.Switch():
            return SwitchControl(flag)
        case kinds.Whole(least, most) if flag.swept is None:
            return SpinControl(flag, least, min(most, _MOST_AMOUNT))
        case kinds.Number(unit=unit) if unit:
            return SpinControl(flag, 0, _MOST_AMOUNT, _AMOUNT_DECIMALS, unit)
        case kinds.Many() if flag.glossary:
            return NamesControl(flag)
        case kinds.Location():
            return PathControl(flag)
    return TextControl(flag)
