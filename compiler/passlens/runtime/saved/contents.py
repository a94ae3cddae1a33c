"""What a program hands over to be saved."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, field

from passlens.ir.types import Array, Shape, TensorType
from passlens.profile.record import Run, Segment
from passlens.runtime.image import Image, Weight


class Fit(Struct, frozen=True):
    """What a variant of a segment is compiled for."""

    shapes: tuple[Shape, ...]  # of the segment's inputs
    guarded: tuple[tuple[int, ...], ...]  # the values of its guards


class ImageContents(Struct, frozen=True):
    image: Image
    read_weight: Callable[[Weight], Array]


class SegmentContents(Struct, frozen=True):
    record: Segment
    inputs: list[str]
    host_model: bytes | None = None
    variants: Mapping[Fit, Contents] = field(default_factory=dict)


class SegmentedContents(Struct, frozen=True):
    inputs: dict[str, TensorType | None]
    outputs: dict[str, TensorType | None]
    segments: Sequence[SegmentContents]


Contents = ImageContents | SegmentedContents


class SizeContents(Struct, frozen=True):
    """The program for one set of input shapes, and the record of its compile."""

    run: Run
    contents: Contents
