"""`passlens.Program`, the interface of a compiled model."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

from passlens.errors import Error
from passlens.ir.types import Shape, TensorType
from passlens.profile.record import Profile
from passlens.runtime.saved.contents import SizeContents
from passlens.system.atomic_write import as_path
from passlens.system.resource_errors import explaining_resource_errors

if TYPE_CHECKING:
    from passlens.runtime.generation.sequence import Sequence


class Program(ABC):
    """A compiled model, as `passlens.compile` and `passlens.load` return it.

    It runs in the caller's process, and any thread may call it. `inputs` and `outputs` map each tensor's name to its
    type, which has `shape` and `dtype`. Use the program in a `with` block, or call `close`, to free its device memory
    promptly.
    """

    def __init__(self, inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType], profile: Profile) -> None:
        self.inputs, self.outputs, self._profile = inputs, outputs, profile
        self.hashing: Future[None] | None = None  # hashing a large model can outlast the compile
        self._made_in = os.getpid()

    @property
    def profile(self) -> Profile:
        """The record of the compile, which `passlens.profile.file.save` writes for the window.

        Reading it waits until the model's hash has been computed. `run` does not wait for that.
        """
        if self.hashing and os.getpid() == self._made_in:  # a forked child lacks the thread that hashes
            self.hashing.result()
        return self._profile

    @profile.setter
    def profile(self, profile: Profile) -> None:
        self._profile = profile

    @property
    def sizes(self) -> list[dict[str, Shape]]:
        """The sets of input shapes that `run` accepts, each as a dict by input name."""
        return [{name: tensor.shape for name, tensor in self.inputs.items()}]

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs one inference on a dict of inputs by name, and returns a dict of outputs by name.

        The outputs are new, C-contiguous NumPy arrays. If an input is a DLPack tensor on the program's GPU, they are
        `DeviceTensor`s that stay on that GPU. Raises `passlens.Error` if an input is missing or does not fit.
        """

    def sequence(self) -> Sequence:
        """Opens a text, or a batch of texts, with a KV cache of its own on the device. Several may be open at once."""
        raise Error("This program has no KV cache. Compile the decoder with kv_cache=N, or build it with --kv-cache N.")

    @abstractmethod
    def time(self, count: int) -> list[float]:
        """Repeats the last `run` `count` times, and returns the time of each inference in microseconds."""

    @abstractmethod
    def time_launches(self, count: int) -> list[list[float]]:
        """Times each kernel launch separately. Returns `count` samples for each, in microseconds."""

    @abstractmethod
    def poison(self) -> None:
        """Fills all working memory with NaN, so that the next run shows any element that is read but never written."""

    @abstractmethod
    def close(self) -> None:
        """Frees the program's device memory now, instead of at garbage collection. It cannot run afterwards."""

    @abstractmethod
    def contents(self) -> list[SizeContents]:
        """Returns what `save` writes for each size. The result stays valid after the program is closed."""

    @explaining_resource_errors()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, with its weights, to a `.plx` file that `passlens.load` reads.

        An existing saved program is replaced only once the new one is complete. Any other existing file is left alone,
        and `passlens.Error` is raised.
        """
        from passlens.runtime.saved import writer  # imported late, to keep it out of a cold compile's time

        writer.write(as_path(path), self.contents())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
