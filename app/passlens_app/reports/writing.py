"""Writes a report in the format that its file name asks for. Qt must have been started: see `headless`.

The formats' modules are imported on first use: pyqtgraph and the template engine would slow the window's start.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtGui import QImage

from passlens.errors import OptionError
from passlens.profile.record import Run
from passlens.profile.text.findings import Finding
from passlens_app.charts import pictures
from passlens_app.files import write_file
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Figure
from passlens_app.presentation.report import Report
from passlens_app.reports.trace import to_trace


def write_report(report: Report, path: Path, theme: colours.Theme = colours.LIGHT) -> None:
    """Writes a report. `theme` applies to PNG and SVG; PDF and HTML are always light."""
    from passlens_app.reports import pages

    match path.suffix.lower():
        case ".png" | ".svg":
            pictures.save(path, *pages.sheet(report, theme), pages.SHEET_SCALE)
        case ".pdf":
            write_file(path, pages.pdf(report))
        case ".html" | ".htm":
            from passlens_app.reports import web

            write_file(path, web.html(report))
        case _:
            raise OptionError(f"A report cannot be saved as {path.name}. End its name in .png, .svg, .pdf or .html.")


def write_figures(figures: Sequence[Figure], notes: Sequence[Finding], path: Path, theme: colours.Theme) -> None:
    from passlens_app.reports import pages

    pictures.save(path, *pages.gallery(figures, notes, theme))


def write_trace(runs: Sequence[Run], path: Path) -> None:
    write_file(path, to_trace(runs))


def sheet_image(report: Report, theme: colours.Theme) -> QImage:
    from passlens_app.reports import pages

    return pictures.raster(*pages.sheet(report, theme), pages.SHEET_SCALE)
