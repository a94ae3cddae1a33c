"""The painter of each kind of figure."""

from __future__ import annotations

from passlens_app.charts import bars, canvas, scatter, tiles, timeline
from passlens_app.presentation import figures

_PAINTERS: dict[type[figures.Figure], type[canvas.Figure]] = {
    figures.Figure: canvas.Figure,
    figures.Bars: bars.Bars,
    figures.Scatter: scatter.Scatter,
    figures.Timeline: timeline.Timeline,
    figures.Tiles: tiles.Tiles,
}


def drawn(figure: figures.Figure) -> canvas.Figure:
    return _PAINTERS[type(figure)](**vars(figure))
