"""Runs a decoder's padded programs on the device, each time on the KV cache of one sequence."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from passlens.errors import Error
from passlens.ir.types import Array, TensorType
from passlens.runtime.compiled_program import CompiledProgram
from passlens.runtime.device import POISON, Replay, Resources, aligned
from passlens.runtime.device_tensors import DeviceTensor, check_device
from passlens.runtime.generation.decoder import StoredCache
from passlens.runtime.generation.pieces import Padded, Piece, pieces_of
from passlens.runtime.input_checks import Tensor
from passlens.runtime.loader import LoadedProgram
from passlens.runtime.pinned import PinnedArrays
from passlens.runtime.result_pool import ResultPool

_REMEMBERED_CALLS = 4096
_JOINED_BYTES = 64 << 10  # inputs within this many bytes of the arena's start are uploaded in one copy
_IDLE_CACHES = 2  # more than these are freed when their sequences close
_CALLS_AHEAD = 16  # the host waits for the GPU once in so many calls; a wait in each would leave the GPU idle
_LARGEST_REUSED = 16 << 20  # bytes; a step's results are smaller, and a prompt's rarely have the same size again


class CacheMemory(Struct, eq=False):
    """The device memory of one sequence's KV cache, and the replays that have its address built in."""

    address: int
    resources: Resources
    replays: dict[LoadedProgram, Replay]  # the loader refers to this, so it must not keep a `Program` alive


class Place(Struct, frozen=True):
    """A part of a tensor: some runs of elements, `stride` apart, the first of which begins at `start`."""

    runs: int
    stride: int
    start: int


class _Inference(Struct, frozen=True):
    program: CompiledProgram
    replay: Replay
    cache: int  # its address
    tensors: Mapping[str, Tensor]


