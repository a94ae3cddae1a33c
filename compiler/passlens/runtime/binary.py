"""A built kernel."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.ir.dtypes import DType


@dataclass(frozen=True)
class TensorMap:
    """A strided array behind one of a kernel's pointers, which the copy engine (TMA) moves a box at a time.

    All figures count elements, outermost axis first.
    """

    pointer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int = 0  # how a box is laid out in shared memory, as the driver numbers it; the tool chain chooses


@dataclass(frozen=True)
class Binary:
    """Code, and all that launching it takes."""

    name: str
    code: bytes
    arguments: tuple[DType, ...]  # what its pointers point to
    grid: int  # clusters; a launch has `grid * cluster` blocks
    block: int = 1
    cluster: int = 1
    shared_bytes: int = 0
    overlaps_launch: bool = False  # it waits by itself for the kernel before it
    registers: int | None = None
    spill_bytes: int | None = None
    maps: tuple[TensorMap, ...] = ()  # further arguments, which the device makes from the pointers
