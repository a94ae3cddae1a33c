"""Compares Passlens with ONNX Runtime on this machine's CPU, and verifies every result.

    python benchmarks/compare_cpu.py [--models resnet50 bert minilm minilm-int8]

Models are fetched or exported into --folder unless they are there. That needs PyTorch and transformers.
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from profiled import compile_and_latency, export, print_table, profiled

import passlens
from passlens.driver.loading import load
from passlens.inputs.generated import generate_inputs
from passlens.options import Options
from passlens.profile import file
from passlens.profile.record import Profile
from passlens.profile.recorder import Recorder
from passlens.profile.text import units
from passlens.system.processes import usable_cores
from passlens.verify.reference.session import ReferenceRunner

SAMPLES = Path(__file__).parent.parent / "resources/passlens_resources/samples"
MINILM = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}


def fetch(names: list[str], folder: Path) -> None:
    export([name for name in names if name not in MINILM], folder)
    for name in names:
        if name in MINILM and not (folder / f"{name}.onnx").exists():
            from huggingface_hub import hf_hub_download

            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", MINILM[name]), folder / f"{name}.onnx")


def side_by_side(model: Path, sizes: dict[str, int]) -> tuple[float, float, float]:
    """Returns balanced mode's latency, ONNX Runtime's latency, and their median ratio over alternating rounds."""
    options = Options("cpu", dim_params=sizes)
    inputs = generate_inputs(load(model, options, Recorder(options))[2])
    program, theirs = passlens.compile(model, "cpu", dim_params=sizes), ReferenceRunner(model, inputs, usable_cores())
    program.run(inputs)
    rounds = []
    for _ in range(15):
        time.sleep(0.3)  # ONNX Runtime's threads go on spinning for a while
        rounds.append([statistics.median(timer(4)[1:]) for timer in (program.replay.time, theirs.time)])
    return *map(statistics.median, zip(*rounds, strict=True)), statistics.median(a / b for a, b in rounds)


def main(arguments: argparse.Namespace) -> None:
    rows = []
    for name in arguments.models:
        sizes = {"batch_size": 1, "sequence_length": 128} if name in MINILM else {"batch": 1}
        model, record = arguments.folder / f"{name}.onnx", Profile()
        modes = ("eager", "balanced", "max")
        runs = [profiled(model, record, target="cpu", mode=mode, dim_params=sizes) for mode in modes]
        file.save(record, arguments.folder / f"{name}-cpu.passlens")
        ours, theirs, ratio = side_by_side(model, sizes)
        rows.append(
            [
                name,
                *map(compile_and_latency, runs),
                f"{units.microseconds(ours)} / {units.microseconds(theirs)}",
                f"{ratio:.2f}",
            ]
        )
    print(f"{runs[0].hardware.device}, {runs[0].hardware.units} threads, fp32\n")
    print_table(["Compile time, latency", *modes, "Balanced / ONNX Runtime, alternating", "Ratio"], rows)
    for sample in sorted(SAMPLES.glob("*.onnx")):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "passlens_app", "sweep", sample, "--target", "cpu"], capture_output=True, check=True
        )
        print(f"A whole sweep of {sample.name} takes {units.seconds(time.perf_counter() - start)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["resnet50", "bert", *MINILM])
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models and the profiles")
    chosen = parser.parse_args()
    fetch(chosen.models, chosen.folder)
    main(chosen)
