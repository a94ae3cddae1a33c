"""Builds the eager pick of every matmul and attention of some models for AMD GPUs, and judges their assembly.

    python benchmarks/amd_assembly.py [SUITE | NAME:BATCH | FILE.onnx]... [--arch gfx942 ...] [--precision fp16]

It needs no GPU, and times nothing. The suites are those of suites.py. It fails if a pick does not build, spills
inside its main loop (or anywhere, if it has no loop), or issues more matrix instructions than its tile needs.
Only the heuristic's first pick is judged, although eager mode would pass over one that spills.
"""

from __future__ import annotations

import argparse
import itertools
import math
import multiprocessing
import re
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from profiled import export, print_table
from suites import SUITES, models_of

from passlens.architecture import AMD_GPUS
from passlens.codegen.artifacts import BuildFailure, BuildLog, BuildOptions
from passlens.driver.loading import load
from passlens.kernels.description import Attention, Kernel, Matmul
from passlens.kernels.problems import find_problems
from passlens.options import Mode, Options, Precision
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms import back_end_of
from passlens.platforms.candidate import build
from passlens.profile.record import MainLoop
from passlens.profile.recorder import Recorder
from passlens.tuning.candidate_builds import has_small_buffers

_LAYOUT = re.compile(r"(#mma\d*) = #ttg.amd_.*warpsPerCTA = \[(\d+), (\d+)\](?:.*instrShape = \[(\d+), (\d+))?")
_OPERAND = re.compile(r"tt\.dot .* : tensor<\d+x(\d+)x\w+, #ttg.dot_op<\{opIdx = 0, parent = (#\w+), kWidth = (\d+)")
_DOT = re.compile(r"tt\.dot\w* .*-> tensor<(\d+)x(\d+)x\w+, (#\w+)>")


@dataclass
class Pick:
    """What the assembly of one eager pick shows."""

    name: str
    arch: str
    config: str
    loop: MainLoop | None = None
    occupancy: float = 0.0
    excess: float = 1.0  # the matrix instructions that its warps issue, over those that its tile needs
    failure: str = ""

    @property
    def faults(self) -> list[str]:
        found = [self.failure] if self.failure else []
        if self.loop and self.loop.spills:
            found.append(f"{self.loop.spills} spills {'in its main loop' if self.loop.is_loop else 'and no loop'}")
        if self.excess > 1:
            found.append(f"{self.excess:g} times the matrix instructions")
        return found


def matrix_excess(mlir: str) -> float:
    """Returns the most that any `tt.dot`'s warps cover of its tile. Warps that reach beyond it repeat others' work."""
    covered = {
        name: (int(down) * int(rows or 16), int(across) * int(columns or 16))
        for name, down, across, rows, columns in _LAYOUT.findall(mlir)
    }
    excess = 1.0
    for rows, columns, layout in _DOT.findall(mlir):
        if layout not in covered:  # it does not use the matrix cores at all
            return math.inf
        excess = max(excess, max(covered[layout][0] / int(rows), 1) * max(covered[layout][1] / int(columns), 1))
    # The 64 lanes of an MFMA each hold `kWidth` terms of one of its rows. With fewer terms, Triton repeats some.
    sides = {name: int(rows) for name, _, _, rows, _ in _LAYOUT.findall(mlir) if "amd_mfma" in mlir}
    depths = (64 // sides[name] * int(width) / int(k) for k, name, width in _OPERAND.findall(mlir) if name in sides)
    return max([excess, *depths])


def kernels_of(model: Path, arch: str, precision: str) -> dict[str, tuple[str, Kernel]]:
    """Returns the name and description of each matmul and attention, by problem id."""
    options = Options(mode=Mode.EAGER, precision=Precision(precision))
    recorder, traits = Recorder(options), back_end_of(AMD_GPUS[arch]).traits
    graph, passes = load(model, options, recorder)[2], PassManager(options, traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    found = (each for each in find_problems(graph) if isinstance(each.kernel.core, Matmul | Attention))
    return {each.id: (f"{model.stem}: {each.name}", each.kernel) for each in found}


def judge(name: str, kernel: Kernel, arch: str) -> Pick:
    pick, log = Pick(name, arch, str(back_end_of(AMD_GPUS[arch]).space(kernel).best(1)[0])), BuildLog()
    try:
        build(kernel, BuildOptions(AMD_GPUS[arch], pick.config, small_buffers=has_small_buffers(kernel)), log)
    except Exception as error:
        pick.failure = BuildFailure.caused_by(error).reason
        return pick
    assert log.analysis and log.analysis.occupancy
    pick.loop, pick.occupancy = log.analysis.main_loop, log.analysis.occupancy.share
    pick.excess = matrix_excess(log.texts["mlir"])
    return pick


def report(picks: Sequence[Pick]) -> bool:
    """Prints every fault and a row for each architecture. Returns whether there was no fault."""
    for pick in picks:
        if pick.faults:
            print(f"{pick.arch} {pick.name} {pick.config}: {', '.join(pick.faults)}")
    rows = [_row(arch, [pick for pick in picks if pick.arch == arch]) for arch in dict.fromkeys(x.arch for x in picks)]
    faults = ["Not built", "Spill in the loop", "Spill, no loop", "Excess matrix instructions"]
    print_table(["Architecture", "Kernels", *faults, "Median instructions per matrix instruction"], rows)
    return not any(pick.faults for pick in picks)


def _row(arch: str, picks: Sequence[Pick]) -> list[str]:
    loops = [pick.loop for pick in picks if pick.loop]
    spilling = (sum(x.spills > 0 for x in loops if x.is_loop == is_loop) for is_loop in (True, False))
    counts = len(picks), len(picks) - len(loops), *spilling, sum(x.excess > 1 for x in picks)
    ratios = [loop.instructions / loop.matrix for loop in loops if loop.is_loop and loop.matrix]
    return [arch, *map(str, counts), f"{statistics.median(ratios):.1f}" if ratios else ""]


def files_of(wanted: list[str], folder: Path) -> list[Path]:
    return [Path(name) if name.endswith(".onnx") else export([name], folder)[0] for name in models_of(wanted)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=[name for name in SUITES if name not in ("held-out", "varied")])
    parser.add_argument("--arch", nargs="+", choices=AMD_GPUS, default=list(AMD_GPUS))
    parser.add_argument("--precision", choices=list(Precision), default="fp16")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the exported models")
    parser.add_argument("--jobs", type=int, help="builds at a time (default: one for each core)")
    arguments = parser.parse_args()
    work = {}
    for model, arch in itertools.product(files_of(arguments.models, arguments.folder), arguments.arch):
        work |= {(key, arch): (*x, arch) for key, x in kernels_of(model, arch, arguments.precision).items()}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        picks = list(pool.map(judge, *zip(*work.values(), strict=True)))
    raise SystemExit(0 if report(picks) else 1)


if __name__ == "__main__":
    main()
