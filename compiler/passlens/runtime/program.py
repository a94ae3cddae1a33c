"""A compiled model."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from passlens.errors import Error, InputError, TargetError
from passlens.ir.graph import Graph, Node
from passlens.ir.types import Array, TensorType
from passlens.profile.record import Profile
from passlens.runtime.device import POISON, Call, Holdings, Replay


@dataclass(frozen=True)
class Loaded:
    """A program's place on a device."""

    holdings: Holdings
    replay: Replay
    arena: int
    arena_bytes: int
    input_offsets: Mapping[str, int]
    output_offsets: Mapping[str, int]
    # For running it one kernel at a time: the fused graph, its tensors' offsets, and each fused node's launches.
    graph: Graph | None = None
    offsets: Mapping[Hashable, int] = field(default_factory=dict)
    calls: Mapping[Node, Sequence[Call]] = field(default_factory=dict)


class Program:
    """Runs in the caller's process, from any thread. `profile` is the record of its compile."""

    def __init__(
        self,
        inputs: Mapping[str, TensorType],
        outputs: Mapping[str, TensorType],
        profile: Profile,
        loaded: Loaded | None,
    ) -> None:
        self.inputs, self.outputs, self.profile = inputs, outputs, profile
        self._loaded = loaded
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, _release, loaded)
        self._finalizer.atexit = False

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """One inference. The results are the caller's own C-contiguous arrays."""
        arrays = checked_inputs(inputs, self.inputs)
        results = {name: np.empty(output.shape, output.dtype.numpy) for name, output in self.outputs.items()}
        with self._lock:
            loaded = self._ready()
            device = loaded.holdings.device
            for name, array in arrays.items():
                if array.size:
                    device.upload(loaded.arena + loaded.input_offsets[name], array)
            loaded.replay.run()
            for name, array in results.items():
                if array.size:
                    device.download(loaded.arena + loaded.output_offsets[name], array)
        return results

    @property
    def replay(self) -> Replay:
        """The launches of one inference, for timing them on the inputs of the last `run`."""
        return self._ready().replay

    def time(self, count: int) -> list[float]:
        """The microseconds of each of `count` inferences on the inputs of the last `run`."""
        return self.replay.time(count)

    def time_launches(self, count: int) -> list[list[float]]:
        """For each launch, `count` samples of its own microseconds."""
        return self.replay.time_launches(count)

    def poison(self) -> None:
        """Fills all working memory with NaN, so that the next run shows any element that is read but never written."""
        with self._lock:
            loaded = self._ready()
            loaded.holdings.device.fill(loaded.arena, POISON, loaded.arena_bytes)

    @contextlib.contextmanager
    def held(self) -> Iterator[Loaded]:
        """Its place on the device, with no run in between."""
        with self._lock:
            yield self._ready()

    def close(self) -> None:
        """Frees the device's memory now, not when the program is collected."""
        with self._lock:
            self._finalizer()

    def _ready(self) -> Loaded:
        if self._loaded is None:
            raise TargetError(
                f"This program was only compiled: the machine has no {self.profile.runs[0].target} device. "
                "Compile for a target that `passlens doctor` lists."
            )
        if not self._finalizer.alive:
            raise Error("This program is closed. Compile the model again.")
        return self._loaded


def checked_inputs(given: Mapping[str, ArrayLike], expected: Mapping[str, TensorType]) -> dict[str, Array]:
    """The inputs as contiguous arrays of the model's types."""
    wanted = (
        ", ".join(f"{name} {tensor.dtype.value}{list(tensor.shape)}" for name, tensor in expected.items()) or "none"
    )
    if not isinstance(given, Mapping):
        raise InputError(f"Inputs are a dict of arrays by name, not {type(given).__name__}. The model takes: {wanted}.")
    for name in [*given, *expected]:
        if name not in expected or name not in given:
            raise InputError(
                f"The input '{name}' is {'unknown' if name in given else 'missing'}. The model takes: {wanted}."
            )
    arrays = {}
    for name, tensor in expected.items():
        array = np.asarray(given[name])
        if array.shape != tensor.shape:
            raise InputError(
                f"The input '{name}' has the shape {list(array.shape)}, but the program was compiled for "
                f"{list(tensor.shape)}. Compile again with those dimensions."
            )
        arrays[name] = _converted(name, array, tensor)
    return arrays


def _converted(name: str, array: Array, tensor: TensorType) -> Array:
    if array.dtype == tensor.dtype.numpy or array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = np.asarray(array, tensor.dtype.numpy, order="C")
        if tensor.dtype.is_float or converted is array or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"The input '{name}' holds {array.dtype} values that are no {tensor.dtype.value}. Convert it first."
    )


def _release(loaded: Loaded | None) -> None:
    # A device that has faulted can free nothing, and that has been reported already.
    with contextlib.suppress(Error):
        if loaded:
            loaded.holdings.release()
