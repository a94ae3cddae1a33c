"""Looks for slow kernels in many architectures, with Passlens alone in fp16.

    python benchmarks/survey.py [SUITE | NAME:BATCH]... [--no-device]

On an NVIDIA GPU, it verifies each model in balanced mode, and ranks all kernels by their time above the roofline.
With --no-device it only runs the passes for sm_90, and ranks the kernels that compute no matmul, attention or
reduction by their share of the model's memory traffic. Both list the models that do not compile whole.
"""

from __future__ import annotations

import argparse
import collections
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from profiled import export, print_table, profiled
from suites import models_of

import passlens
from passlens.driver.loading import load
from passlens.driver.steps import optimise
from passlens.ir.ops import Anchor
from passlens.kernels.counts import count
from passlens.kernels.problems import find_problems
from passlens.options import Options
from passlens.profile.analysis import kernels, roofline
from passlens.profile.recorder import Recorder
from passlens.profile.text import units
from passlens.runtime.targets import find_target


@dataclass(frozen=True)
class Cost:
    """What one distinct kernel costs its model beyond what is needed."""

    model: str
    kernel: str
    share: float
    detail: str

    @property
    def kind(self) -> str:
        """The kernel's name without its sizes."""
        return " ".join(word for word in self.kernel.split() if not any(map(str.isdigit, word)))


def above_the_roofline(path: Path) -> Iterator[Cost]:
    run = profiled(path, with_reference=True, target="cuda", precision="fp16", fallback=False)
    roof, total_us = roofline.ceilings(run, [run]), kernels.kernel_sum_us(run)
    for row in kernels.kernel_summaries(run):
        problem, time_us = row.problem, row.time_us or 0.0
        least_us = max(roof.least_us(problem), problem.uses * (roof.launch_us or 0.0))
        detail = f"{problem.uses} in {units.microseconds(time_us)}, against {units.microseconds(least_us)}"
        yield Cost(path.stem, problem.name, max(time_us - least_us, 0.0) / total_us, detail)


def pointwise_traffic(path: Path) -> Iterator[Cost]:
    options = Options(target="cuda:sm_90", precision="fp16", fallback=False)
    recorder = Recorder(options)
    problems = find_problems(optimise(load(path, options, recorder)[2], find_target(options.target), options, recorder))
    moved = [count(problem.kernel, skips_masked_keys=True)[1] * len(problem.nodes) for problem in problems]
    for problem, size in zip(problems, moved, strict=True):
        if problem.kernel.family is Anchor.NONE:
            yield Cost(path.stem, problem.name, size / sum(moved), f"{len(problem.nodes)} move {size / 1e6:,.1f} MB")


def survey(paths: list[Path], costs_of: Callable[[Path], Iterator[Cost]], title: str, rows: int) -> None:
    costs, failures = [], []
    for path in paths:
        try:
            costs += costs_of(path)
        except (passlens.Error, SystemExit) as error:
            failures.append([path.stem, str(error).strip().splitlines()[-1]])
    costs.sort(key=lambda cost: -cost.share)
    print_table(
        ["Model", "Kernel", title, "Launches"], [[x.model, x.kernel, f"{x.share:.1%}", x.detail] for x in costs[:rows]]
    )
    kinds: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for cost in costs:
        kinds[cost.kind][cost.model] += cost.share
    means = {kind: statistics.fmean(shares[path.stem] for path in paths) for kind, shares in kinds.items()}
    worst = sorted(means, key=means.__getitem__, reverse=True)[:rows]
    table = [[kind, f"{means[kind]:.1%}", ", ".join(name for name, _ in kinds[kind].most_common(3))] for kind in worst]
    print_table(["Kind of kernel", "Mean over all models", "Worst in"], table)
    if failures:
        print_table(["Model", "Failure"], failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["fourteen", "further"])
    parser.add_argument("--no-device", action="store_true", help="build and time nothing")
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models")
    arguments = parser.parse_args()
    files = export(models_of(arguments.models), arguments.folder)
    if arguments.no_device:
        survey(files, pointwise_traffic, "Share of the model's traffic", arguments.rows)
    else:
        survey(files, above_the_roofline, "Share of the model's time above the roofline", arguments.rows)
