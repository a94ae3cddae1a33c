"""Draws the row of headline tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from passlens_app.charts.canvas import Canvas
from passlens_app.charts.fonts import LINE, Font, font
from passlens_app.charts.hotspots import Hotspots
from passlens_app.charts.panel import Mark, Panel
from passlens_app.presentation.figures import Tile, Tiles

_GAP = 8


class TilesPanel(Panel):
    figure: Tiles

    def draw(self, area: QRectF) -> None:
        self.hotspots = Hotspots(
            [(box, Mark(tile.view, f"{tile.name}: {tile.value}\n{tile.note}")) for tile, box in self._boxes()]
        )

    def paint(self, painter: QPainter, *_: object) -> None:
        canvas = Canvas(painter, self.theme)
        room = min((box.width() for _, box in self._boxes()), default=0) - 18
        large = _fitting([tile.value for tile in self.figure.tiles], room, (22, 20, 18, 15, 12), bold=True)
        for tile, box in self._boxes():
            canvas.frame(box)
            left = box.left() + 10
            canvas.text(QRectF(left, 7, room, LINE), tile.name, self.theme.faint)
            canvas.text(QRectF(left, 23, room, 30), tile.value, tile.colour, face=large)
            canvas.text(
                QRectF(left, 54, room, LINE), tile.note, self.theme.faint, face=_fitting([tile.note], room, (11, 10))
            )

    def _boxes(self) -> Iterator[tuple[Tile, QRectF]]:
        pitch = (self.width() + _GAP) / max(len(self.figure.tiles), 1)
        for number, tile in enumerate(self.figure.tiles):
            yield tile, QRectF(number * pitch, 0, pitch - _GAP, self.height())


def _fitting(texts: Sequence[str], room: float, sizes: Sequence[int], bold: bool = False) -> Font:
    """Returns the font of the first size at which all texts fit, or else of the last size."""
    faces = [font(size, bold) for size in sizes]
    return next((face for face in faces if all(face.width(text) <= room for text in texts)), faces[-1])
