"""What a compiled model offers its user."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, Self

from passlens.ir.types import Shape, TensorType
from passlens.profile.record import Profile
from passlens.runtime.saved.contents import SizeContents
from passlens.system.atomic_write import as_path
from passlens.system.resource_errors import explaining_resource_errors


class Program(ABC):
    """Runs in the caller's process, from any thread."""

    def __init__(self, inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType], profile: Profile) -> None:
        self.inputs, self.outputs, self._profile = inputs, outputs, profile
        self.hashing: Future[None] | None = None  # of the model, which for a large one outlasts the compile
        self._made_in = os.getpid()

    @property
    def profile(self) -> Profile:
        """The record of its compile. It waits for the model's hash, which `run` does not."""
        if self.hashing and os.getpid() == self._made_in:  # a forked child lacks the thread that hashes
            self.hashing.result()
        return self._profile

    @profile.setter
    def profile(self, profile: Profile) -> None:
        self._profile = profile

    @property
    def sizes(self) -> list[dict[str, Shape]]:
        """Each set of input shapes that `run` takes."""
        return [{name: tensor.shape for name, tensor in self.inputs.items()}]

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """One inference. The results are the caller's own, and C-contiguous.

        They are NumPy arrays, unless an input is a DLPack tensor on the program's GPU: then they are DeviceTensors.
        """

    @abstractmethod
    def time(self, count: int) -> list[float]:
        """The microseconds of each of `count` inferences on the arrays of the last `run`."""

    @abstractmethod
    def time_launches(self, count: int) -> list[list[float]]:
        """For each launch, `count` samples of its own microseconds."""

    @abstractmethod
    def poison(self) -> None:
        """Fills all working memory with NaN, so that the next run shows any element that is read but never written."""

    @abstractmethod
    def close(self) -> None:
        """Frees the device's memory now, not when the program is collected."""

    @abstractmethod
    def contents(self) -> list[SizeContents]:
        """What a file must hold of it. They can be written after it is closed, too."""

    @explaining_resource_errors()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `passlens.load`. It replaces no file but a saved program, and that only once complete."""
        from passlens.runtime.saved import writer  # a cold compile would wait for its import

        writer.write(as_path(path), self.contents())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
