"""Times a model with one layer kept in float32, against the same model wholly in fp16.

Usage: python benchmarks/keep_float32.py FOLDER MODEL... [--target cuda] [--mode balanced] [--compile-only]

A model is NAME:BATCH of the benchmark models, or an ONNX file. Three layers from its middle are kept in turn: the
largest matmul or convolution, an attention, and a residual add, which is what `auto` keeps when a sum overflows.
FOLDER keeps the verified programs, so a second command only times them. It exits with 1 if the target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
from pathlib import Path

from profiled import export, print_table
from ranges import latencies

import passlens
from passlens.building.saved_program import build_saved_program
from passlens.frontend.model_file import open_model
from passlens.frontend.outline import outline
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.text import units
from passlens.verify.example import make_example

LIMIT = 1.15


def layers(path: Path) -> dict[str, list[str]]:
    """Returns the node to keep for each kind of layer. The first entry keeps none."""
    graph = outline(open_model(path)).nodes
    nodes = [node for node in graph if not node.constant]
    middle = nodes[len(nodes) // 3 : 2 * len(nodes) // 3]
    matmuls = [node for node in middle if node.operator in ("MatMul", "Gemm", "Conv")]
    sums = [x for x in middle if x.operator == "Add" and sum(not graph[at].constant for at in x.sources) == 2]
    chosen = {
        "matmul": sorted(matmuls, key=lambda node: node.weights),
        "attention": [node for node in middle if node.operator == "Softmax"],
        "residual add": [x for x in sums if any(graph[at].weights > 1 for at in x.sources)],
    }
    return {"none": []} | {kind: [found[-1].name] for kind, found in chosen.items() if found}


def built(path: Path, folder: Path, target: str, mode: str) -> dict[str, Path]:
    """Returns each program's file. They share a cache, so a kernel that they have in common has one config."""
    files = {}
    for kind, names in layers(path).items():
        files[kind] = folder / f"{path.stem}-{kind.replace(' ', '-')}.plx"
        if not files[kind].exists():
            cache = str(folder / f"{path.stem}-cache")
            options = Options(target=target, mode=mode, precision="fp16", keep_float32=names, cache=cache)
            build_saved_program(str(path), files[kind], [options], Checks())
    return files


def measure(path: Path, files: dict[str, Path]) -> list[tuple[str, float, float]]:
    """Returns each kind of layer with its latency and its ratio to that of all fp16."""
    with contextlib.ExitStack() as stack:
        programs = [stack.enter_context(passlens.load(file)) for file in files.values()]
        inputs = make_example(path, programs[0].inputs, {}).inputs
        for program in programs:
            program.run(inputs)
        times = latencies(*programs)
    return [(kind, time_us, time_us / times[0]) for kind, time_us in zip(files, times, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--mode", default="balanced")
    parser.add_argument("--compile-only", action="store_true")
    given, ratios = parser.parse_args(), [1.0]
    given.folder.mkdir(parents=True, exist_ok=True)
    for model in given.models:
        path = Path(model) if model.endswith(".onnx") else export([model], given.folder)[0]
        files = built(path, given.folder, given.target, given.mode)
        if not given.compile_only:
            rows = measure(path, files)
            ratios += [ratio for _, _, ratio in rows]
            cells = [[model, kind, units.microseconds(time_us), f"{ratio:.3f}"] for kind, time_us, ratio in rows]
            print_table(["Model", "Kept in float32", "Latency", "Ratio"], cells)
    return 0 if max(ratios) <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
