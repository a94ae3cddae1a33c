"""One item model for every table and tree: columns are functions of a row's item."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from PySide6.QtCore import QAbstractItemModel, QModelIndex, QObject, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor

from passlens_app.presentation.tables import Column, Row
from passlens_app.window import theme
from passlens_app.window.widgets.labels import tooltip

AnyIndex = QModelIndex | QPersistentModelIndex
BAR_ROLE = Qt.ItemDataRole.UserRole + 1
_ROOT = QModelIndex()
# Looked up once: `data` is asked for every role of every cell.
_ROLE = Qt.ItemDataRole
_DISPLAY, _TIP, _ALIGNMENT = _ROLE.DisplayRole.value, _ROLE.ToolTipRole.value, _ROLE.TextAlignmentRole.value
_COLOUR = _ROLE.ForegroundRole.value
_ROLES = {_DISPLAY, _TIP, _COLOUR, _ALIGNMENT, BAR_ROLE}
_FLAGS = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable


class TableModel(QAbstractItemModel):
    def __init__(self, columns: Sequence[Column], parent: QObject) -> None:
        super().__init__(parent)
        self.columns = [column for column in columns if column.on_screen]
        self._worded = [column.value for column in columns if not column.show]
        self._root = Row(None, None)
        self._by_key: dict[Hashable, Row] = {}
        self._in_aliases: dict[str, bool] = {}
        self._filter, self._order = "", (-1, False)

    def set_rows(self, rows: list[Row]) -> None:
        self._rearrange(Row(None, None, rows))

    def set_filter(self, text: str) -> None:
        self._filter = text.casefold()
        self._rearrange(self._root)

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self._order = column, order == Qt.SortOrder.DescendingOrder
        self._rearrange(self._root)

    def row_at(self, index: AnyIndex) -> Row:
        row: Row = index.internalPointer() if index.isValid() else self._root
        return row

    def index_of(self, key: Hashable) -> QModelIndex:
        row = self._by_key.get(key)
        return self.createIndex(row.position, 0, row) if row else QModelIndex()

    def visible_rows(self) -> Iterator[Row]:
        """From top to bottom."""
        waiting = self._root.visible[::-1]
        while waiting:
            yield (row := waiting.pop())
            waiting += row.visible[::-1]

    @property
    def top_rows(self) -> list[Row]:
        return self._root.children

    def branches_to_matches(self, most_rows: int) -> list[Hashable]:
        """The keys of the rows to open so that the first matches show. A row that matches stays as it is."""
        keys, waiting = [], self._root.visible[::-1]
        while waiting and most_rows > 0:
            row, most_rows = waiting.pop(), most_rows - 1
            if row.visible and not self._matches(row):
                keys.append(row.key)
                waiting += row.visible[::-1]
        return keys

    def _rearrange(self, root: Row) -> None:
        self.beginResetModel()
        self._root, self._by_key, self._in_aliases = root, {}, {}
        self._arrange(root, not self._filter)
        self.endResetModel()

    def _arrange(self, parent: Row, keep_all: bool) -> None:
        """A row stays if it matches the filter, or one above or below it does."""
        rows, (column, descending) = [], self._order
        for row in parent.children:
            matches = keep_all or self._matches(row)
            if row.children:
                self._arrange(row, matches)
            if matches or row.visible:
                rows.append(row)
        if column >= 0:
            value_of = self.columns[column].value
            values = [value_of(row.item) for row in rows]
            known = [at for at, value in enumerate(values) if value is not None]
            known.sort(key=values.__getitem__, reverse=descending)
            rows = [rows[at] for at in known] + [rows[at] for at, value in enumerate(values) if value is None]
        parent.visible = rows
        for position, row in enumerate(rows):
            row.parent, row.position = parent, position
            self._by_key[row.key] = row

    def _matches(self, row: Row) -> bool:
        if row.words is None:
            row.words = "\n".join([str(value(row.item) or "") for value in self._worded]).casefold()
        if row.aliases not in self._in_aliases:
            self._in_aliases[row.aliases] = self._filter in row.aliases
        return self._in_aliases[row.aliases] or self._filter in row.words

    def index(self, row: int, column: int, parent: AnyIndex = _ROOT) -> QModelIndex:
        rows = self.row_at(parent).visible
        inside = 0 <= row < len(rows) and 0 <= column < len(self.columns) and parent.column() <= 0
        return self.createIndex(row, column, rows[row]) if inside else QModelIndex()

    def parent(self, index: AnyIndex = _ROOT) -> QModelIndex:  # type: ignore[override]
        parent = self.row_at(index).parent
        return QModelIndex() if parent in (None, self._root) else self.createIndex(parent.position, 0, parent)

    def rowCount(self, parent: AnyIndex = _ROOT) -> int:
        return len(self.row_at(parent).visible) if parent.column() <= 0 else 0

    def hasChildren(self, parent: AnyIndex = _ROOT) -> bool:
        return self.canFetchMore(parent) or self.rowCount(parent) > 0

    def canFetchMore(self, parent: AnyIndex) -> bool:
        return parent.column() <= 0 and self.row_at(parent).later is not None

    def fetchMore(self, parent: AnyIndex) -> None:
        row = self.row_at(parent)
        later, row.later = row.later, None
        if later and (children := later()):
            self.beginInsertRows(parent, 0, len(children) - 1)
            row.children = children
            self._arrange(row, keep_all=True)
            self.endInsertRows()

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        return _FLAGS if index.isValid() else Qt.ItemFlag.NoItemFlags

    def columnCount(self, parent: AnyIndex = _ROOT) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        column = self.columns[section]
        if role == _ALIGNMENT:
            return _alignment(column)
        return column.title if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: AnyIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role not in _ROLES or not index.isValid():
            return None
        column, item = self.columns[index.column()], self.row_at(index).item
        if role == _DISPLAY:
            return (column.screen or column.text)(item)
        if role == _TIP:
            if column.tip:
                return tooltip(column.tip(item))
            return None if column.show else tooltip(column.text(item))
        if role == _COLOUR:
            colour = column.colour and column.colour(item)
            return QColor(theme.current.tone(colour)) if colour else None
        if role == _ALIGNMENT:
            return _alignment(column)
        return column.bar(item) if role == BAR_ROLE and column.bar else None


def _alignment(column: Column) -> Qt.AlignmentFlag:
    return (Qt.AlignmentFlag.AlignRight if column.show else Qt.AlignmentFlag.AlignLeft) | Qt.AlignmentFlag.AlignVCenter
