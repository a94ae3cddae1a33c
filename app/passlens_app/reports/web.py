"""Renders a report as one HTML file, with embedded charts and fonts and no scripts."""

from __future__ import annotations

import base64
from pathlib import Path

import jinja2
from PySide6.QtCore import QRectF, QSize

from passlens import __version__
from passlens_app import resources
from passlens_app.charts import pictures
from passlens_app.charts.widget import draw_figure
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Figure
from passlens_app.presentation.report import Report

_CHART = QSize(570, 320)
_ROWS = 2000
_ROWS_WITH_TIPS = 200  # in a longer table, the tooltips would add megabytes


def html(report: Report) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    fonts = {
        600 if "SemiBold" in path.name else 400: base64.b64encode(path.read_bytes()).decode()
        for path in resources.fonts()
        if path.name.startswith("Inter")
    }
    return template.render(
        report=report,
        svg=_svg,
        anchors={figure.title: f"chart-{number}" for number, figure in enumerate(report.figures, 1)},
        fonts=fonts,
        colours=colours.LIGHT,
        red=colours.RED,
        green=colours.GREEN,
        rows=_ROWS,
        rows_with_tips=_ROWS_WITH_TIPS,
        version=__version__,
    )


def _svg(figure: Figure) -> str:
    size = QSize(2 * _CHART.width() + 12, figure.strip_height) if figure.strip_height else _CHART
    area = QRectF(0, 0, size.width(), size.height())
    text = pictures.svg(size, lambda painter: draw_figure(painter, area, figure, colours.LIGHT))
    return text[text.index("<svg") :]
