"""A sortable, filterable table or tree with cost bars in its cells."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from PySide6.QtCore import QEvent, QItemSelectionModel, QModelIndex, QObject, QPoint, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeySequence, QPainter, QPalette
from PySide6.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QLineEdit,
    QMenu,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
    QTreeView,
    QVBoxLayout,
    QWidget,
)

from passlens_app.files import write_file
from passlens_app.presentation.tables import Column, Row, escape_formula, to_csv
from passlens_app.window import theme
from passlens_app.window.widgets.context_menu import add_context_menu
from passlens_app.window.widgets.labels import label
from passlens_app.window.widgets.saving import save_as
from passlens_app.window.widgets.table_model import AnyIndex, TableModel

_BAR_OPACITY = 0.35
_SAMPLED_ROWS = 40  # column widths come from this many top rows, and as many spread over the rest
_PADDING, _INDENT = 14, 12
_LEAST_TREE = 120  # pixels that a tree keeps for its indented names, even if it then has to scroll
_WORD = 44  # pixels that a wrapped line may lose at its end
_MOST_OPENED_ROWS = 70  # the most rows that a filter expands; more would be slow and off screen
_CELL, _HAS_TEXT = QStyle.ControlElement.CE_ItemViewItem, QStyleOptionViewItem.ViewItemFeature.HasDisplay
_ONLY_THIS_ROW = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows
_TEXT_ROLES = QPalette.ColorRole.Text, QPalette.ColorRole.HighlightedText


class _CostBars(QStyledItemDelegate):
    def __init__(self, view: QAbstractItemView, model: TableModel) -> None:
        super().__init__(view)
        self._view, self._model = view, model

    def sizeHint(self, option: QStyleOptionViewItem, index: AnyIndex) -> QSize:
        return QSize(40, option.fontMetrics.height() + 6)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        """Paints a cell and its cost bar. It fills the style option itself, since Qt would query seven roles a cell."""
        model = self._model
        column, item = model.columns[index.column()], model.row_at(index).item
        option.text = (column.screen or column.text)(item).replace("\n", "\u2028")
        option.features |= _HAS_TEXT
        option.displayAlignment = model.alignments[index.column()]
        if own := column.colour and column.colour(item):
            for role in _TEXT_ROLES:
                option.palette.setColor(role, QColor(theme.current.tone(own)))
        if index.column() in model.indented:
            if option.state & QStyle.StateFlag.State_Selected:
                painter.fillRect(option.rect, option.palette.highlight())
            option.rect = option.rect.adjusted(_INDENT, 0, 0, 0)
        self._view.style().drawControl(_CELL, option, painter, self._view)
        if bar := column.bar and column.bar(item):
            area, colour = QRectF(option.rect).adjusted(2, 3, -2, -3), QColor(theme.current.tone(bar[1]))
            area.setWidth(area.width() * min(bar[0], 1))
            colour.setAlphaF(_BAR_OPACITY)
            painter.fillRect(area, colour)


class Table(QWidget):
    """A table or tree that keeps its selection, scroll position and open branches when its rows are replaced."""

    picked = Signal(object)  # the key of the row that the user chose
    menu_opening = Signal(QMenu, object)  # the context menu, and the key of the row under the pointer

    def __init__(self, columns: Sequence[Column], filter_hint: str = "Filter", tree: bool = False) -> None:
        super().__init__()
        self.model = TableModel(columns, self)
        self.filter = QLineEdit(placeholderText=filter_hint, clearButtonEnabled=True)
        # A tree lays out every row, which is too slow for long flat lists.
        self.view: QTreeView | QTableView = QTreeView() if tree else QTableView()
        self.current: Hashable = None
        self._open: dict[Hashable, None] = {}  # in the order of opening, so parents come first
        self._restoring, self._lines = False, 1
        self._hidden: Collection[str] = ()
        self._header = self.view.header() if isinstance(self.view, QTreeView) else self.view.horizontalHeader()
        self._wanted_widths: dict[
            int, int
        ] = {}  # the width of the longest text, for each column that has no width of its own
        self._set_up_view()
        self.filter.textChanged.connect(self._filter_rows)
        self.model.modelReset.connect(self._restore)
        self._no_match = label("No row matches the filter.", faint=True)
        self._no_match.hide()
        QVBoxLayout(self.view.viewport()).addWidget(self._no_match, alignment=Qt.AlignmentFlag.AlignCenter)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.filter)
        layout.addWidget(self.view)

    def set_rows(self, rows: list[Row]) -> None:
        scrolled = self.view.verticalScrollBar().value()
        self.model.set_rows(rows)
        self._measure_columns(rows)
        self.view.doItemsLayout()
        self.view.verticalScrollBar().setValue(scrolled)

    def show_key(self, key: Hashable) -> None:
        """Selects a row without emitting `picked`."""
        if key != self.current:
            self.current = key
            self._restore()
            self.view.scrollTo(self.model.index_of(key))

    def reveal(self, path: Sequence[Hashable]) -> None:
        """Opens the branches of a tree along these keys, and selects the last."""
        self._open |= dict.fromkeys(path[:-1])
        self.show_key(path[-1] if path else None)

    def open_branches(self, keys: Sequence[Hashable]) -> None:
        """Opens only these branches. Parents must come before their children."""
        self._open = dict.fromkeys(keys)
        self._restore()

    def hide_columns(self, titles: Collection[str]) -> None:
        if titles != self._hidden:
            self._hidden = titles
            self._measure_columns(self.model.top_rows)

    def set_lines(self, lines: int) -> None:
        """Sets how many lines of text each row of a flat table has room for."""
        if isinstance(self.view, QTableView):
            self._lines = lines
            self.view.setWordWrap(lines > 1)
            self.view.verticalHeader().setDefaultSectionSize(self.view.fontMetrics().height() * lines + 6)
            self._share_width()

    def save_csv(self) -> None:
        """Saves the rows as CSV, filtered and sorted as they are on screen."""
        items = [row.item for row in self.model.visible_rows()]
        name = f"{self.model.columns[0].title} table".lower()
        save_as(self, name, ["csv"], lambda path: write_file(path, to_csv(self.model.columns, items)))

    def eventFilter(self, viewport: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._share_width()
        return False

    def _set_up_view(self) -> None:
        view, header = self.view, self._header
        view.setModel(self.model)
        if isinstance(view, QTreeView):
            view.setUniformRowHeights(True)
            view.setIndentation(11)
            view.expanded.connect(
                lambda index: None if self._restoring else self._open.setdefault(self.model.row_at(index).key)
            )
            view.collapsed.connect(lambda index: self._open.pop(self.model.row_at(index).key, None))
        else:
            view.verticalHeader().hide()
            view.verticalHeader().setMinimumSectionSize(0)
            view.setTabKeyNavigation(False)
            self.set_lines(1)
            view.setShowGrid(False)
        view.setWordWrap(False)
        view.setItemDelegate(_CostBars(view, self.model))
        view.setAlternatingRowColors(True)
        view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        view.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        header.setStretchLastSection(False)
        header.setHighlightSections(False)
        header.setMinimumSectionSize(40)
        header.setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        header.setSortIndicatorClearable(True)
        view.setSortingEnabled(True)
        for number, column in enumerate(self.model.columns):
            width = column.width * view.fontMetrics().horizontalAdvance("0")
            header.resizeSection(number, width + self._padding(number))
        view.viewport().installEventFilter(self)
        view.clicked.connect(self._moved)  # also on the row that is current already
        view.selectionModel().currentRowChanged.connect(self._moved)
        copy = view.addAction("Copy", QKeySequence(QKeySequence.StandardKey.Copy), self._copy)
        copy.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        view.addAction("Save Table as CSV…", self.save_csv)
        add_context_menu(view, self._key_at, self.menu_opening)

    def _key_at(self, place: QPoint) -> Hashable:
        index = self.view.indexAt(place)
        return self.model.row_at(index).key if index.isValid() else None

    def _padding(self, column: int) -> int:
        return _PADDING + (_INDENT if column in self.model.indented else 0)

    def _measure_columns(self, rows: Sequence[Row]) -> None:
        """Measures the width that each column wants. A flat table hides columns that are empty in every row."""
        metrics, wanted_widths = self.view.fontMetrics(), {}
        sample = [*rows[:_SAMPLED_ROWS], *rows[_SAMPLED_ROWS :: len(rows) // _SAMPLED_ROWS + 1]]
        for number, column in enumerate(self.model.columns):
            idle = column.title in self._hidden or (
                isinstance(self.view, QTableView) and bool(rows) and not any(column.text(row.item) for row in rows)
            )
            self._header.setSectionHidden(number, idle)
            if not column.width and not idle:
                texts = [column.title, *((column.screen or column.text)(row.item) for row in sample)]
                wanted_widths[number] = max(map(metrics.horizontalAdvance, texts)) + self._padding(number) + 4
        self._wanted_widths = wanted_widths
        self._share_width()

    def _share_width(self) -> None:
        """Divides the free width among the columns, narrowest first, so that only the longest texts are cut."""
        header = self._header
        room = self.view.viewport().width() - header.length() + sum(map(header.sectionSize, self._wanted_widths))
        wanted_widths = self._wanted_widths
        if sum(wanted_widths.values()) > room:
            wanted_widths = {number: min(wish, wish // self._lines + _WORD) for number, wish in wanted_widths.items()}
        spare = max(room - sum(wanted_widths.values()), 0) // max(len(wanted_widths), 1)
        for served, number in enumerate(sorted(wanted_widths, key=wanted_widths.__getitem__)):
            waiting = len(wanted_widths) - served
            width = room if waiting == 1 else min(wanted_widths[number] + spare, room // waiting)
            if number == 0 and isinstance(self.view, QTreeView):
                width = max(width, _LEAST_TREE)
            header.resizeSection(number, max(width, header.minimumSectionSize()))
            room -= width

    def _filter_rows(self, text: str) -> None:
        self.model.set_filter(text)
        self.view.doItemsLayout()  # lay out now, or the rows are repainted when the scroll bar appears or disappears

    def _moved(self, index: QModelIndex) -> None:
        if index.isValid() and not self._restoring:
            self.current = self.model.row_at(index).key
            self.picked.emit(self.current)

    def _restore(self) -> None:
        self._no_match.setVisible(bool(self.filter.text()) and not self.model.rowCount())
        self._restoring = True
        if isinstance(self.view, QTreeView):
            found = self.model.branches_to_matches(_MOST_OPENED_ROWS) if self.filter.text() else []
            for index in map(self.model.index_of, [*found, *self._open]):
                self.model.fetchMore(index)
                self.view.expand(index)
        self.view.setAutoScroll(False)
        # The view's own method would add to the selection while Ctrl is down, as it is after Ctrl+3.
        self.view.selectionModel().setCurrentIndex(self.model.index_of(self.current), _ONLY_THIS_ROW)
        self.view.setAutoScroll(True)
        self._restoring = False

    def _copy(self) -> None:
        chosen = {self.model.row_at(index) for index in self.view.selectionModel().selectedRows()}
        lines = [[column.title for column in self.model.columns]]
        lines += [
            [(str if column.show else escape_formula)(column.text(row.item)) for column in self.model.columns]
            for row in self.model.visible_rows()
            if row in chosen
        ]
        QApplication.clipboard().setText(
            "\n".join("\t".join(" ".join(cell.split()) for cell in line) for line in lines)
        )
