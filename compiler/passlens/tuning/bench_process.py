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
from passlens.ir.slices import elements_in, span
from passlens.ir.types import Array, DType, TensorType
from passlens.kernels.dataflow import operand_indices
from passlens.kernels.description import Kernel, Matmul
from passlens.kernels.padding_masks import neutral_masks
from passlens.linking.weights import as_stored
from passlens.linking.zero_fills import without_small_zero_fills
from passlens.platforms import back_end_of
from passlens.runtime.device import POISON, Device, KernelCall, Replay, Resources
from passlens.runtime.panels import Panels
from passlens.runtime.targets import find_target
from passlens.system.processes import serve
from passlens.tuning.bench import SAMPLE_US

_MAX_REPEATS = 48
_COMPARED_ELEMENTS = 1 << 16
_TOLERANCE = 0.03
_FLIPPED_SHARE = 0.005  # this share of quantised results may differ, since the order of a sum changes their rounding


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
        self._problem: _Problem | None = None
        self._kept: dict[int, _Problem] = {}  # by key, the least recently used first

    def open(self, target: str, threads: int | None) -> None:
        self._device = back_end_of(find_target(target, threads).arch).open_device()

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
        expected = self._problem.results(second) if second else self._problem.evaluated()
        return all(map(_close, self._problem.results(first), expected))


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
        self._addresses: dict[tuple[int, Panels | None, int], int] = {}
        self._replays: dict[str, tuple[Replay, int]] = {}

    def _data(self, number: int) -> Array:
        """Returns the random contents of an operand. A matmul's weights are scaled, to keep its sums near 1."""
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
        return np.resize(values, buffer.size)

    def _address(self, number: int, packing: Panels | None = None, turn: int = 0) -> int:
        """Returns the address of a buffer, allocated on first use. `turn` selects a copy of a cold weight."""
        buffer = self._kernel.buffers[number]
        rotates = self._weights_are_cold and buffer.constant and packing is None and buffer.bytes >= 1 << 16
        turn = turn % math.ceil(1.5 * self._cache_bytes / buffer.bytes) if rotates else 0
        key = number, packing, turn
        if key in self._addresses:
            return self._addresses[key]
        if turn or number >= len(self._operands):
            address = self.resources.allocate(buffer.bytes)
            if turn:
                self._device.copy(address, self._address(number), buffer.bytes)
        else:
            address = self.resources.put(packing.pack(self._data(number)) if packing else self._data(number))
        return self._addresses.setdefault(key, address)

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

    def results(self, executable: Executable) -> list[Array]:
        """Runs a candidate once, and returns its outputs."""
        outputs = [(self._address(store.buffer), self._kernel.buffers[store.buffer]) for store in self._kernel.stores]
        for address, buffer in outputs:
            self._device.fill(address, POISON, buffer.bytes)
        self.resources.record(self._calls(executable, 1)).run()
        arrays = []
        for (address, _), stored in zip(outputs, self._fused.results, strict=True):
            self._device.download(address, memory := np.empty(span(stored), stored.dtype.numpy))
            arrays.append(elements_in(memory, stored).transpose(stored.axes).reshape(-1))
        return arrays

    def evaluated(self) -> list[Array]:
        """Returns the outputs as NumPy computes them."""
        inputs = {}
        for number, (name, parameter) in enumerate(self._fused.body.inputs.items()):
            inputs[name] = elements_in(self._data(number), self._operands[number]).astype(parameter.dtype.numpy)
        outputs = evaluate_graph(self._fused.body, inputs).values()
        return [
            as_stored(array, stored).reshape(-1) for array, stored in zip(outputs, self._fused.results, strict=True)
        ]


def _close(actual: Array, expected: Array) -> bool:
    """Returns whether two results agree on an even sample, and on their last elements, where tiles overhang."""
    step = len(actual) // _COMPARED_ELEMENTS | 1
    a, b = (np.concatenate([array[::step], array[-4096:]]).astype(np.float64) for array in (actual, expected))
    finite = np.abs(b[np.isfinite(b)])
    scale = float(finite.mean()) if finite.size else 0.0
    differing = ~np.isclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE * scale, equal_nan=True)
    is_quantised = actual.itemsize == 1 and actual.dtype != np.bool_
    return bool(differing.mean() <= (_FLIPPED_SHARE if is_quantised else 0))


if __name__ == "__main__":
    serve(BenchServer())