class Engine:
    """The device's side of a decoder. Its caller must hold a lock, since all sequences share the arenas.

    All work is queued on a GPU's default stream, so a call whose results stay on the GPU need not wait for it.
    """

    def __init__(self, padded: Padded) -> None:
        """Takes the programs of a loaded decoder. The loader's own cache serves the first sequence."""
        self._loaded: dict[CompiledProgram, LoadedProgram] = {}
        for _, program in padded:
            with program.held() as loaded:
                self._loaded[program] = loaded
        self.device, self._bytes = loaded.device, loaded.linked.cache_bytes
        replays = {each: each.replay for each in self._loaded.values()}
        self._first = CacheMemory(loaded.loader.cache(self._bytes), Resources(self.device), replays)
        self.idle = [self._first] if loaded.loader.lends_cache(self._bytes) else []
        self._others = list[CacheMemory]()
        self._results = ResultPool(self.device, 2 * _CALLS_AHEAD, _LARGEST_REUSED)
        self._borrowed: list[object] = []  # the inputs of each call that may still be queued
        self._pinned = PinnedArrays(self.device)
        self.pieces = functools.lru_cache(_REMEMBERED_CALLS)(functools.partial(pieces_of, padded))
        self.last: list[_Inference] = []  # those of the last call
        release = functools.partial(_release, self._results, self._borrowed, self._pinned, self._others)
        loaded.loader.resources.on_release(release)

    def take_cache(self, zeroed: bool) -> CacheMemory:
        """Returns the memory for a new sequence's cache."""
        if not self.idle:
            resources = Resources(self.device)
            self._others.append(memory := CacheMemory(resources.allocate(self._bytes), resources, {}))
            self.idle.append(memory)
        if zeroed:
            self.device.wait_for_default_stream()
            self.device.fill(self.idle[-1].address, 0, self._bytes)
        return self.idle.pop()

    def free_idle_caches(self) -> None:
        """Frees the caches of closed sequences, except a few for the next ones."""
        for memory in [memory for memory in self.idle if memory is not self._first][: 1 - _IDLE_CACHES]:
            self.device.wait_for_default_stream()
            self.last = [each for each in self.last if each.replay not in memory.replays.values()]
            self.idle.remove(memory)
            self._others.remove(memory)
            memory.resources.release()

    def close_gaps(self, memory: CacheMemory, caches: Iterable[StoredCache], gaps: Array, length: int) -> None:
        """Moves each row's cached tokens over the gap after them, through the host. Zeros take their place."""
        for cache, row in itertools.product(caches, np.flatnonzero(gaps).tolist()):
            cached, gap = np.empty(cache.shape[1:], np.uint8), gaps[row]
            self._download(address := memory.address + cache.offset + row * cached.size, cached)
            cached[:, gap:length] = cached[:, : length - gap]
            cached[:, :gap] = 0
            self.device.upload(address, cached)

    def start(self, piece: Piece, memory: CacheMemory, tensors: Mapping[str, Tensor]) -> None:
        """Queues one inference. It ignores the tensors that the piece's program does not read."""
        loaded = self._loaded[piece.program]
        if (replay := memory.replays.get(loaded)) is None:
            replay = memory.replays[loaded] = memory.resources.record(loaded.calls_with({}, memory.address))
        if len(self._borrowed) >= _CALLS_AHEAD:  # the GPU idles least if a launch follows the wait at once
            self._results.wait()
            del self._borrowed[:-1]  # the latest call may not have been queued yet
        self._send(loaded, tensors := {**tensors, **piece.lengths})
        replay.start()
        self.last.append(_Inference(piece.program, replay, memory.address, tensors))

    def download(self, piece: Piece) -> dict[str, Array]:
        """Waits for the piece that was started last, and returns its results."""
        loaded, results = self._loaded[piece.program], {}
        for name, tensor in piece.outputs.items():
            # Only a step's results have the same size again and again.
            array = self._pinned.empty(tensor) if piece.count == 1 else np.empty(tensor.shape, tensor.dtype.numpy)
            results[name] = self._download(loaded.address_of(loaded.linked.outputs[name]), array)
        return results

    def take_results(self, types: Mapping[str, TensorType], inputs: object) -> dict[str, tuple[DeviceTensor, int]]:
        """Returns a tensor of each type with its address, and keeps the call's inputs alive until it has run."""
        self._borrowed.append(inputs)
        block = self._results.take(sum(aligned(tensor.bytes) for tensor in types.values()))
        offset, tensors = 0, {}
        for name, tensor in types.items():
            tensors[name] = DeviceTensor(block, offset, tensor), block.address + offset
            offset += aligned(tensor.bytes)
        return tensors

    def copy_result(self, piece: Piece, name: str, address: int, place: Place) -> None:
        """Queues the copy of a result of the piece that was started last, into a tensor at this address."""
        loaded, result = self._loaded[piece.program], piece.outputs[name]
        source, element = loaded.address_of(loaded.linked.outputs[name]), result.dtype.size
        runs = 1 if place.runs * place.stride == result.size else place.runs  # with no gaps, one copy will do
        for run in range(runs if result.size else 0):
            size = result.bytes // runs
            self.device.queue_copy(address + (run * place.stride + place.start) * element, source + run * size, size)

    def to_device(self, arrays: Mapping[str, Array], types: Mapping[str, TensorType]) -> dict[str, Any]:
        """Returns results that were put together on the host as tensors on the GPU."""
        results = self.take_results(types, None)
        for name, (_, address) in results.items():
            if arrays[name].size:
                self.device.upload(address, np.ascontiguousarray(arrays[name]))
        return {name: tensor for name, (tensor, _) in results.items()}

    def to_host(self, name: str, tensor: Tensor) -> Array:
        """Returns a copy on the host of a checked input."""
        if isinstance(tensor, np.ndarray):
            return tensor.copy()
        check_device(name, tensor, self.device)
        assert tensor.dtype
        return self._download(tensor.address, np.empty(tensor.shape, tensor.dtype.numpy))

    def replays(self) -> Iterator[Replay]:
        """Yields each inference of the last call, ready to run again. It writes what the cache holds already."""
        for inference in self._last_call():
            if len(self.last) > 1:  # a single piece's inputs are still in its arena
                self._send(self._loaded[inference.program], inference.tensors)
            self.device.wait_for_default_stream()
            yield inference.replay

    def time_launches(self, count: int) -> list[list[float]]:
        """Times each launch of the last call.

        A GPU runs the launches out of order for that. They may then write stale keys to stale places, so the cache is
        kept on the host meanwhile.
        """
        address = self._last_call()[0].cache
        kept = self._download(address, np.empty(self._bytes, np.uint8))
        try:
            return [samples for replay in self.replays() for samples in replay.time_launches(count)]
        finally:
            self.device.upload(address, kept)

    def poison(self) -> None:
        self.device.wait_for_default_stream()
        self.last = []
        for loaded in self._loaded.values():
            self.device.fill(loaded.arena, POISON, loaded.linked.arena_bytes)
        for memory in list(self.idle):
            self.device.fill(memory.address, POISON, self._bytes)

    def _last_call(self) -> list[_Inference]:
        if not self.last:
            raise Error("A decoder has no call to time yet. Run a sequence first.")
        return self.last

    def _download(self, address: int, array: Array) -> Array:
        self.device.wait_for_default_stream()
        if array.size:
            self.device.download(address, array)
        return array

    def _send(self, loaded: LoadedProgram, tensors: Mapping[str, Tensor]) -> None:
        """Queues the copies of the inputs into the arena. Small ones from the host share one copy."""
        joined, end, others = np.empty(_JOINED_BYTES, np.uint8), 0, []
        for name, port in loaded.linked.inputs.items():
            tensor = tensors[name]
            if isinstance(tensor, np.ndarray) and port.offset + tensor.nbytes <= _JOINED_BYTES:
                joined[port.offset : port.offset + tensor.nbytes] = tensor.reshape(-1).view(np.uint8)
                end = max(end, port.offset + tensor.nbytes)
            elif all(tensor.shape):
                others.append((name, loaded.address_of(port), tensor, port.type.dtype))
        if end:
            self.device.queue_upload(loaded.arena, joined[:end])
        for name, address, tensor, dtype in others:
            if isinstance(tensor, np.ndarray):
                self.device.queue_upload(address, tensor)
            else:
                check_device(name, tensor, self.device)
                self.device.queue_copy(address, tensor.address, TensorType(dtype, tensor.shape).bytes)


def _release(results: ResultPool, borrowed: list[object], pinned: PinnedArrays, caches: list[CacheMemory]) -> None:
    pinned.unpin()
    results.close()
    borrowed.clear()  # only now has the queued work read them
    while caches:
        caches.pop().resources.release()
