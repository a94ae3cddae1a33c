"""The header of a `.plx` file, which stores these classes as JSON. Their stored field names must not change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field

from passlens.architecture import Platform
from passlens.ir.types import TensorType
from passlens.profile.record import Count, Run, Segment
from passlens.runtime.binary import Binary
from passlens.runtime.generation.decoder import Decoder
from passlens.runtime.linked_program import Port
from passlens.runtime.panels import Panels
from passlens.runtime.ranges import Ranges


@dataclass(frozen=True)
class Extent:
    """A range of bytes in the file's data."""

    offset: Count
    size: Count


@dataclass(frozen=True)
class StoredWeight:
    """A weight's place in the file, and its packing.

    Sizes that pack one constant differently share one extent. It holds the first size's layout, `stored_packing`.
    """

    extent: Extent
    element_bytes: int
    stored_packing: Panels | None
    packing: Panels | None


@dataclass(frozen=True)
class HostCode:
    """What the cpu target's kernels need of the machine, and the thread pool that launches them."""

    machine: str
    features: list[str]
    launcher: bytes


@dataclass(frozen=True)
class Requirements:
    """The device that a saved program needs."""

    platform: Platform
    architecture: str
    host: HostCode | None = None


# An index into the program's ports, an offset in its arena or its KV cache, an index into the weights, or a value.
StoredArgument = tuple[Literal["port", "temporary", "cached", "weight", "scalar"], int]


@dataclass(frozen=True)
class StoredStep:
    binary: Count  # an index into the header's binaries
    arguments: list[StoredArgument]


@dataclass(frozen=True)
class StoredLinkedProgram:
    ports: list[Port]
    inputs: dict[str, Count]  # indices into `ports`
    outputs: dict[str, Count]
    arena_bytes: Count
    steps: list[StoredStep]
    cache_bytes: Count = 0


@dataclass(frozen=True)
class StoredFactor:
    """A table of integers, with an axis for each of some of a capacity's dimensions."""

    dimensions: tuple[Count, ...]
    values: bytes  # the steps between its entries in row-major order, as little-endian int64, compressed with zlib


# A size: a coefficient, and the indices of the factors that multiply it.
StoredFormula = tuple[int, list[Count]]


@dataclass(frozen=True)
class StoredCapacity:
    """A padded program, with its shapes and lengths at each size that it takes."""

    dimensions: dict[str, bytes]  # the sizes of each, stored as a factor's values are
    factors: list[StoredFactor]
    inputs: dict[str, list[StoredFormula]]
    outputs: dict[str, list[StoredFormula]]
    lengths_input: str
    lengths: list[StoredFormula]
    program: StoredLinkedProgram


@dataclass(frozen=True)
class StoredSpecialisation:
    """A segment's program for one set of input shapes and guard values."""

    shapes: tuple[tuple[Count, ...], ...]
    guarded: tuple[tuple[int, ...], ...]
    program: StoredProgram


class StoredSegment(Struct, frozen=True):
    record: Segment
    inputs: list[str]
    host_model: Extent | None
    specialisations: list[StoredSpecialisation] = field(name="variants")
    padded: StoredProgram | None = None


class StoredProgram(Struct, frozen=True):
    """One linked program, the padded programs of some ranges, or a list of segments, which may have ranges too.

    An input or output has the type None if it is not a numeric tensor, or if its type is unknown.
    """

    inputs: dict[str, TensorType | None]
    outputs: dict[str, TensorType | None]
    linked: StoredLinkedProgram | None = field(name="image")
    segments: list[StoredSegment]
    ranges: Ranges | None = None
    capacities: list[StoredCapacity] = []
    decoder: Decoder | None = None  # set if the capacities are those of a decoder with a KV cache

    @property
    def format_version(self) -> int:
        """The oldest format that holds this program, so that older versions of Passlens read what they can."""
        if any(part.segments and (part.ranges or any(x.padded for x in part.segments)) for part in self.parts()):
            return 3
        return 3 if self.decoder else 2 if self.ranges else 1

    def parts(self) -> Iterator[StoredProgram]:
        """Yields this program, and then the programs of its segments, recursively."""
        yield self
        for segment in self.segments:
            yield from segment.padded.parts() if segment.padded else ()
            for specialisation in segment.specialisations:
                yield from specialisation.program.parts()


@dataclass(frozen=True)
class StoredSize:
    run: Run
    program: StoredProgram


@dataclass(frozen=True)
class Header:
    written_by: str  # a version of Passlens
    needs: Requirements | None  # None if the whole model runs in host segments
    weights: list[StoredWeight]
    binaries: list[Binary]
    sizes: list[StoredSize]

    def host_models(self) -> set[Extent]:
        programs = (part for size in self.sizes for part in size.program.parts())
        return {segment.host_model for program in programs for segment in program.segments if segment.host_model}

    def extents(self) -> set[Extent]:
        return {weight.extent for weight in self.weights} | self.host_models()
