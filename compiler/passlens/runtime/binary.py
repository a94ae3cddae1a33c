"""A compiled kernel and its launch parameters. Saved programs store these classes under their field names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from passlens.ir.dtypes import DType


@dataclass(frozen=True)
class Im2col:
    """The path of a TMA copy in im2col mode, with one figure for each axis between the outermost and the channels.

    A copy takes a run of pixels. Along each axis it moves in `steps`, from `lower` up to the axis's last position plus
    `upper`, and then moves on along the next outer axis. Each copy adds its own offsets, which select a filter's tap.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]

    # Triton knows only tiled copies, so a source passes the offsets in the outermost coordinate, above these bits.
    COORDINATE_BITS: ClassVar[int] = 15

    @property
    def bits(self) -> int:
        """The bits that TMA has for each offset, and for each signed figure of `lower` and `upper`."""
        return 16 // len(self.steps)

    @property
    def shifts(self) -> tuple[int, ...]:
        """The lowest bit of each axis's offset in the outermost coordinate."""
        return tuple(self.COORDINATE_BITS + self.bits * axis for axis in reversed(range(len(self.steps))))


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor: a strided array behind one of a kernel's pointers, which is copied a box at a time.

    All figures count elements, outermost axis first.
    """

    pointer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int = 0  # a box's layout in shared memory, as a CUtensorMapSwizzle; the tool chain chooses it
    im2col: Im2col | None = None  # if set, a box's last two sides count pixels and channels, and the others are 1


@dataclass(frozen=True)
class Binary:
    """A kernel's machine code, with all that is needed to launch it."""

    name: str
    code: bytes
    arguments: tuple[DType, ...]  # the element type of each pointer argument
    grid: int  # in clusters; a launch has `grid * cluster` blocks
    block: int = 1
    cluster: int = 1
    shared_bytes: int = 0
    overlaps_launch: bool = False  # uses programmatic dependent launch (PDL), so waits for the previous kernel itself
    registers: int | None = None
    spill_bytes: int | None = None
    maps: tuple[TensorMap, ...] = ()  # further arguments, which the device makes from the pointers
