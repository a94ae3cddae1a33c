"""Prints a line for each kernel of some models: its eager pick, and hashes of its ranking and generated source.

Run it on two commits and diff the outputs, to see which kernels a change touches. It builds nothing.

Usage: python scripts/fingerprint_kernels.py [MODEL ...]      the sample models by default; `batch` is 1 and 8
"""

from __future__ import annotations

import hashlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from passlens.architecture import GPUS, Architecture, cpu_architecture
from passlens.driver.loading import load
from passlens.frontend.describe import describe
from passlens.frontend.model_file import open_model
from passlens.kernels.problems import find_problems
from passlens.options import Mode, Options, Precision
from passlens.passes import pipeline
from passlens.passes.manager import PassManager
from passlens.platforms import back_end_of
from passlens.platforms.candidate import generate
from passlens.profile.recorder import Recorder
from passlens.tuning.plan import plan

SAMPLES = sorted((Path(__file__).parents[1] / "resources/passlens_resources/samples").glob("*.onnx"))
ARCHITECTURES = GPUS["sm_90"], GPUS["gfx942"], cpu_architecture({"avx512f"}, threads=8)
SETTINGS = (1, Precision.NATIVE), (1, Precision.FP16), (8, Precision.FP16)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def fingerprints(model: Path, arch: Architecture, batch: int, precision: Precision) -> Iterator[str]:
    symbols = {size for tensor in describe(open_model(model)).inputs for size in tensor.dims or ()}
    sizes = {"batch": batch} if "batch" in symbols else {}
    options, back_end = Options(mode=Mode.BALANCED, precision=precision, dim_params=sizes), back_end_of(arch)
    recorder = Recorder(options)
    graph, passes = load(model, options, recorder)[2], PassManager(options, back_end.traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    for problem in find_problems(graph):
        planned, space = plan(problem, arch, options), back_end.space(problem.kernel)
        ranking = digest([(str(config), space.objection(config)) for config in space.ranked()])
        eager, *others = (generate(problem.kernel, config, back_end).text for config in planned.configs)
        hashes = f"source {digest(eager)} ranking {ranking} balanced {digest(others)}"
        yield f"{problem.name} | {planned.heuristic} | {hashes}"


if __name__ == "__main__":
    for path, architecture, setting in itertools.product(map(Path, sys.argv[1:] or SAMPLES), ARCHITECTURES, SETTINGS):
        for line in fingerprints(path, architecture, *setting):
            print(path.stem, architecture.name, *setting, line)
