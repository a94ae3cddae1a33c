"""Times a fixed workload between the rounds of a CPU timing, to tell a slower machine from a slower model.

A virtual machine's cores change speed with no sign in its own counters. Another guest may share the physical core,
which slows arithmetic. Two cores may be moved to different caches, which slows the data that they exchange.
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

_MATMULS, _SIDE = 24, 64  # so small that the library multiplies in the calling thread
_HANDED_OVER = 1 << 16  # the number of integers that the cores exchange; they fit a core's own cache
# With this weight the probe followed the sample transformer's latency best (a correlation above 0.9).
_HANDOVER_WEIGHT = 0.15
_FRESH_S = 0.005  # a reading that is more recent than this is not repeated


class CpuSpeedProbe:
    """A fixed workload that runs on the first and the last core at once. A profile stores its time as `pace_us`."""

    def __init__(self) -> None:
        cores = os.sched_getaffinity(0)
        self._threads = [
            ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {core}))
            for core in {min(cores), max(cores)}
        ]
        self._operands = np.broadcast_to(np.ones((_SIDE, _SIDE), np.float32), (_MATMULS, _SIDE, _SIDE))
        self._results = [np.empty(self._operands.shape, np.float32) for _ in self._threads]
        self._shared = np.zeros(_HANDED_OVER, np.int32)
        self._readings = Timing([])
        self._read_at = -math.inf

    def read(self) -> None:
        """Takes one reading. Call it after each round of timing."""
        if perf_counter() - self._read_at < _FRESH_S:
            return
        pairs = zip(self._threads, self._results, strict=True)
        matmuls = [thread.submit(self._multiply, results) for thread, results in pairs]
        arithmetic = statistics.fmean(matmul.result() for matmul in matmuls)
        _, *handovers = (thread.submit(self._touch).result() for thread in self._threads * 2)
        self._readings.rounds.append([1e6 * (arithmetic + _HANDOVER_WEIGHT * statistics.median(handovers))])
        self._read_at = perf_counter()

    @property
    def microseconds(self) -> float:
        """The workload's time in the quietest readings, chosen as a latency's quietest rounds are."""
        return round(self._readings.median, 3)

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()

    def _multiply(self, results: Array) -> float:
        seconds = []
        for _ in range(3):
            start = perf_counter()
            np.matmul(self._operands, self._operands[0], out=results)
            seconds.append(perf_counter() - start)
        return statistics.median(seconds) / _MATMULS

    def _touch(self) -> float:
        start = perf_counter()
        self._shared += 1
        return perf_counter() - start
