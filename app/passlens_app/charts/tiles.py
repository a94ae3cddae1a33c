"""A run's headline figures, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QRectF

from passlens_app.charts.canvas import LINE, Canvas, Figure, Spot
from passlens_app.presentation.figures import Tile

HEIGHT, GAP = 78, 8


@dataclass
class Tiles(Figure):
    tiles: Sequence[Tile] = ()

    def paint(self, canvas: Canvas, area: QRectF) -> None:
        width = (area.width() + GAP) / max(len(self.tiles), 1) - GAP
        for number, tile in enumerate(self.tiles):
            box = QRectF(area.left() + number * (width + GAP), area.top(), width, area.height())
            canvas.panel(box)
            left, top, room = box.left() + 10, box.top(), width - 18
            canvas.text(QRectF(left, top + 7, room, LINE), tile.name, canvas.colours.faint)
            _fit_font(canvas, tile.note, room, (11, 10))
            canvas.text(QRectF(left, top + 54, room, LINE), tile.note, canvas.colours.faint)
            _fit_font(canvas, tile.value, room, (22, 18, 15, 12), bold=True)
            canvas.text(QRectF(left, top + 23, room, 30), tile.value, tile.colour)
            canvas.use_font()
            canvas.spots.append(Spot(box, tile.view, f"{tile.name}: {tile.value}\n{tile.note}"))


def _fit_font(canvas: Canvas, text: str, room: float, sizes: Sequence[int], bold: bool = False) -> None:
    """Chooses the first size at which the text fits, or else the last."""
    for size in sizes:
        canvas.use_font(size, bold=bold)
        if canvas.width(text) <= room:
            return
