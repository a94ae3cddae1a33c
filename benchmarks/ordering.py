"""Times data-dependent scatters, TopK, sorting and an antialiased Resize, and compares with ONNX Runtime on the CPU.

Usage: python benchmarks/ordering.py [--target cuda] [--sizes 1000 1000000]

On the CPU it exits with 1 if a ratio is above its target, and on a GPU if a time grows faster than n log n.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from profiled import print_table

import passlens
from passlens.profile.record import Verdict
from passlens.profile.text import units
from passlens.system.processes import usable_cores
from passlens.verify.reference.session import ReferenceRunner
from passlens.verify.verification import verify_program

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.graphs import Model

TARGET_RATIO = 5
_ROUNDS, _ROUND_US = 5, 2e4
Case = Callable[[Model, int], list[str]]


def scatter_rows(m: Model, n: int) -> list[str]:
    indices = m.input(value=m.random.permutation(n // 4)[: n // 16, None])
    return [m.ScatterND(m.input(n // 4, 16), indices, m.input(n // 16, 16))]


def scatter_elements(m: Model, n: int) -> list[str]:
    return [m.ScatterElements(m.input(n), m.input(value=m.random.permutation(n)), m.input(n))]


def histogram(m: Model, n: int) -> list[str]:
    bins = m.input(value=np.minimum(m.random.geometric(0.05, n), 255))
    return [m.ScatterElements(m.input(256), bins, m.input(value=np.ones(n, np.float32)), reduction="add")]


def resize(m: Model, n: int) -> list[str]:
    return [m.Resize(m.input(1, 3, 2160, 3840), "", "", [1, 3, 224, 224], mode="linear", antialias=1)]


CASES: dict[str, Case] = {
    "ScatterND of rows of 16": scatter_rows,
    "ScatterElements of a permutation": scatter_elements,
    "ScatterElements, adding into 256 bins": histogram,
    "Top 10": lambda m, n: m.TopK(m.input(n), [10], outputs=2),
    "Top 300": lambda m, n: m.TopK(m.input(n), [300], outputs=2),
    "Whole sort": lambda m, n: m.TopK(m.input(n), [n], outputs=2),
    "Top 8 of each 64": lambda m, n: m.TopK(m.input(n // 64, 64), [8], outputs=2),
}


def measure(case: Case, n: int, target: str) -> tuple[float, float]:
    """Returns the latencies in µs of a verified eager program and of ONNX Runtime, timed in alternating rounds."""
    m = Model(opset=18)
    model = m.proto(*case(m, n))
    with contextlib.closing(passlens.compile(model, target, "eager")) as program:
        verification, _ = verify_program(model, program, None, m.feeds)
        if verification.status is not Verdict.PASSED:
            raise SystemExit(f"At {n:,} elements: {verification.message}")
        timers = program.time, ReferenceRunner(model, m.feeds, usable_cores()).time
        counts = [min(math.ceil(_ROUND_US / time(2)[1]), 200) for time in timers]
        rounds = [
            [statistics.median(time(count)) for time, count in zip(timers, counts, strict=True)] for _ in range(_ROUNDS)
        ]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return ours, theirs


def cell(ours: float, theirs: float) -> str:
    return f"{units.microseconds(ours)}, {ours / theirs:.2g}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    arguments = parser.parse_args()
    sizes, missed, rows = sorted(arguments.sizes), [], []
    for name, case in CASES.items():
        times = [measure(case, n, arguments.target) for n in sizes]
        rows.append([name, *(cell(*pair) for pair in times)])
        if arguments.target == "cpu":
            misses = any(ours > TARGET_RATIO * theirs for ours, theirs in times)
        else:
            per_step = [ours / (n * math.log(n)) for (ours, _), n in zip(times, sizes, strict=True)]
            misses = per_step[-1] > min(per_step[:-1], default=math.inf)
        if misses:
            missed.append(name)
    print_table(["Latency, and its ratio to ONNX Runtime's", *(f"{n:,}" for n in sizes)], rows)
    ours, theirs = measure(resize, 0, arguments.target)
    print(f"Antialiased Resize from 4K to 224: {cell(ours, theirs)}")
    if ours > TARGET_RATIO * theirs:
        missed.append("Resize")
    print(f"Missed: {', '.join(missed)}" if missed else "All within their targets.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
