"""Times a fixed piece of work between the rounds of a CPU's timing, to tell a slower machine from a slower model.

A virtual machine's cores change speed with no sign in its own accounts. Another machine may run on the same physical
core, which slows arithmetic. Two cores may be moved apart, to different caches, which slows what they hand each other.
"""

from __future__ import annotations

import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np

from passlens.ir.types import Array
from passlens.profile.record import Timing

_PRODUCTS, _SIDE = 24, 64  # so small that the library multiplies in the calling thread
_HANDED_OVER = 1 << 16  # numbers, which fit a core's own cache
# With this weight the pace followed the sample transformer's latency best (a correlation of 0.9).
_HANDOVER_WEIGHT = 0.15
_ROUNDS_READ = 15
_FRESH_S = 0.005  # the shortest rounds share a reading


class Pace:
    """Works on the first core and the last, at once."""

    def __init__(self) -> None:
        cores = os.sched_getaffinity(0)
        self._threads = [
            ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {core}))
            for core in {min(cores), max(cores)}
        ]
        self._factors = np.broadcast_to(np.ones((_SIDE, _SIDE), np.float32), (_PRODUCTS, _SIDE, _SIDE))
        self._results = [np.empty(self._factors.shape, np.float32) for _ in self._threads]
        self._shared = np.zeros(_HANDED_OVER, np.int32)
        self._readings: list[float] = []
        self._read_at = 0.0

    def read(self) -> None:
        """Call it after each round."""
        if self._readings and perf_counter() - self._read_at < _FRESH_S:
            self._readings.append(self._readings[-1])
            return
        pairs = zip(self._threads, self._results, strict=True)
        products = [thread.submit(self._multiply, results) for thread, results in pairs]
        arithmetic = statistics.fmean(product.result() for product in products)
        _, *handovers = (thread.submit(self._touch).result() for thread in self._threads * 2)
        self._readings.append(1e6 * (arithmetic + _HANDOVER_WEIGHT * statistics.median(handovers)))
        self._read_at = perf_counter()

    def in_quietest_rounds(self, timing: Timing) -> float:
        """In microseconds."""
        by_speed = sorted(zip(map(statistics.median, timing.rounds), self._readings, strict=True))
        return round(statistics.median(reading for _, reading in by_speed[:_ROUNDS_READ]), 3)

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()

    def _multiply(self, results: Array) -> float:
        seconds = []
        for _ in range(3):
            start = perf_counter()
            np.matmul(self._factors, self._factors[0], out=results)
            seconds.append(perf_counter() - start)
        return statistics.median(seconds) / _PRODUCTS

    def _touch(self) -> float:
        start = perf_counter()
        self._shared += 1
        return perf_counter() - start
