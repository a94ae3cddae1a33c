"""The Qt item model of every table and tree. Each column is a function of a row's item."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from PySide6.QtCore import QAbstractItemModel, QModelIndex, QObject, QPersistentModelIndex, Qt

from passlens_app.presentation.tables import Column, Row
from passlens_app.window.widgets.labels import tooltip

AnyIndex = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
# Looked up once, since Qt asks often.
_ROLE = Qt.ItemDataRole
_DISPLAY, _TIP, _ALIGNMENT = _ROLE.DisplayRole.value, _ROLE.ToolTipRole.value, _ROLE.TextAlignmentRole.value
_FIRST_ORDER = _ROLE.InitialSortOrderRole.value
_FLAGS = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable


class TableModel(QAbstractItemModel):
    def __init__(self, columns: Sequence[Column], parent: QObject) -> None:
        super().__init__(parent)
        self.columns = [column for column in columns if column.on_screen]
        self.alignments = [_alignment(column) for column in self.columns]
        # Text would touch the figures in the column before it.
        self.indented = {at + 1 for at, (a, b) in enumerate(itertools.pairwise(self.columns)) if a.show and not b.show}
        self._worded = [text for column in columns if not column.show for text in (column.value, column.screen) if text]
        self._root = Row(None, None)
        self._by_key: dict[Hashable, Row] = {}
        self._shown: dict[Row, list[Row]] = {}  # filtered and sorted children, for the rows that Qt has asked about
        self._sorted: dict[Row, list[Row]] = {}  # sorted, unfiltered children; kept while a filter is typed
        self._in_aliases: dict[str, bool] = {}
        self._filter, self._order = "", (-1, False)

    def set_rows(self, rows: list[Row]) -> None:
        with self._rearranging():
            self._root, self._by_key, self._sorted = Row(None, None, rows), {}, {}
            self._adopt(self._root)

    def set_filter(self, text: str) -> None:
        with self._rearranging():
            self._filter = text.casefold()

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        with self._rearranging():
            self._order, self._sorted = (column, order == Qt.SortOrder.DescendingOrder), {}

    def row_at(self, index: AnyIndex) -> Row:
        row: Row = index.internalPointer() if index.isValid() else self._root
        return row

    def index_of(self, key: Hashable) -> QModelIndex:
        row = self._by_key.get(key)
        return self.createIndex(row.position, 0, row) if row and self._is_shown(row) else QModelIndex()

    def visible_rows(self) -> Iterator[Row]:
        """Yields the rows that pass the filter, from top to bottom."""
        waiting = self._below(self._root)[::-1]
        while waiting:
            yield (row := waiting.pop())
            waiting += self._below(row)[::-1]

    @property
    def top_rows(self) -> list[Row]:
        return self._root.children

    def branches_to_matches(self, most_rows: int) -> list[Hashable]:
        """Returns the keys of the rows to expand so that the first matches show. A matching row is not expanded."""
        keys, waiting = [], self._below(self._root)[::-1]
        while waiting and most_rows > 0:
            row, most_rows = waiting.pop(), most_rows - 1
            if not self._matches(row) and self._below(row):
                keys.append(row.key)
                waiting += self._below(row)[::-1]
        return keys

    @contextlib.contextmanager
    def _rearranging(self) -> Iterator[None]:
        self.beginResetModel()
        yield
        self._shown, self._in_aliases = {}, {}
        self.endResetModel()

    def _adopt(self, parent: Row) -> None:
        for row in parent.children:
            row.parent, self._by_key[row.key] = parent, row
            if row.children:
                self._adopt(row)

    def _is_shown(self, row: Row) -> bool:
        if row.parent is None:
            return True
        siblings = self._below(row.parent) if self._is_shown(row.parent) else []
        return row in siblings[row.position : row.position + 1]

    def _below(self, parent: Row) -> list[Row]:
        """Returns a row's visible children. They are computed on demand, so closed branches cost nothing."""
        if parent not in self._shown:
            self._shown[parent] = self._arranged(parent)
        return self._shown[parent]

    def _arranged(self, parent: Row) -> list[Row]:
        """Sorts and filters a row's children. A row stays if it, an ancestor or a descendant matches the filter."""
        if parent not in self._sorted:
            self._sorted[parent] = self._in_order(parent.children)
        rows = self._sorted[parent]
        if self._filter and not self._lies_in_match(parent):
            rows = list(filter(self._holds_match, rows))
        for position, row in enumerate(rows):
            row.position = position
        return rows

    def _in_order(self, rows: list[Row]) -> list[Row]:
        """Sorts rows by the chosen column. Rows without a value come last."""
        column, descending = self._order
        if column < 0:
            return rows
        value_of = self.columns[column].value
        values = [value_of(row.item) for row in rows]
        known = [at for at, value in enumerate(values) if value is not None]
        known.sort(key=values.__getitem__, reverse=descending)
        return [rows[at] for at in known] + [rows[at] for at, value in enumerate(values) if value is None]

    def _lies_in_match(self, row: Row) -> bool:
        return row.parent is not None and (self._matches(row) or self._lies_in_match(row.parent))

    def _holds_match(self, row: Row) -> bool:
        return self._matches(row) or any(map(self._holds_match, row.children))

    def _matches(self, row: Row) -> bool:
        if row.words is None:
            row.words = "\n".join([str(value(row.item) or "") for value in self._worded]).casefold()
        if self._filter in row.words:
            return True
        if row.aliases not in self._in_aliases:
            self._in_aliases[row.aliases] = self._filter in row.aliases
        return self._in_aliases[row.aliases]

    def index(self, row: int, column: int, parent: AnyIndex = _ROOT) -> QModelIndex:
        rows = self._below(self.row_at(parent))
        inside = 0 <= row < len(rows) and 0 <= column < len(self.columns) and parent.column() <= 0
        return self.createIndex(row, column, rows[row]) if inside else QModelIndex()

    def parent(self, index: AnyIndex = _ROOT) -> QModelIndex:  # type: ignore[override]
        parent = self.row_at(index).parent
        return QModelIndex() if parent in (None, self._root) else self.createIndex(parent.position, 0, parent)

    def rowCount(self, parent: AnyIndex = _ROOT) -> int:
        return len(self._below(self.row_at(parent))) if parent.column() <= 0 else 0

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
            self._adopt(row)
            self._shown.pop(row, None)
            self._sorted.pop(row, None)
            self.endInsertRows()

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        return _FLAGS if index.isValid() else Qt.ItemFlag.NoItemFlags

    def columnCount(self, parent: AnyIndex = _ROOT) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == _ALIGNMENT:
            return self.alignments[section]
        if role == _FIRST_ORDER:  # numbers sort largest first
            return (Qt.SortOrder.DescendingOrder if self.columns[section].show else Qt.SortOrder.AscendingOrder).value
        if role == _TIP:
            return tooltip(self.columns[section].meaning)
        if role != _DISPLAY:
            return None
        title = self.columns[section].title
        return f"\N{EM SPACE}{title}" if section in self.indented else title

    def data(self, index: AnyIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        """Returns a cell's text or tooltip. The table's delegate takes colours and bars from the columns."""
        if role not in (_DISPLAY, _TIP) or not index.isValid():
            return None
        column, item = self.columns[index.column()], self.row_at(index).item
        if role == _DISPLAY:
            return (column.screen or column.text)(item)
        if column.tip:
            return tooltip(column.tip(item))
        return None if column.show else tooltip(column.text(item))


def _alignment(column: Column) -> Qt.AlignmentFlag:
    return (Qt.AlignmentFlag.AlignRight if column.show else Qt.AlignmentFlag.AlignLeft) | Qt.AlignmentFlag.AlignVCenter
