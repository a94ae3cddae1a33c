"""Compares Passlens with torch.compile on an NVIDIA GPU in fp16, verifies every result, and prints a table of ratios.

    python benchmarks/compare_gpu.py [SUITE | NAME:BATCH]... [--modes eager balanced max] [--warm] [--no-peer]

suites.py lists the suites. Models are exported into --folder unless they are there.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from profiled import compile_and_latency, export, print_table, profiled
from suites import models_of

from passlens.compilers.torch.live import Loader, TorchCompile
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile import file
from passlens.profile.analysis import kernels
from passlens.profile.record import Hardware, Profile, Run, Verdict
from passlens.profile.recorder import Recorder
from passlens.profile.text import units
from passlens.profile.text.frame_notes import graph_breaks


def peer(model: str, path: Path, **values: str) -> Run:
    """Profiles torch.compile on the module of which `path` is the export. Exits unless it passes verification."""
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # so that PyTorch's process finds the models
    options = Options(**values)
    recorder, loader = Recorder(options), Loader("models.loading:load", {"name": model.partition(":")[0]})
    TorchCompile(sys.executable, loader).profile(str(path), options, Checks(), recorder)
    if (run := recorder.run).verification.status is not Verdict.PASSED:
        raise SystemExit(f"torch.compile failed verification on {model}: {run.verification.message}")
    return run


def roofline_us(run: Run, hardware: Hardware) -> float:
    """Returns the sum of the kernels' times if each ran at the device's measured roofline."""
    flops, bandwidth = hardware.peak_flops, hardware.peak_bytes_per_s
    return 1e6 * sum(p.uses * max(p.flops / flops, p.bytes / bandwidth) for p in run.problems)


def measure(model: str, path: Path, arguments: argparse.Namespace) -> tuple[dict[str, str], dict[str, float]]:
    """Returns the model's figures and its ratios, keyed by the titles of their columns."""
    record, options = Profile(), {"target": "cuda", "precision": "fp16"}
    runs = {
        mode: profiled(path, record, mode == "balanced" and arguments.roofline, mode=mode, **options)
        for mode in arguments.modes
    }
    file.save(record, path.with_suffix(".passlens"))
    balanced = runs["balanced"]
    figures = {mode: compile_and_latency(run) for mode, run in runs.items()}
    ratios = {
        f"{mode} / balanced": run.latency_us / balanced.latency_us for mode, run in runs.items() if run is not balanced
    }
    if not arguments.no_peer:
        torch = peer(model, path, **options)
        figures["torch.compile"] = compile_and_latency(torch)
        figures["Graph breaks"] = str(len(graph_breaks(torch)))
        ratios["Latency / torch.compile"] = balanced.latency_us / torch.latency_us
        ratios["Compile / torch.compile"] = balanced.compile_s / torch.compile_s
    ratios["Kernel sum / latency"] = kernels.kernel_sum_us(balanced) / balanced.latency_us
    if arguments.roofline:
        ratios["Latency / roofline"] = balanced.latency_us / roofline_us(balanced, balanced.hardware)
    if arguments.warm:
        with tempfile.TemporaryDirectory() as cache:
            profiled(path, cache=cache, **options)
            figures["Warm compile"] = units.seconds(profiled(path, cache=cache, **options).compile_s)
    errors = (output.relative_l2 for run in record.runs for output in run.verification.outputs)
    figures["Error"] = f"{max(errors):.1e}"
    return figures, ratios


def main(arguments: argparse.Namespace) -> None:
    models = models_of(arguments.models)
    rows, every_ratio = [], []
    for model, path in zip(models, export(models, arguments.folder), strict=True):
        figures, ratios = measure(model, path, arguments)
        rows.append([model, *figures.values(), *(f"{ratio:.2f}" for ratio in ratios.values())])
        every_ratio.append(ratios.values())
        print(rows[-1], file=sys.stderr, flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*every_ratio, strict=True))
    print_table(
        ["Compile time, latency", *figures, *ratios], [*rows, ["Geometric mean", *("" for _ in figures), *means]]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["fitted"])
    parser.add_argument("--modes", nargs="+", default=["eager", "balanced"], help="balanced must be among them")
    parser.add_argument("--warm", action="store_true", help="also time a compile whose cache is filled")
    parser.add_argument("--roofline", action="store_true", help="also measure the device's ceilings")
    parser.add_argument("--no-peer", action="store_true", help="leave torch.compile out")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models and the profiles")
    main(parser.parse_args())
