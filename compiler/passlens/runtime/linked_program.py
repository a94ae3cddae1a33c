"""A linked program as plain data: all that a device needs to run a model, with no device addresses."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from msgspec import Struct

from passlens.architecture import Architecture
from passlens.ir.types import Array, TensorType
from passlens.runtime.binary import Binary
from passlens.runtime.panels import Panels


class Weight(Struct, frozen=True, eq=False):
    """A constant in the layout that kernels read. Programs that hold the same Weight share one device copy."""

    size: int  # bytes
    # Returns a contiguous array. It is made on demand from a mapped file, so a linked program takes no host memory.
    read: Callable[[], Array]
    element_bytes: int
    packing: Panels | None = None


class Port(Struct, frozen=True, eq=False):
    """An input or an output, and its place in the arena."""

    type: TensorType
    offset: int


class Temporary(Struct, frozen=True):
    """A place in the arena for an intermediate tensor or a workspace."""

    offset: int


class Cached(Struct, frozen=True):
    """A place in a sequence's KV cache, which lies outside the arena and lasts from one inference to the next."""

    offset: int


Argument = Port | Temporary | Cached | Weight | int


class LaunchStep(Struct, frozen=True):
    """One kernel launch and its arguments."""

    binary: Binary
    arguments: tuple[Argument, ...]


class LinkedProgram(Struct, frozen=True, eq=False):
    """The kernel launches and the memory plan of one inference, at one set of shapes."""

    arch: Architecture
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    arena_bytes: int
    steps: tuple[LaunchStep, ...]
    cache_bytes: int  # of the KV cache that it reads and writes; most programs have none

    @property
    def weights(self) -> list[Weight]:
        """The distinct weights, in the order of first use."""
        arguments = (argument for step in self.steps for argument in step.arguments)
        return list(dict.fromkeys(argument for argument in arguments if isinstance(argument, Weight)))
