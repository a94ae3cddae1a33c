"""The interface that verification and timing need from a compiled model, whichever compiler made it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from passlens.ir.types import Array, TensorType


class Runnable(Protocol):
    """A compiled model that can be run and timed."""

    @property
    def inputs(self) -> Mapping[str, TensorType]:
        """The type and the shape of each input."""

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Runs one inference, and returns the outputs by name."""

    def time(self, count: int) -> list[float]:
        """Runs `count` inferences on the inputs of the last `run`, and returns the microseconds of each."""


@runtime_checkable
class TimesLaunches(Protocol):
    """A Runnable that can also time its kernels."""

    def time_launches(self, count: int) -> list[list[float]]:
        """Returns `count` timings in microseconds for each kernel launch."""
