"""The `Program` of a model that is compiled whole, at one size."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from passlens.errors import Error, TargetError
from passlens.ir.types import Array, TensorType
from passlens.profile.record import Profile
from passlens.runtime.device import POISON, Replay
from passlens.runtime.device_tensors import DeviceRunner
from passlens.runtime.input_checks import Tensor, checked_tensors
from passlens.runtime.linked_program import LinkedProgram, Weight
from passlens.runtime.loader import LoadedProgram, Loader
from passlens.runtime.program import Program
from passlens.runtime.saved.contents import LinkedContents, SizeContents
from passlens.system.forks import ProcessLock
from passlens.system.resource_errors import explaining_resource_errors

# Returns a context in which the weights' source file may be read. See `open_files.reading`.
Reading = Callable[[], contextlib.AbstractContextManager[None]]


class CompiledProgram(Program):
    """A `Program` that runs one linked program."""

    def __init__(
        self,
        linked: LinkedProgram,
        profile: Profile,
        loader: Loader | None,
        reading: Reading = contextlib.nullcontext,
        beside: CompiledProgram | None = None,
    ) -> None:
        """Loads the linked program, and takes ownership of the loader.

        The loader is None if this machine lacks the device. The program can then be saved, but not run. It shares the
        arena of the program `beside` it, which must have the same loader and must not run at the same time.
        """
        inputs, outputs = (
            {name: port.type for name, port in ports.items()} for ports in (linked.inputs, linked.outputs)
        )
        super().__init__(inputs, outputs, profile)
        self.linked, self._reading = linked, reading
        self._lock = ProcessLock()
        self._finalizer = weakref.finalize(self, _release, loader)
        self._finalizer.atexit = False
        self._loaded: LoadedProgram | None = loader.load(linked, beside._loaded if beside else None) if loader else None
        self._device_runner: DeviceRunner | None = None

    @explaining_resource_errors()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return self.run_checked(checked_tensors(inputs, self.inputs), self.outputs)

    def run_checked(self, tensors: Mapping[str, Tensor], outputs: Mapping[str, TensorType]) -> dict[str, Any]:
        """Runs on checked inputs. A padded program's tensors may fill only the start of their buffers."""
        arrays = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, np.ndarray)}
        with self._lock:
            loaded = self._idle() if arrays else self._ready()
            for name, array in arrays.items():
                if array.size:
                    loaded.device.upload(loaded.address_of(self.linked.inputs[name]), array)
            if len(arrays) < len(tensors):
                self._device_runner = self._device_runner or DeviceRunner(loaded)
                return self._device_runner.run(tensors, outputs)
            loaded.replay.run()
            results = {name: np.empty(output.shape, output.dtype.numpy) for name, output in outputs.items()}
            for name, array in results.items():
                if array.size:
                    loaded.device.download(loaded.address_of(self.linked.outputs[name]), array)
        return results

    @property
    def replay(self) -> Replay:
        """The recorded launches of one inference, for timing them on the inputs of the last `run`."""
        return self._ready().replay

    def time(self, count: int) -> list[float]:
        with self.held() as loaded:
            return loaded.replay.time(count)

    def time_launches(self, count: int) -> list[list[float]]:
        with self.held() as loaded:
            return loaded.replay.time_launches(count)

    def poison(self) -> None:
        with self.held() as loaded:
            loaded.device.fill(loaded.arena, POISON, self.linked.arena_bytes)

    def wait(self) -> None:
        """Waits for any inference that is still running on the GPU."""
        with self._lock:
            if self._device_runner:
                self._device_runner.finish()

    @contextlib.contextmanager
    def held(self) -> Iterator[LoadedProgram]:
        """Locks the program against other runs, and yields its loaded form once the device is idle."""
        with self._lock:
            yield self._idle()

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def contents(self) -> list[SizeContents]:
        return [SizeContents(self.profile.runs[0], self.linked_contents())]

    def linked_contents(self) -> LinkedContents:
        return LinkedContents(self.linked, self._read_weight)

    def _read_weight(self, weight: Weight) -> Array:
        """Reads a weight back from the device if possible, since the model's file may have changed."""
        with self._lock:
            if self._loaded is None or not self._finalizer.alive:
                with self._reading():
                    return weight.read().copy()
            data = np.empty(weight.size, np.uint8)
            if weight.size:
                self._loaded.device.download(self._loaded.loader.address_of(weight), data)
            return data

    def _idle(self) -> LoadedProgram:
        """Returns the loaded program, after waiting for any inference that is still running."""
        loaded = self._ready()
        if self._device_runner:
            self._device_runner.finish()
        return loaded

    def _ready(self) -> LoadedProgram:
        """Returns the loaded program. Raises Error if it was never loaded, or is closed."""
        if self._loaded is None:
            raise TargetError(
                f"This program was only compiled: the machine has no {self.profile.runs[0].target} device. "
                "Save it and load it where there is one, or compile for a target that `passlens doctor` lists."
            )
        if not self._finalizer.alive:
            raise Error("This program is closed. Compile or load it again.")
        return self._loaded


def _release(loader: Loader | None) -> None:
    # A device that has faulted can free nothing, and that has been reported already.
    with contextlib.suppress(Error):
        if loader:
            loader.close()
