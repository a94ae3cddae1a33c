"""A compiled model."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from passlens.errors import Error, InputError, TargetError
from passlens.ir.types import Array, TensorType
from passlens.profile.record import Profile
from passlens.runtime.device import POISON, Replay
from passlens.runtime.image import Image
from passlens.runtime.loader import LoadedImage, Loader


class Program:
    """Runs in the caller's process, from any thread. `profile` is the record of its compile."""

    def __init__(self, image: Image, profile: Profile, loader: Loader | None) -> None:
        """Loads the image, and owns the loader from then on. With no loader, the program is only compiled."""
        self.image, self.profile = image, profile
        self.inputs = {name: port.type for name, port in image.inputs.items()}
        self.outputs = {name: port.type for name, port in image.outputs.items()}
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, _release, loader)
        self._finalizer.atexit = False
        self._loaded = loader.load(image) if loader else None

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """One inference. The results are the caller's own C-contiguous arrays."""
        arrays = checked_inputs(inputs, self.inputs)
        results = {name: np.empty(output.shape, output.dtype.numpy) for name, output in self.outputs.items()}
        with self.held() as loaded:
            for name, array in arrays.items():
                if array.size:
                    loaded.device.upload(loaded.address_of(loaded.image.inputs[name]), array)
            loaded.replay.run()
            for name, array in results.items():
                if array.size:
                    loaded.device.download(loaded.address_of(loaded.image.outputs[name]), array)
        return results

    @property
    def replay(self) -> Replay:
        """The launches of one inference, for timing them on the inputs of the last `run`."""
        return self._ready().replay

    def time(self, count: int) -> list[float]:
        """The microseconds of each of `count` inferences on the inputs of the last `run`."""
        with self.held() as loaded:
            return loaded.replay.time(count)

    def time_launches(self, count: int) -> list[list[float]]:
        """For each launch, `count` samples of its own microseconds."""
        with self.held() as loaded:
            return loaded.replay.time_launches(count)

    def poison(self) -> None:
        """Fills all working memory with NaN, so that the next run shows any element that is read but never written."""
        with self.held() as loaded:
            loaded.device.fill(loaded.arena, POISON, loaded.image.arena_bytes)

    @contextlib.contextmanager
    def held(self) -> Iterator[LoadedImage]:
        """Its place on the device, with no run in between."""
        with self._lock:
            yield self._ready()

    def close(self) -> None:
        """Frees the device's memory now, not when the program is collected."""
        with self._lock:
            self._finalizer()

    def _ready(self) -> LoadedImage:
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
        try:
            array = np.asarray(given[name])
        except (TypeError, ValueError) as error:
            raise InputError(f"The input '{name}' is no array ({error}). The model takes: {wanted}.") from None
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


def _release(loader: Loader | None) -> None:
    # A device that has faulted can free nothing, and that has been reported already.
    with contextlib.suppress(Error):
        if loader:
            loader.close()
