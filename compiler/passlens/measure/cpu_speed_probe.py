"""Times a fixed piece of work between the rounds of a CPU's timing, to tell a slower machine from a slower model.

A virtual machine's cores change speed with no sign in its own accounts. Another machine may run on the same physical
core, which slows arithmetic. Two cores may be moved apart, to different caches, which slows what they hand each other.
"""

from __future__ import annotations

import math
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np

from passlens.ir.types import Array
from passlens.profile.record import Timing

_PRODUCTS, _SIDE = 24, 64  # so small that the library multiplies in the calling thread
_HANDED_OVER = 1 << 16  # numbers, which fit a core's own cache
# With this weight the pace followed the sample transformer's latency best (a correlation above 0.9).
_HANDOVER_WEIGHT = 0.15
_FRESH_S = 0.005  # the shortest rounds need no reading each


class CpuSpeedProbe:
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
        self._readings = Timing([])
        self._read_at = -math.inf

    def read(self) -> None:
        """Call it after each round."""
        if perf_counter() - self._read_at < _FRESH_S:
            return
        pairs = zip(self._threads, self._results, strict=True)
        products = [thread.submit(self._multiply, results) for thread, results in pairs]
        arithmetic = statistics.fmean(product.result() for product in products)
        _, *handovers = (thread.submit(self._touch).result() for thread in self._threads * 2)
        self._readings.rounds.append([1e6 * (arithmetic + _HANDOVER_WEIGHT * statistics.median(handovers))])
        self._read_at = perf_counter()

    @property
    def microseconds(self) -> float:
        """Of the quietest readings, as a latency is of the quietest rounds."""
        return round(self._readings.median, 3)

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
