"""Prints the end of `--help`: the passes and config fields that a command's flags take."""

from __future__ import annotations

from collections.abc import Iterable

from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from passlens.flags.declaration import Flag


def print_glossaries(flags: Iterable[Flag]) -> None:
    """Prints a panel with each flag's glossary, in the style of Typer's own."""
    console = Console(highlight=False, markup=False)
    for flag in flags:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column()
        for heading, entries in flag.glossary.items():
            if heading:
                table.add_row(Text(heading, "bold"))
            for name, text in entries.items():
                table.add_row(Text(f"  {name}" if heading else name, "cyan"), text)
        console.print(Panel(table, title=f"Names for {flag.name}", title_align="left", border_style="dim"))
