"""What verification and timing need of a compiled model, whichever compiler made it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from passlens.ir.types import Array, TensorType


class Runnable(Protocol):
    @property
    def inputs(self) -> Mapping[str, TensorType]:
        """The type and the shape of each input."""

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """One inference, with the outputs by name."""

    def time(self, count: int) -> list[float]:
        """The microseconds of each of `count` inferences on the inputs of the last `run`."""


@runtime_checkable
class TimesLaunches(Protocol):
    """A Runnable that can also time its kernels."""

    def time_launches(self, count: int) -> list[list[float]]:
        """For each of the run's launches, `count` samples of its own microseconds."""
