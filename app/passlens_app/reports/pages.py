"""Lays a report out from top to bottom: as one sheet, or as the pages of a PDF."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from PySide6.QtCore import QBuffer, QIODevice, QMarginsF, QRectF, QSize
from PySide6.QtGui import QImage, QPageSize, QPainter, QPdfWriter

from passlens import __version__
from passlens_app.charts import pictures, tiles
from passlens_app.charts.canvas import LEFT, LINE, RIGHT, Canvas
from passlens_app.charts.drawing import drawn
from passlens_app.presentation import colours as theme
from passlens_app.presentation.figures import Figure
from passlens_app.presentation.report import Report
from passlens_app.presentation.tables import Listing

SHEET_WIDTH, SHEET_SCALE = 1200, 1.6
_PAGE_WIDTH, _MARGIN, _GAP = 960, 32, 12
_SHEET_FINDINGS, _PDF_ROWS = 7, 120


class _Flow:
    """`turn` starts a new page, once `bottom` is reached."""

    def __init__(self, canvas: Canvas, width: float, bottom: float, turn: Callable[[], object]) -> None:
        self.canvas, self.top = canvas, float(_MARGIN)
        self._width, self._bottom, self._turn = width - 2 * _MARGIN, bottom, turn

    def keep(self, height: float) -> bool:
        """Whether it took a new page to have that much room."""
        if full := self.top + height > self._bottom:
            self._turn()
            self.top = _MARGIN
        return full

    def take(self, height: float) -> QRectF:
        self.keep(height)
        self.top += height
        return QRectF(_MARGIN, self.top - height, self._width, height)

    def heading(self, text: str, size: int = 14) -> None:
        self.keep(6 * LINE)
        area = self.take(size * 1.4 + 14).adjusted(0, 10, 0, -2)
        self.canvas.use_font(size, bold=True)
        self.canvas.text(area, text)
        self.canvas.use_font()

    def entry(self, name: str, text: str, indent: float, size: int = 12) -> None:
        canvas = self.canvas
        canvas.use_font(size)
        for line in canvas.wrap(text, self._width - indent):
            area = self.take(size * 1.55)
            canvas.text(area, name, canvas.colours.faint)
            canvas.text(area.adjusted(indent, 0, 0, 0), line)
            name = ""
        canvas.use_font()

    def opening(self, report: Report, findings: Sequence[str]) -> None:
        self.top -= 14
        self.heading(report.title, 24)
        self.entry("", report.subtitle, 0, 13)
        if report.tiles:
            tiles.Tiles("", report.tiles).paint(self.canvas, self.take(tiles.HEIGHT + _GAP).adjusted(0, _GAP, 0, 0))
        self.top += _GAP
        for finding in findings:
            self.entry("•", finding, 14)
        self.top += _GAP

    def figures(self, figures: Sequence[Figure], height: float) -> None:
        """Two to a row."""
        canvas = self.canvas
        for first in range(0, len(figures), 2):
            pair = figures[first : first + 2]
            width = (self._width + _GAP) / len(pair) - _GAP
            captions = [canvas.wrap("" if each.notice else each.caption, width - 4) for each in pair]
            row = self.take(height + max(map(len, captions)) * LINE + _GAP + 4)
            for at, (figure, caption) in enumerate(zip(pair, captions, strict=True)):
                area = QRectF(row.left() + at * (width + _GAP), row.top(), width, height)
                drawn(figure).paint(canvas, area)
                for number, line in enumerate(caption):
                    place = QRectF(area.left() + 2, area.bottom() + 4 + number * LINE, width, LINE)
                    canvas.text(place, line, canvas.colours.faint)

    def facts(self, report: Report) -> None:
        indent = max((self.canvas.width(name) for name, _ in report.facts), default=0) + 14
        for name, value in report.facts:
            self.entry(name, value, indent, 11)

    def listing(self, listing: Listing) -> None:
        canvas, columns, items = self.canvas, listing.columns, listing.items[:_PDF_ROWS]
        cut = f" (the first {len(items)} of {len(listing.items):,})" * (len(items) < len(listing.items))
        self.heading(listing.title + cut)
        titles, rows = [column.title for column in columns], [[c.text(item) for c in columns] for item in items]
        widths = [max(map(canvas.width, cells)) + 12 for cells in zip(titles, *rows, strict=True)]
        while sum(widths) > self._width:  # the widest give way, and wrap
            widths[widths.index(max(widths))] -= 4
        widths = [width * self._width / sum(widths) for width in widths]

        def draw(cells: Sequence[str], colour: str = "") -> None:
            wrapped = [canvas.wrap(cell, width - 9)[:6] for cell, width in zip(cells, widths, strict=True)]
            if self.keep(height := max(map(len, wrapped)) * LINE + 2):
                draw(titles, canvas.colours.faint)
            row = self.take(height)
            left = row.left()
            for column, lines, width in zip(columns, wrapped, widths, strict=True):
                for at, line in enumerate(lines):
                    area = QRectF(left, row.top() + 1 + at * LINE, width - 9, LINE)
                    canvas.text(area, line, colour, RIGHT if column.show else LEFT)
                left += width
            canvas.line([(row.left(), row.bottom()), (row.right(), row.bottom())], canvas.colours.grid)

        draw(titles, canvas.colours.faint)
        for cells in rows:
            draw(cells)


def sheet(report: Report, colours: theme.Theme = theme.LIGHT) -> tuple[QSize, pictures.Drawing]:
    """The headline figures, the four core charts and the facts, as one picture."""

    def draw(painter: QPainter) -> float:
        flow = _Flow(Canvas(painter, colours), SHEET_WIDTH, float("inf"), lambda: None)
        flow.canvas.fill(QRectF(0, 0, SHEET_WIDTH, size.height()), colours.window)
        flow.opening(report, report.findings[:_SHEET_FINDINGS])
        flow.figures(report.figures[:4], 290)
        flow.facts(report)
        return flow.top

    size, trial = QSize(SHEET_WIDTH, 1), QImage(1, 1, QImage.Format.Format_RGB32)
    with QPainter(trial) as painter:
        size.setHeight(round(draw(painter)) + _MARGIN - 8)
    return size, draw


def pdf(report: Report) -> bytes:
    buffer = QBuffer()
    buffer.open(QIODevice.OpenModeFlag.WriteOnly)
    writer = QPdfWriter(buffer)
    writer.setPageSize(QPageSize(QPageSize.PageSizeId.A4))
    writer.setPageMargins(QMarginsF())
    writer.setResolution(96)
    writer.setTitle(report.title)
    writer.setCreator(f"Passlens {__version__}")
    scale = writer.width() / (_PAGE_WIDTH + 2 * _GAP)
    bottom, pages = writer.height() / scale - 2 * _MARGIN, 0
    with QPainter(writer) as painter:
        painter.scale(scale, scale)
        painter.translate(_GAP, _GAP)
        canvas = Canvas(painter, theme.LIGHT)

        def turn() -> None:
            nonlocal pages
            if pages:
                writer.newPage()
            pages += 1
            footer = QRectF(_MARGIN, bottom + _GAP, _PAGE_WIDTH - 2 * _MARGIN, LINE)
            canvas.text(footer.adjusted(0, 0, -80, 0), f"{report.title} · {report.subtitle}", canvas.colours.faint)
            canvas.text(footer, f"page {pages}", canvas.colours.faint, RIGHT)

        turn()
        flow = _Flow(canvas, _PAGE_WIDTH, bottom, turn)
        flow.opening(report, report.findings)
        flow.facts(report)
        flow.top += _GAP
        flow.figures(report.figures, 290)
        for listing in report.listings:
            flow.listing(listing)
    return bytes(buffer.data().data())
