"""The data that a program hands to the writer to be saved."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, field

from passlens.ir.types import Array, Shape, TensorType
from passlens.profile.record import Run, Segment
from passlens.runtime.generation.decoder import Decoder
from passlens.runtime.linked_program import LinkedProgram, Weight
from passlens.runtime.ranges import Capacity, Ranges


class SpecialisationKey(Struct, frozen=True):
    """The input shapes and guard values that one specialisation of a segment is compiled for."""

    shapes: tuple[Shape, ...]  # of the segment's inputs
    guarded: tuple[tuple[int, ...], ...]  # the values of its guards


class LinkedContents(Struct, frozen=True):
    """A linked program, with a function that reads its weights."""

    linked: LinkedProgram
    read_weight: Callable[[Weight], Array]


class SegmentContents(Struct, frozen=True):
    """A segment: an ONNX model if it runs on the host, or else its specialisations and any padded program."""

    record: Segment
    inputs: list[str]
    host_model: bytes | None = None
    specialisations: Mapping[SpecialisationKey, Contents] = field(default_factory=dict)
    padded: Contents | None = None


class SegmentedContents(Struct, frozen=True):
    inputs: dict[str, TensorType | None]
    outputs: dict[str, TensorType | None]
    segments: Sequence[SegmentContents]
    ranges: Ranges | None = None


class RangedContents(Struct, frozen=True):
    """A program for ranges of sizes, with a padded program for each capacity."""

    ranges: Ranges
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    padded: Sequence[tuple[Capacity, LinkedContents]]


class DecoderContents(Struct, frozen=True):
    """A decoder with a KV cache, and its padded programs."""

    decoder: Decoder
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    padded: Sequence[tuple[Capacity, LinkedContents]]


Contents = LinkedContents | SegmentedContents | RangedContents | DecoderContents


class SizeContents(Struct, frozen=True):
    """The program for one set of input shapes, and the record of its compile."""

    run: Run
    contents: Contents
