"""Tables as text that a spreadsheet reads."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from passlens.profile import units
from passlens_app.window.widgets.table_model import Column

_UNITS: dict[object, str] = {units.seconds: "s", units.microseconds: "µs", units.size: "bytes", units.percent: "of 1"}


@dataclass(frozen=True)
class Listing:
    title: str
    columns: Sequence[Column]
    items: Sequence[Any]


def inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(columns: Sequence[Column], items: Iterable[Any]) -> str:
    """Figures are unrounded, in the unit that their heading names."""

    def cell(column: Column, item: Any) -> object:
        value = column.value(item)
        return value if value is None or isinstance(value, int | float) else inert(column.text(item))

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(column.title + (f" ({_UNITS[column.show]})" if column.show in _UNITS else "") for column in columns)
    writer.writerows([cell(column, item) for column in columns] for item in items)
    return text.getvalue()
