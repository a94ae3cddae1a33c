"""What a GPU kernel's build tells without running it: its occupancy, its waves and its main loop.

These are part of the record. They have a module of their own so that a builder need not import the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

_Positive = Annotated[int, Meta(ge=1, lt=1 << 62)]


class OccupancyLimit(StrEnum):
    """The resource that keeps another block off a multiprocessor."""

    WARPS = "warps"
    SHARED_MEMORY = "shared memory"
    REGISTERS = "registers"
    SCALAR_REGISTERS = "scalar registers"
    TENSOR_MEMORY = "tensor memory"
    BLOCKS = "blocks"
    WAVES_PER_EU = "waves_per_eu"  # AMD's config field


@dataclass(frozen=True)
class Occupancy:
    """The most warps and blocks of a kernel that can be resident on one multiprocessor, whatever its grid."""

    warps: _Positive
    max_warps: _Positive
    limit: OccupancyLimit
    blocks: _Positive = 1

    @property
    def share(self) -> float:
        return self.warps / self.max_warps


@dataclass(frozen=True)
class Waves:
    """How a launch's blocks fill the GPU. A wave is as many blocks as can be resident at once."""

    count: _Positive
    last: Annotated[float, Meta(gt=0, le=1)]  # how full the last wave is
    units: _Positive  # multiprocessors


class InstructionKind(StrEnum):
    """The groups in which machine instructions are counted."""

    MATRIX = "matrix"  # on the tensor cores (AMD: matrix cores)
    ARITHMETIC = "arithmetic"  # all other work of a thread, including moves and conversions
    SCALAR = "scalar"  # done once for a whole warp
    GLOBAL_LOAD = "global load"  # including asynchronous copies to shared memory
    GLOBAL_STORE = "global store"  # including atomics
    TMA = "TMA"
    SHARED_LOAD = "shared load"
    SHARED_STORE = "shared store"
    SPILL = "spill"  # stores and reloads
    WAIT = "wait"  # barriers, fences and waits
    OTHER = "other"  # branches, shuffles, prefetches and the like


@dataclass(frozen=True)
class MainLoop:
    """The machine instructions of the loop that does a kernel's main work. Each is counted once."""

    is_loop: bool  # if not, the kernel has no such loop, and all its instructions are counted
    mix: dict[InstructionKind, _Positive] = field(default_factory=dict)
    # The number of loads, by the bytes that each moves for one thread.
    global_loads: dict[_Positive, _Positive] = field(default_factory=dict)
    shared_loads: dict[_Positive, _Positive] = field(default_factory=dict)

    @property
    def instructions(self) -> int:
        return sum(self.mix.values())

    @property
    def matrix(self) -> int:
        return self.mix.get(InstructionKind.MATRIX, 0)

    @property
    def spills(self) -> int:
        return self.mix.get(InstructionKind.SPILL, 0)
