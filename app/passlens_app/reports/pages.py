"""Lays a report out from top to bottom: as one sheet, or as the pages of a PDF."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from PySide6.QtCore import QBuffer, QIODevice, QMarginsF, QRectF, QSize
from PySide6.QtGui import QPageSize, QPainter, QPdfWriter

from passlens import __version__
from passlens.profile.text.findings import Finding
from passlens_app.charts import pictures
from passlens_app.charts.canvas import LEFT, RIGHT, Canvas
from passlens_app.charts.fonts import LINE, Font, font
from passlens_app.charts.widget import draw_figure
from passlens_app.presentation import colours
from passlens_app.presentation.advice import Opening, ShownAction, shell_lines
from passlens_app.presentation.figures import Figure, Tiles
from passlens_app.presentation.report import Report
from passlens_app.presentation.tables import Listing
from passlens_app.reports import pdf_links

SHEET_WIDTH, SHEET_SCALE = 1200, 1.6
_PDF_DPI = 120  # at which an A4 page is 992 pixels wide
_MARGIN, _GAP = 32, 12
_ACTION_INDENT, _REFERENCE_WIDTH = 20, 320
_SHEET_FINDINGS, _SHEET_CHARTS, _CHART_HEIGHT = 8, 6, 266

_Step = Callable[[Canvas], object]


class _Flow:
    """Collects the drawing steps of each page. It starts a new page when content would pass `bottom`."""

    def __init__(self, theme: colours.Theme, width: float, bottom: float = math.inf, margin: float = _MARGIN) -> None:
        self.theme, self.top = theme, margin
        self.pages: list[list[_Step]] = [[]]
        self._chart_pages: dict[str, int] = {}  # by title, from 1
        self._has_links = bottom < math.inf  # only a PDF has pages
        self._margin, self._width, self._bottom = margin, width - 2 * margin, bottom

    def keep(self, height: float) -> bool:
        """Starts a new page unless `height` still fits on this one. Returns whether it did."""
        if full := self.top + height > self._bottom:
            self.pages.append([])
            self.top = self._margin
        return full

    def take(self, height: float) -> QRectF:
        self.keep(height)
        self.top += height
        return QRectF(self._margin, self.top - height, self._width, height)

    def text(self, area: QRectF, text: str, colour: str = "", face: Font | None = None, right: bool = False) -> None:
        self.pages[-1].append(lambda canvas: canvas.text(area, text, colour, RIGHT if right else LEFT, face))

    def _fill(self, area: QRectF, colour: str) -> None:
        self.pages[-1].append(lambda canvas: canvas.fill(area, colour))

    def figure(self, area: QRectF, figure: Figure) -> None:
        self._chart_pages[figure.title] = len(self.pages)
        self.pages[-1].append(lambda canvas: draw_figure(canvas.painter, area, figure, self.theme))
        if self._has_links:
            anchor = self._anchor(figure)
            self.pages[-1].append(lambda canvas: pdf_links.draw_target(canvas.painter, area.topLeft(), anchor))

    def _anchor(self, figure: Figure) -> str:
        return f"chart-{list(self._chart_pages).index(figure.title)}"

    def heading(self, text: str, size: int = 14) -> None:
        self.keep(6 * LINE)
        self.text(self.take(size * 1.4 + 14).adjusted(0, 10, 0, -2), text, face=font(size, bold=True))

    def entry(
        self,
        name: str,
        text: str,
        indent: float,
        size: int = 12,
        colour: str = "",
        bold: bool = False,
        right_margin: float = 0,
    ) -> None:
        """Adds a paragraph, with its name in the indent. An empty text adds nothing."""
        face = font(size, bold=bold, literal=True)
        for number, line in enumerate(face.wrapped(text, self._width - indent - right_margin) if text else ()):
            area = self.take(size * 1.55)
            if name and number == 0:
                self.text(area, name, self.theme.faint, face)
            self.text(area.adjusted(indent, 0, 0, 0), line, colour, face)

    def opening(self, report: Report) -> None:
        """Adds the title, the headline figures, the conclusion, the best actions and the first warning."""
        opening = report.opening
        self.top -= 14
        self.heading(report.title, 24)
        self.entry("", report.subtitle, 0, 13)
        self.top += _GAP
        if report.tiles:
            self.figures([Tiles("", report.tiles)])
        for failure in opening.failures:
            self.entry("", failure.text, 0, 14, colours.RED, bold=True)
        self.entry("", opening.conclusion, 0, 16, bold=True)
        for note in report.notes:
            self.entry("", note, 0, 13)
        for number, action in enumerate(opening.top, 1):
            self._action(number, action, report)
        self.top += _GAP / 2
        self._warnings(opening.first_warning)
        self.top += _GAP

    def _warnings(self, warnings: Sequence[Finding]) -> None:
        for warning in warnings:
            self.entry("!", warning.text, 14, colour=self.theme.tone(colours.RED))

    def _action(self, number: int, action: ShownAction, report: Report) -> None:
        self.top += _GAP * 0.75
        self.keep(4 * LINE)
        if chart := report.evidence.get(action.why):
            self._reference(QRectF(self._margin, self.top, self._width, 14 * 1.55), chart)
        self.entry(str(number), action.text, _ACTION_INDENT, 14, bold=True, right_margin=_REFERENCE_WIDTH)
        self.entry("", action.expected, _ACTION_INDENT, 13)
        self.entry("", action.measured, _ACTION_INDENT, 13, colours.GREEN if action.stands else colours.RED, bold=True)
        self.entry("", report.opening.explanation(action), _ACTION_INDENT)
        if action.command_line:
            self._command(action.command)

    def _command(self, command: Sequence[str]) -> None:
        """Adds a command in a box. It can be copied from there, even if it takes several lines."""
        face, width = font(literal=True), self._width - _ACTION_INDENT - _GAP
        lines = shell_lines(command, lambda line: face.width(line) <= width)
        self.top += 3
        for line in lines:
            area = self.take(LINE + 2).adjusted(_ACTION_INDENT, 0, 0, 0)
            area.setWidth(max(map(face.width, lines)) + _GAP)
            self._fill(area, self.theme.grid)
            self.text(area.adjusted(_GAP / 2, 0, 0, 0), line, face=face)

    def _reference(self, area: QRectF, chart: Figure) -> None:
        """Names the chart that holds the evidence. It is drawn last, when the chart's page is known."""

        def draw(canvas: Canvas) -> None:
            if page := self._chart_pages.get(chart.title):
                where = f", page {page}" if len(self.pages) > 1 else ""
                text = f"See “{chart.title}”{where}"
                if self._has_links:
                    pdf_links.draw_link(canvas.painter, area, text, self.theme.link, self._anchor(chart))
                else:
                    canvas.text(area, text, self.theme.faint, RIGHT)

        self.pages[-1].append(draw)

    def findings(self, opening: Opening, most: int | None = None) -> None:
        """Adds the warnings, actions and findings that the opening left out. `most` never cuts the warnings."""
        warnings = opening.after_first_warning().warnings
        further = [" ".join([f"{each.text}.", each.expected]).strip() for each in opening.actions[len(opening.top) :]]
        texts = [*further, *(finding.text for finding in opening.findings)][:most]
        if warnings or texts:
            self.heading("Other findings")
            self._warnings(warnings)
            for text in texts:
                self.entry("•", text, 14)
            self.top += _GAP

    def figures(self, figures: Sequence[Figure], height: float = _CHART_HEIGHT) -> None:
        """Adds figures two to a row. A figure that has a fixed height gets a row to itself."""
        for own_height, group in itertools.groupby(figures, lambda figure: figure.strip_height):
            alike, count = list(group), 1 if own_height else 2
            for first in range(0, len(alike), count):
                self._row(alike[first : first + count], own_height or height)

    def _row(self, figures: Sequence[Figure], height: float) -> None:
        width = (self._width + _GAP) / len(figures) - _GAP
        captions = [font().wrapped(each.caption, width - 4) if each.caption else [] for each in figures]
        row = self.take(height + max(map(len, captions)) * LINE + _GAP)
        for at, (figure, caption) in enumerate(zip(figures, captions, strict=True)):
            area = QRectF(row.left() + at * (width + _GAP), row.top(), width, height)
            self.figure(area, figure)
            for number, line in enumerate(caption):
                place = QRectF(area.left() + 2, area.bottom() + 3 + number * LINE, width, LINE)
                self.text(place, line, self.theme.faint)

    def facts(self, report: Report) -> None:
        indent = max((font().width(name) for name, _ in report.facts), default=0) + 14
        for name, value in report.facts:
            self.entry(name, value, indent, 11)

    def listing(self, listing: Listing) -> None:
        items = listing.items[: listing.printed]
        cut = f" (the first {len(items)} of {len(listing.items):,})" if len(items) < len(listing.items) else ""
        self.heading(listing.title + cut)
        columns = listing.used_columns(items)
        titles, rows = [column.title for column in columns], [[c.in_print(item) for c in columns] for item in items]
        widths = [max(map(font().width, cells)) + 12 for cells in zip(titles, *rows, strict=True)]
        while sum(widths) > self._width:  # the widest columns shrink, and their text wraps
            widths[widths.index(max(widths))] -= 4
        widths = [width * self._width / sum(widths) for width in widths]

        def draw(cells: Sequence[str], colour: str = "") -> None:
            wrapped = [font().wrapped(cell, width - 9)[:6] for cell, width in zip(cells, widths, strict=True)]
            if self.keep(height := max(map(len, wrapped)) * LINE + 2):
                draw(titles, self.theme.faint)
            row = self.take(height)
            left = row.left()
            for column, lines, width in zip(columns, wrapped, widths, strict=True):
                for at, line in enumerate(lines):
                    area = QRectF(left, row.top() + 1 + at * LINE, width - 9, LINE)
                    self.text(area, line, colour, right=column.show is not None)
                left += width
            self._fill(QRectF(row.left(), row.bottom(), row.width(), 1), self.theme.grid)

        draw(titles, self.theme.faint)
        for cells in rows:
            draw(cells)

    def picture(self) -> tuple[QSize, pictures.Drawing]:
        """Returns the size and the drawing function of a flow that has one page."""
        size = QSize(round(self._width + 2 * self._margin), round(self.top + self._margin * 0.75))

        def draw(painter: QPainter) -> None:
            canvas = Canvas(painter, self.theme)
            canvas.fill(QRectF(0, 0, size.width(), size.height()), self.theme.window)
            for step in self.pages[0]:
                step(canvas)

        return size, draw


