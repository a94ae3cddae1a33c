"""A compiled kernel and its launch parameters. Saved programs store these classes under their field names."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.ir.dtypes import DType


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
