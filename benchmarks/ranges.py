"""Compares a program for a range with programs for single sizes: their results, compile times and latencies.

Usage: python benchmarks/ranges.py MODEL... [--target cuda] [--precision fp16] [--mode eager] [--folder FOLDER]

A model is minilm, bert or resnet50, which is exported into the folder unless it is there. It may also be an ONNX file,
with --dim-param for its dimensions. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from profiled import export, print_table

import passlens
from passlens.flags.kinds import Dimension, range_of
from passlens.options import Precision
from passlens.profile.record import Timing, Verdict
from passlens.profile.text import units
from passlens.runtime.ranged_program import RangedProgram
from passlens.verify.sizes import example_at
from passlens.verify.verification import first_outputs, verify_outputs

COMPILE_LIMIT, LATENCY_LIMIT = 4, 1.25
ROUNDS, ROUND_US = 7, 2e4
# Shares of the range, from a sixteenth up. Some lie just past a capacity, where the kernels fit worst.
SHARES = 1 / 16, 0.15, 0.27, 0.4, 0.53, 0.7, 1
SENTENCE = {"batch": 1, "sequence": "1..512"}
MODELS = {"minilm": ("minilm-any-length", SENTENCE), "bert": ("bert-any-length", SENTENCE)}
MODELS["resnet50"] = "resnet50", {"batch": "1..32"}


def compiled(path: Path, sizes: dict[str, Any], options: dict[str, Any]) -> tuple[passlens.Program, float]:
    start = time.perf_counter()
    program = passlens.compile(path, dim_params=sizes, **options)
    return program, time.perf_counter() - start


def latencies(*programs: passlens.Program) -> list[float]:
    """Times the programs in alternating rounds, so that drift affects all equally."""
    count = max(min(int(ROUND_US / min(programs[0].time(2))), 100), 1)
    rounds = [[program.time(count) for program in programs] for _ in range(ROUNDS)]
    return [Timing(list(own)).median for own in zip(*rounds, strict=True)]


def measure(path: Path, sizes: dict[str, Any], shares: list[float], options: dict[str, Any]) -> bool:
    """Prints a model's table, and returns whether it meets the targets."""
    ((name, span),) = [(name, span) for name, size in sizes.items() if (span := range_of(size))]
    points = sorted({max(round(share * span[-1]), span[0]) for share in shares})
    with contextlib.ExitStack() as programs:
        exact = {size: compiled(path, sizes | {name: size}, options) for size in points}
        ranged, compile_s = compiled(path, sizes, options | {"fallback": False})
        for program in (ranged, *(program for program, _ in exact.values())):
            programs.enter_context(program)
        assert isinstance(ranged, RangedProgram)
        rows, ratios, are_right = [], [], True
        for size, (program, own_s) in exact.items():
            example = example_at(path, ranged, {name: size})
            outputs, precision = first_outputs(ranged, example), Precision(options["precision"])
            verdict = verify_outputs(example, ranged, outputs, precision, None).status
            program.run(example.inputs)
            ours, theirs = latencies(ranged, program)
            ratios.append(ours / theirs)
            are_right &= verdict is Verdict.PASSED
            times = map(units.microseconds, (ours, theirs))
            rows.append([str(size), verdict.value, *times, f"{ratios[-1]:.2f}", units.seconds(own_s)])
    slower = compile_s / exact[points[-1]][1]
    print(f"{path.stem}, {name} {sizes[name]}: {units.seconds(compile_s)} to compile, {slower:.1f} times one size")
    print_table([name, "Verdict", "Range", "This size", "Ratio", "This size's compile"], rows)
    return are_right and slower <= COMPILE_LIMIT and max(ratios) <= LATENCY_LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="native")
    parser.add_argument("--mode", default="eager")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--dim-param", action="append", default=[], metavar="NAME=1..512")
    parser.add_argument("--shares", type=float, nargs="+", default=SHARES, help="the sizes, as shares of the range")
    given = parser.parse_args()
    options = {"target": given.target, "precision": given.precision, "mode": given.mode}
    own = {name: Dimension().read(size) for name, size in (text.split("=") for text in given.dim_param)}
    met = []
    for model in given.models:
        exported, sizes = MODELS.get(model, (None, {}))
        path = export([exported], given.folder)[0] if exported else Path(model)
        met.append(measure(path, sizes | own, given.shares, options))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