def sheet(report: Report, theme: colours.Theme) -> tuple[QSize, pictures.Drawing]:
    """Lays out the opening, the main charts, the first findings and the facts as one picture."""
    flow = _Flow(theme, SHEET_WIDTH)
    flow.opening(report)
    strips = sum(figure.HEIGHT is not None for figure in report.figures)
    flow.figures(report.figures[: strips + _SHEET_CHARTS])
    flow.findings(report.opening, _SHEET_FINDINGS)
    flow.facts(report)
    return flow.picture()


def gallery(
    figures: Sequence[Figure], notes: Sequence[Finding], theme: colours.Theme
) -> tuple[QSize, pictures.Drawing]:
    """Lays out a few figures as one picture, above notes that identify their run."""
    flow = _Flow(theme, 800 if len(figures) == 1 else SHEET_WIDTH, margin=_GAP)
    flow.figures([figure for figure in figures if not figure.notice] or figures[:1], 420)
    for note in notes:
        flow.entry("", note.text, 2, 11, colours.RED if note.alarming else "", bold=note.alarming)
    return flow.picture()


def pdf(report: Report) -> bytes:
    buffer = QBuffer()
    buffer.open(QIODevice.OpenModeFlag.WriteOnly)
    writer = QPdfWriter(buffer)
    writer.setPageSize(QPageSize(QPageSize.PageSizeId.A4))
    writer.setPageMargins(QMarginsF())
    writer.setResolution(_PDF_DPI)
    writer.setTitle(report.title)
    writer.setCreator(f"Passlens {__version__}")
    margin = _MARGIN + _GAP
    footer = QRectF(margin, writer.height() - margin, writer.width() - 2 * margin, LINE)
    flow = _Flow(colours.LIGHT, writer.width(), footer.top() - _GAP, margin)
    flow.opening(report)
    flow.figures(report.figures)
    flow.findings(report.opening)
    for listing in report.listings:
        if listing.printed:
            flow.listing(listing)
    if report.facts:
        flow.heading("Run details")
        flow.facts(report)
    with QPainter(writer) as painter:
        canvas = Canvas(painter, colours.LIGHT)
        for number, steps in enumerate(flow.pages, 1):
            if number > 1:
                writer.newPage()
            for step in steps:
                step(canvas)
            canvas.text(footer.adjusted(0, 0, -90, 0), f"{report.title} · {report.subtitle}", colours.LIGHT.faint)
            canvas.text(footer, f"page {number} of {len(flow.pages)}", colours.LIGHT.faint, RIGHT)
    return bytes(buffer.data().data())
