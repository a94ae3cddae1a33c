"""Loads linked programs onto a device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait

from passlens.runtime.device import Device, KernelCall, Resources
from passlens.runtime.linked_program import Argument, Cached, LinkedProgram, Port, Temporary, Weight


class Loader:
    """Keeps weights and binaries on a device, shared between all programs that it loads.

    So a program that differs from a loaded one by a single kernel costs only that kernel, an arena and a recording of
    its launches.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.resources = Resources(device)
        self._uploads: dict[Weight, Future[int]] = {}
        self._programs: list[LoadedProgram] = []
        self._caches: dict[int, int] = {}
        self._lent: set[int] = set()

    def start_uploads(self, weights: Iterable[Weight], threads: Executor) -> None:
        """Starts uploading weights in the background. `load` uploads any others itself."""
        for weight in weights:
            if weight not in self._uploads:
                self._uploads[weight] = threads.submit(self._upload, weight)

    def upload(self, weights: Sequence[Weight], threads: Executor) -> None:
        """Uploads weights in parallel, and waits for them."""
        self.start_uploads(weights, threads)
        for weight in weights:
            self.address_of(weight)

    def address_of(self, weight: Weight) -> int:
        """Returns a weight's device address, once it has been uploaded."""
        if weight not in self._uploads:
            self._place(weight, self._upload(weight))
        return self._uploads[weight].result()

    def reserve(self, weight: Weight) -> int:
        """Allocates memory for a weight that the caller fills itself, and returns the address."""
        self._place(weight, address := self.resources.allocate(weight.size))
        return address

    def cache(self, size: int) -> int:
        """Returns the address of the KV cache that the programs' own replays use, and allocates it the first time."""
        if size not in self._caches:
            self._caches[size] = self.resources.allocate(size)
        return self._caches[size]

    def lends_cache(self, size: int) -> bool:
        """Returns whether the caller may keep its sequences in that cache. Only the first to ask may."""
        is_free = size not in self._lent
        self._lent.add(size)
        return is_free

    def load(self, linked: LinkedProgram, beside: LoadedProgram | None = None) -> LoadedProgram:
        """Loads a program. It uses the arena of the one `beside` it if that is large enough."""
        fits = beside and beside.linked.arena_bytes >= linked.arena_bytes
        self._programs.append(loaded := LoadedProgram(linked, self, beside.arena if beside and fits else None))
        return loaded

    def close(self) -> None:
        """Frees all device resources of the loader and of its programs."""
        wait([upload for upload in self._uploads.values() if not upload.cancel()])
        self._uploads.clear()
        with contextlib.ExitStack() as releases:
            releases.callback(self.resources.release)
            while self._programs:
                releases.callback(self._programs.pop().close)

    def _place(self, weight: Weight, address: int) -> None:
        self._uploads[weight] = Future()
        self._uploads[weight].set_result(address)

    def _upload(self, weight: Weight) -> int:
        return self.resources.put(weight.read())


class LoadedProgram:
    """A linked program on a device: its arena, and its launches recorded as one replay."""

    def __init__(self, linked: LinkedProgram, loader: Loader, arena: int | None = None) -> None:
        """Allocates an arena, unless the address of one that is large enough is given."""
        self.linked, self.device, self.loader = linked, loader.device, loader
        self.resources = Resources(loader.device)
        try:
            self.arena = self.resources.allocate(linked.arena_bytes) if arena is None else arena
            self.calls = self.calls_with({})
            self.replay = self.resources.record(self.calls)
        except BaseException:
            self.close()
            raise

    def address_of(self, place: Port | Temporary) -> int:
        return self.arena + place.offset

    def calls_with(self, elsewhere: Mapping[Port, int], cache: int | None = None) -> list[KernelCall]:
        """Returns a call for each launch, with the given inputs and outputs at addresses outside the arena.

        `cache` is the address of a sequence's KV cache. The default is the loader's.
        """

        def value(argument: Argument) -> int:
            match argument:
                case Port() if argument in elsewhere:
                    return elsewhere[argument]
                case Port() | Temporary():
                    return self.address_of(argument)
                case Cached(offset):
                    return (self.loader.cache(self.linked.cache_bytes) if cache is None else cache) + offset
                case Weight():
                    return self.loader.address_of(argument)
                case int():
                    return argument

        shared = self.loader.resources
        return [shared.call(step.binary, list(map(value, step.arguments))) for step in self.linked.steps]

    def close(self) -> None:
        """Frees the arena and the replay. The weights and the binaries stay with the loader."""
        self.resources.release()
