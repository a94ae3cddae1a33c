"""Writes a report in the format that its file name asks for. Qt must have been started: see `headless`."""

from __future__ import annotations

from pathlib import Path

from passlens.errors import OptionError
from passlens_app.reports import pages, pictures
from passlens_app.reports.content import Report
from passlens_app.reports.files import write_file
from passlens_app.window import theme


def write_report(report: Report, path: Path, colours: theme.Theme = theme.LIGHT) -> None:
    """`colours` are those of a sheet; a PDF and a page are always light."""
    match path.suffix.lower():
        case ".png" | ".svg":
            pictures.save(path, *pages.sheet(report, colours), pages.SHEET_SCALE)
        case ".pdf":
            write_file(path, pages.pdf(report))
        case ".html" | ".htm":
            from passlens_app.reports import web  # only now: its template engine would slow the window's start

            write_file(path, web.html(report))
        case _:
            raise OptionError(f"A report cannot be saved as {path.name}. End its name in .png, .svg, .pdf or .html.")
