"""The building blocks of terminal output. Names from a model are never read as markup or escape codes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from passlens_app.presentation.tables import Column

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PIPED_WIDTH = 160
_PROSE_WIDTH = 120
_BAR_WIDTH = 12


def console(stderr: bool = False) -> Console:
    result = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not result.is_terminal:
        result.width = _PIPED_WIDTH
    return result


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub("\ufffd", str(value)), style)


def table(title: str, *columns: str) -> Table:
    """Returns an empty table. A column whose heading starts with `>` is right-aligned."""
    result = Table(
        title=plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, min_width=len(title)
    )
    for column in columns:
        figures = column.startswith(">")
        result.add_column(
            column.removeprefix(">"), justify="right" if figures else "left", no_wrap=figures, overflow="fold"
        )
    return result


def add_row(to: Table, *cells: object) -> None:
    to.add_row(*(cell if isinstance(cell, Text) else plain("" if cell is None else cell) for cell in cells))


def add_left_out(to: Table, count: int, column: int = 0) -> None:
    """Adds a row that says how many rows only `--all` shows, if there are any."""
    if count > 0:
        add_row(to, *[""] * column, f"{count:,} more (--all)")


def table_of(title: str, columns: Sequence[Column], items: Sequence[object]) -> Table:
    """Returns a table with a row for each item."""
    result = table(title, *(f">{each.title}" if each.show else each.title for each in columns))
    for item in items:
        add_row(result, *(column.text(item) for column in columns))
    return result


def bar(fraction: float | None) -> Text:
    eighths = round(min(fraction or 0, 1) * _BAR_WIDTH * 8)
    return Text("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip(), "cyan")


def print_hanging(out: Console, mark: str, text: Text) -> None:
    """Prints a paragraph after a mark such as "1. ", with its further lines indented as far."""
    lines = text.wrap(out, max(min(out.width, _PROSE_WIDTH) - len(mark), _BAR_WIDTH))
    for number, line in enumerate(lines):
        line.rstrip()
        out.print(Text.assemble(" " * len(mark) if number else mark, line), soft_wrap=True)
