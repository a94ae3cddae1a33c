"""Describes tables as columns and rows, and exports them as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from passlens.profile.text import units

_UNITS: dict[object, str] = {units.seconds: "s", units.microseconds: "µs", units.size: "bytes", units.percent: "of 1"}


@dataclass(frozen=True)
class Column:
    """A table column. If it has a `show` function, it holds numbers and is right-aligned."""

    title: str
    value: Callable[[Any], Any]
    width: int = 0  # in characters; columns with 0 share the remaining width by the length of their texts
    show: Callable[[Any], str] | None = None
    bar: Callable[[Any], tuple[float, str] | None] | None = None  # a fraction and a colour
    missing: str = ""
    screen: Callable[[Any], str] | None = None  # the text in the window, if it differs from that of copies and exports
    printed: Callable[[Any], str] | None = None  # the text in a PDF or HTML report, if it differs
    tip: Callable[[Any], str] | None = None
    colour: Callable[[Any], str] | None = None  # the text's colour
    on_screen: bool = True  # False for a column that the window only filters by
    meaning: str = ""  # the heading's tooltip
    csv_title: str = ""  # the heading in a CSV file, where that differs from the title. Scripts rely on it

    def text(self, item: Any) -> str:
        value = self.value(item)
        return self.missing if value is None else (self.show or str)(value)

    def in_print(self, item: Any) -> str:
        return (self.printed or self.text)(item)


@dataclass(eq=False, slots=True)
class Row:
    """A row of a table or a tree. The columns read their values from `item`."""

    key: Hashable
    item: Any
    children: list[Row] = field(default_factory=list)
    later: Callable[[], list[Row]] | None = None  # makes the children when the row is first opened
    aliases: str = ""  # extra casefolded names that a filter searches; many rows may share one long text
    words: str | None = None  # the casefolded text that a filter searches; by default, that of its columns
    # Set by the model, as it sorts and filters.
    parent: Row | None = None
    position: int = 0


@dataclass(frozen=True)
class Listing:
    """A titled table in a report."""

    title: str
    columns: Sequence[Column]
    items: Sequence[Any]
    printed: int = 0  # how many rows a PDF prints

    def used_columns(self, items: Sequence[Any]) -> list[Column]:
        """Returns the columns that have text for at least one of these items."""
        return [column for column in self.columns if any(map(column.text, items))]


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(columns: Sequence[Column], items: Iterable[Any]) -> str:
    """Returns a table as CSV. Numbers are unrounded, in the unit that their heading names."""

    def cell(column: Column, item: Any) -> object:
        value = column.value(item)
        return value if value is None or isinstance(value, int | float) else escape_formula(column.text(item))

    def heading(column: Column) -> str:
        title = column.csv_title or column.title
        return f"{title} ({_UNITS[column.show]})" if column.show in _UNITS else title

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(heading, columns))
    writer.writerows([cell(column, item) for column in columns] for item in items)
    return text.getvalue()
