"""The device process, which benchmarks candidates on random data. `bench.py` is its client.

It is separate from the compile because a process cannot use its GPU again after a fault.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from passlens.codegen.artifacts import Executable
from passlens.ir import ops
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.slices import elements_in
from passlens.ir.types import Array, DType, TensorType
from passlens.kernels.dataflow import operand_indices
from passlens.kernels.description import Kernel, Matmul
from passlens.kernels.padding_masks import neutral_masks
from passlens.linking.weights import as_stored
from passlens.linking.zero_fills import without_small_zero_fills
from passlens.platforms import back_end_of
from passlens.runtime.device import POISON, Device, KernelCall, Replay, Resources, aligned
from passlens.runtime.panels import Panels
from passlens.runtime.targets import find_target
from passlens.system.processes import serve
from passlens.tuning.bench import SAMPLE_US
from passlens.tuning.result_samples import SampleReader, are_close, sampled_numbers

_MAX_REPEATS = 48
_LEAST_ROTATED_BYTES = 1 << 16


@functools.cache
def _noise(dtype: DType) -> Array:
    """Returns random values to tile buffers with. Their count is prime, so that no two rows come out equal."""
    random = np.random.default_rng(0)
    values = random.standard_normal(262_139, np.float32) if dtype.is_float else random.integers(0, 2, 262_139)
    return np.asarray(values.astype(dtype.numpy))


class BenchServer:
    """The methods that `Bench` calls in the device process. They apply to the problem that was prepared last."""

    def __init__(self) -> None:
        self._device: Device | None = None
        self._reader: SampleReader | None = None
        self._problem: _Problem | None = None
        self._kept: dict[int, _Problem] = {}  # by key, the least recently used first

    def open(self, target: str, threads: int | None) -> None:
        self._device = back_end_of(find_target(target, threads).arch).open_device()
        self._reader = SampleReader(self._device)

    def prepare(
        self, kernel: Kernel, fused: ops.Fused, operands: Sequence[TensorType], weight_bytes: int, key: int, room: int
    ) -> None:
        """Turns to a problem. Earlier ones keep up to `room` bytes of buffers, since a search comes back to them."""
        assert self._device
        problem = self._kept.pop(key, None) or _Problem(self._device, kernel, fused, operands, weight_bytes)
        while sum(each.resources.allocated_bytes for each in self._kept.values()) > room:
            self._kept.pop(next(iter(self._kept))).resources.release()
        self._problem = self._kept[key] = problem

    def release(self) -> None:
        while self._kept:
            self._kept.popitem()[1].resources.release()
        self._problem = None

    def time(self, executables: Mapping[str, Executable], rounds: int, samples: int) -> dict[str, list[list[float]]]:
        """Returns each config's samples in microseconds, by round.

        The configs alternate within each round, so that a drifting clock speed affects all alike.
        """
        assert self._problem
        replays = {config: self._problem.replay(config, executable) for config, executable in executables.items()}
        times: dict[str, list[list[float]]] = {config: [] for config in executables}
        for _ in range(rounds):
            for config, (replay, repeats) in replays.items():
                times[config].append([round(total / repeats, 3) for total in replay.time(samples)])
        return times

    def agree(self, first: Executable, second: Executable | None) -> bool:
        """Returns whether two candidates give the same results. Without a second, the first is compared with NumPy."""
        assert self._problem
        assert self._reader
        expected = self._problem.results(second, self._reader) if second else self._problem.evaluated()
        return all(map(are_close, self._problem.results(first, self._reader), expected))


class _Problem:
    """One problem's buffers on the device, which all its candidates share."""

    def __init__(
        self, device: Device, kernel: Kernel, fused: ops.Fused, operands: Sequence[TensorType], weight_bytes: int
    ) -> None:
        self.resources = Resources(device)
        self._device, self._kernel, self._fused, self._operands = device, kernel, fused, operands
        # If a model's weights overflow a cache, its kernels find their weights cold. Timing rotates through enough
        # copies of a weight to reproduce that.
        self._cache_bytes = max((size for size in device.cache_sizes if weight_bytes > size / 2), default=0)
        self._weights_are_cold = self._cache_bytes > 0 and isinstance(kernel.core, Matmul)
        # Indices of only 0 and 1 would keep a gathered operand in the cache, so these count through all their values.
        self._choices = operand_indices(kernel)
        self._masks = neutral_masks(kernel)  # a random mask would have no run of keys that it leaves as they are
        self._addresses: dict[tuple[int, Panels | None], list[int]] = {}
        self._replays: dict[str, tuple[Replay, int]] = {}

    def _data(self, number: int) -> Array:
        """Returns the random contents of an operand."""
        return np.resize(self._pattern(number), self._kernel.buffers[number].size)

    def _pattern(self, number: int) -> Array:
        """Returns the values that repeat through an operand. A matmul's weights are scaled, to keep its sums near 1."""
        buffer, core = self._kernel.buffers[number], self._kernel.core
        if buffer.largest_lengths:
            return np.array(buffer.largest_lengths, buffer.dtype.numpy)
        if number in self._masks:
            return np.full(buffer.size, self._masks[number], self._operands[number].dtype.numpy)
        if choices := self._choices.get(number):
            rounds, counts = np.divmod(np.arange(buffer.size), choices)  # each round starts at another value
            return np.asarray((counts + 3 * rounds) % choices, self._operands[number].dtype.numpy)
        values = np.roll(_noise(self._operands[number].dtype), 1009 * number)[: buffer.size]
        if isinstance(core, Matmul) and buffer.constant and buffer.dtype.is_float and buffer.dtype.size > 1:
            values = (values.astype(np.float32) / math.sqrt(core.k.extent)).astype(values.dtype)
        return values

    def _address(self, number: int, packing: Panels | None = None, turn: int = 0) -> int:
        """Returns the address of a buffer, allocated on first use. `turn` selects a copy of a cold weight."""
        if (number, packing) not in self._addresses:
            copies = [self.resources.put(packing.pack(self._data(number)))] if packing else self._allocate(number)
            self._addresses[number, packing] = copies
        copies = self._addresses[number, packing]
        return copies[turn % len(copies)]

    def _allocate(self, number: int) -> list[int]:
        """Allocates a buffer's copies. An operand's pattern is uploaded once, and the device repeats it."""
        buffer = self._kernel.buffers[number]
        rotates = self._weights_are_cold and buffer.constant and buffer.bytes >= _LEAST_ROTATED_BYTES
        count = min(math.ceil(1.5 * self._cache_bytes / buffer.bytes), _MAX_REPEATS) if rotates else 1
        size = aligned(buffer.bytes)
        address = self.resources.allocate(count * size)
        if number < len(self._operands):
            pattern = self._pattern(number)
            self._device.upload(address, pattern)
            self._repeat(address, pattern.nbytes, buffer.bytes)
            self._repeat(address, size, count * size)
        return list(range(address, address + count * size, size))

    def _repeat(self, address: int, filled: int, size: int) -> None:
        """Repeats the first bytes at an address until they fill this size."""
        while filled < size:
            self._device.copy(address + filled, address, min(filled, size - filled))
            filled *= 2

    def _calls(self, executable: Executable, turns: int) -> list[KernelCall]:
        workspaces = [self.resources.allocate(size) for size in executable.workspaces]
        calls = []
        for turn in range(turns):
            addresses = [
                self._address(at, executable.packings.get(at), turn) for at in range(len(self._kernel.buffers))
            ]
            addresses += workspaces
            calls += [self.resources.call(step.binary, step.resolve(addresses)) for step in executable.steps]
        return calls

    def replay(self, config: str, executable: Executable) -> tuple[Replay, int]:
        """Returns a warmed-up replay, and how many times it repeats the candidate."""
        if config not in self._replays:
            executable = without_small_zero_fills(executable)
            replay = self.resources.record(self._calls(executable, 1))
            repeats = min(max(int(SAMPLE_US / max(min(replay.time(2)), 1.0)), 1), _MAX_REPEATS)
            self._replays[config] = (
                self.resources.record(self._calls(executable, repeats)) if repeats > 1 else replay,
                repeats,
            )
        return self._replays[config]

    def results(self, executable: Executable, reader: SampleReader) -> list[Array]:
        """Runs a candidate once, and returns a sample of each output."""
        outputs = [(self._address(store.buffer), self._kernel.buffers[store.buffer]) for store in self._kernel.stores]
        for address, buffer in outputs:
            self._device.fill(address, POISON, buffer.bytes)
        self.resources.record(self._calls(executable, 1)).run()
        return [reader.read(address, x) for (address, _), x in zip(outputs, self._fused.results, strict=True)]

    def evaluated(self) -> list[Array]:
        """Returns those samples as NumPy computes them."""
        inputs = {}
        for number, (name, parameter) in enumerate(self._fused.body.inputs.items()):
            inputs[name] = elements_in(self._data(number), self._operands[number]).astype(parameter.dtype.numpy)
        outputs = evaluate_graph(self._fused.body, inputs).values()
        pairs = zip(outputs, self._fused.results, strict=True)
        return [as_stored(array, stored).reshape(-1)[sampled_numbers(stored)] for array, stored in pairs]


if __name__ == "__main__":
    serve(BenchServer())
