"""What a saved program holds: as values, and as the JSON of the file's header."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from passlens.architecture import Platform
from passlens.ir.types import Array
from passlens.profile.record import Count, Run
from passlens.runtime.binary import Binary
from passlens.runtime.image import Image, Port, Weight
from passlens.runtime.panels import Panels


@dataclass(frozen=True)
class Size:
    """The program for one set of input shapes, and the record of its compile."""

    run: Run
    image: Image
    read_weight: Callable[[Weight], Array]


@dataclass(frozen=True)
class Extent:
    """A stretch of the file's data."""

    offset: Count
    size: Count


@dataclass(frozen=True)
class StoredWeight:
    """Sizes that read one constant in different panels share its extent, which holds it as the first of them does."""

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
class Needs:
    platform: Platform
    architecture: str
    host: HostCode | None = None


# A number in the image's ports, an offset in its arena, a number in the header's weights, or a value.
StoredArgument = tuple[Literal["port", "temporary", "weight", "scalar"], int]


@dataclass(frozen=True)
class StoredStep:
    binary: Count  # a number in the header's binaries
    arguments: list[StoredArgument]


@dataclass(frozen=True)
class StoredImage:
    ports: list[Port]
    inputs: dict[str, Count]  # numbers in `ports`
    outputs: dict[str, Count]
    arena_bytes: Count
    steps: list[StoredStep]


@dataclass(frozen=True)
class StoredSize:
    run: Run
    image: StoredImage


@dataclass(frozen=True)
class Header:
    written_by: str  # a version of Passlens
    needs: Needs
    weights: list[StoredWeight]
    binaries: list[Binary]
    sizes: list[StoredSize]
