"""What a program hands over to be saved."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from passlens.ir.types import Array, Shape, TensorType
from passlens.profile.record import Run, Segment
from passlens.runtime.image import Image, Weight


@dataclass(frozen=True)
class Fit:
    """What a variant of a segment is compiled for."""

    shapes: tuple[Shape, ...]  # of the segment's inputs
    guarded: tuple[tuple[int, ...], ...]  # the values of its guards


@dataclass(frozen=True)
class ImageContents:
    image: Image
    read_weight: Callable[[Weight], Array]


@dataclass(frozen=True)
class SegmentContents:
    record: Segment
    inputs: list[str]
    host_model: bytes | None = None
    variants: Mapping[Fit, Contents] = field(default_factory=dict)


@dataclass(frozen=True)
class SegmentedContents:
    inputs: dict[str, TensorType | None]
    outputs: dict[str, TensorType | None]
    segments: Sequence[SegmentContents]


Contents = ImageContents | SegmentedContents


@dataclass(frozen=True)
class SizeContents:
    """The program for one set of input shapes, and the record of its compile."""

    run: Run
    contents: Contents
