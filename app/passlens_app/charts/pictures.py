"""Renders anything that a QPainter can draw as PNG or SVG."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QBuffer, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from passlens.errors import OptionError
from passlens_app.files import write_file

Drawing = Callable[[QPainter], object]


def of_widget(widget: QWidget) -> Drawing:
    return lambda painter: widget.render(painter, QPoint())


def raster(size: QSize, draw: Drawing, scale: float = 2) -> QImage:
    image = QImage(size * scale, QImage.Format.Format_ARGB32_Premultiplied)
    image.setDevicePixelRatio(scale)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        draw(painter)
    return image


def png(image: QImage) -> bytes:
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    return bytes(buffer.data().data())


def svg(size: QSize, draw: Drawing) -> str:
    # The default is SVG Tiny, which does not clip. In SVG 1.1, Qt lets a clip region outlast its item.
    buffer, generator = QBuffer(), QSvgGenerator()
    generator.setOutputDevice(buffer)
    generator.setResolution(96)
    generator.setSize(size)
    generator.setViewBox(QRect(QPoint(), size))
    generator.setTitle("")
    generator.setDescription("")
    with QPainter(generator) as painter:
        draw(painter)
    text = bytes(buffer.data().data()).decode(errors="replace")
    return text.replace('font-family="Inter"', 'font-family="Inter, Helvetica, Arial, sans-serif"')


def save(path: Path, size: QSize, draw: Drawing, scale: float = 2) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise OptionError(f"A picture cannot be saved as {path.name}. End its name in .png or .svg.")
    write_file(path, svg(size, draw) if path.suffix.lower() == ".svg" else png(raster(size, draw, scale)))
