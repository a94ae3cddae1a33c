"""Prints a line for each kernel of some models: its problem id, its eager pick, and hashes of its ranking and source.

Run it on two commits and diff the outputs, to see which kernels a change touches. It builds nothing.
By default it takes the sample models, a decoder and a quantised model. A dimension named `batch` is 1 and 8.
"""

from __future__ import annotations

import argparse
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from fingerprint_models import MODELS

from passlens.architecture import GPUS, Architecture, cpu_architecture
from passlens.driver.loading import load
from passlens.frontend.describe import describe
from passlens.frontend.model_file import ModelSource, open_model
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


def fingerprints(model: ModelSource, arch: Architecture, batch: int, precision: Precision, mode: Mode) -> Iterator[str]:
    symbols = {size for tensor in describe(open_model(model)).inputs for size in tensor.dims or ()}
    if batch > 1 and "batch" not in symbols:
        return
    sizes = {"batch": batch} if "batch" in symbols else {}
    options, back_end = Options(mode=mode, precision=precision, dim_params=sizes), back_end_of(arch)
    recorder = Recorder(options)
    graph, passes = load(model, options, recorder)[2], PassManager(options, back_end.traits, recorder)
    for stage, listed in pipeline.stages(options):
        graph = passes.run(graph, stage, listed)
    for problem in find_problems(graph):
        planned, space = plan(problem, arch, options), back_end.space(problem.kernel)
        skip_reasons = {str(config): space.skip_reason(config) for config in space.ranked()}
        ranking = digest([(config, why and str(why.kind)) for config, why in skip_reasons.items()])
        eager, *others = (generate(problem.kernel, config, back_end).text for config in planned.configs)
        hashes = f"source {digest(eager)} ranking {ranking} {mode} {digest(others)}"
        yield f"{problem.id} {problem.name} | {planned.heuristic} | {hashes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--max", action="store_true", help="hash the source of all that max tries, not only balanced")
    arguments = parser.parse_args()
    models: dict[str, ModelSource] = {path.stem: path for path in arguments.models or SAMPLES}
    if not arguments.models:
        models |= {name: build() for name, build in MODELS.items()}
    mode = Mode.MAX if arguments.max else Mode.BALANCED
    for name, architecture, setting in itertools.product(models, ARCHITECTURES, SETTINGS):
        for line in fingerprints(models[name], architecture, *setting, mode):
            print(name, architecture.name, *setting, line)


if __name__ == "__main__":
    main()
