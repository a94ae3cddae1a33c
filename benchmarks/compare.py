"""Passlens beside its peers in one run, every result verified, as tables of ratios.

    python benchmarks/compare.py gpu [--models resnet50 bert vit] [--batches 1 32] [--no-peer-compile]
    python benchmarks/compare.py cpu [--models resnet50 bert minilm]

Models are exported into --folder unless they are there. That needs PyTorch and transformers, as the GPU's peers do.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from profiled import print_table, profiled

import passlens
from passlens.driver.loading import load
from passlens.inputs.generated import generate_inputs
from passlens.measure.reference import ReferenceRunner
from passlens.options import Options
from passlens.processes import usable_cores
from passlens.profile import file, kernels, passes, units
from passlens.profile.record import Hardware, Profile, Run
from passlens.profile.recorder import Recorder

HERE = Path(__file__).parent
SAMPLES = HERE.parent / "resources/passlens_resources/samples"


def fetch(names: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    missing = [name for name in names if not (folder / f"{name}.onnx").exists()]
    if "minilm" in missing:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    command = [sys.executable, HERE / "export_models.py", folder]
    exports = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in missing if name != "minilm"]
    if any([export.wait() for export in exports]):  # noqa: C419
        raise SystemExit("A model could not be exported.")


def peer(name: str, batch: int, compiled: bool) -> dict[str, float]:
    command = [sys.executable, HERE / "peers.py", name, str(batch), *["compile"] * compiled]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def roofline_us(run: Run, hardware: Hardware) -> float:
    """Each kernel at the nearer of the device's two measured ceilings, summed."""
    flops, bandwidth = hardware.peak_flops, hardware.peak_bytes_per_s
    return 1e6 * sum(p.uses * max(p.flops / flops, p.bytes / bandwidth) for p in run.problems)


def ratio(ours: float | None, theirs: float | None) -> str:
    return f"{ours / theirs:.2f}" if ours and theirs else units.NOT_MEASURED


def both(run: Run | None) -> str:
    return f"{units.seconds(run.compile_s)}, {units.microseconds(run.latency_us)}" if run else units.NOT_MEASURED


def gpu(arguments: argparse.Namespace) -> None:
    figures, ratios, accounts = [], [], []
    ceilings = None
    for name in arguments.models:
        for batch in arguments.batches:
            model, label, record = arguments.folder / f"{name}.onnx", f"{name}, batch {batch}", Profile()
            options = {"target": "cuda", "precision": "fp16", "dim_params": {"batch": batch}}
            eager = profiled(model, record, mode="eager", **options)
            balanced = profiled(model, record, with_reference=batch == 1 or not ceilings, mode="balanced", **options)
            ceilings = ceilings or balanced.hardware
            best = profiled(model, record, mode="max", **options) if batch in arguments.max_batches else None
            file.save(record, arguments.folder / f"{name}-{batch}.passlens")
            with tempfile.TemporaryDirectory() as cache:
                warm = [profiled(model, cache=cache, **options) for _ in range(2)][1]
            torch = peer(name, batch, not arguments.no_peer_compile)
            wait, latency = torch.get("compile_s"), torch.get("compiled_us")
            compiled = f"{units.seconds(wait)}, {units.microseconds(latency)}"
            figures.append(
                [label, *map(both, (eager, balanced, best)), compiled, units.microseconds(torch["eager_us"])]
            )
            ratios.append(
                [
                    label,
                    *(ratio(balanced.latency_us, theirs) for theirs in (latency, torch["eager_us"])),
                    *(ratio(run.compile_s, wait) for run in (balanced, eager)),
                    *(ratio(run and run.latency_us, balanced.latency_us) for run in (eager, best)),
                ]
            )
            accounts.append(
                [
                    label,
                    units.seconds(warm.compile_s),
                    ratio(kernels.kernel_sum_us(balanced), balanced.latency_us),
                    ratio(balanced.latency_us, roofline_us(balanced, ceilings)),
                    units.percent(min(1 - passes.remainder(run) / run.compile_s for run in record.runs)),
                    f"{max(run.verification.outputs[0].relative_l2 for run in record.runs):.1e}",
                ]
            )
            print(figures[-1], ratios[-1], accounts[-1], file=sys.stderr)
    print(f"{balanced.hardware.device}, {balanced.hardware.host_cores} cores, fp16\n")
    print_table(["Compile time, latency", "eager", "balanced", "max", "torch.compile", "PyTorch eager"], figures)
    titles = [
        "Latency / torch.compile",
        "Latency / PyTorch eager",
        "Compile / torch.compile",
        "Eager compile / torch.compile",
    ]
    print_table(["Balanced", *titles, "Eager latency / balanced", "Max latency / balanced"], ratios)
    print_table(
        ["Balanced", "Warm compile", "Kernel sum / latency", "Latency / roofline", "Time in passes", "Error"], accounts
    )


def side_by_side(model: Path, sizes: dict[str, int]) -> tuple[float, float, float]:
    """Balanced's latency, ONNX Runtime's, and the median ratio of rounds in which the two take turns."""
    options = Options("cpu", dim_params=sizes)
    inputs = generate_inputs(load(model, options, Recorder(options))[2])
    program, theirs = passlens.compile(model, "cpu", dim_params=sizes), ReferenceRunner(model, inputs, usable_cores())
    program.run(inputs)
    rounds = []
    for _ in range(15):
        time.sleep(0.3)  # ONNX Runtime's threads go on spinning for a while
        rounds.append([statistics.median(timer(4)[1:]) for timer in (program.replay.time, theirs.time)])
    return *map(statistics.median, zip(*rounds, strict=True)), statistics.median(a / b for a, b in rounds)


def cpu(arguments: argparse.Namespace) -> None:
    rows = []
    for name in arguments.models:
        sizes = {"batch_size": 1, "sequence_length": 128} if name == "minilm" else {"batch": 1}
        model, record = arguments.folder / f"{name}.onnx", Profile()
        modes = ("eager", "balanced", "max")
        runs = [profiled(model, record, target="cpu", mode=mode, dim_params=sizes) for mode in modes]
        file.save(record, arguments.folder / f"{name}-cpu.passlens")
        ours, theirs, share = side_by_side(model, sizes)
        rows.append(
            [name, *map(both, runs), f"{units.microseconds(ours)} / {units.microseconds(theirs)}", f"{share:.2f}"]
        )
    print(f"{runs[0].hardware.device}, {runs[0].hardware.units} threads, fp32\n")
    print_table(["Compile time, latency", *modes, "Balanced / ONNX Runtime, in turns", "Ratio"], rows)
    for sample in sorted(SAMPLES.glob("*.onnx")):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "passlens_app", "sweep", sample, "--target", "cpu"], capture_output=True, check=True
        )
        print(f"A whole sweep of {sample.name} takes {units.seconds(time.perf_counter() - start)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["gpu", "cpu"])
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument(
        "--max-batches", nargs="*", type=int, default=[1, 32], help="the batches that max mode is run for"
    )
    parser.add_argument("--no-peer-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models and the profiles")
    chosen = parser.parse_args()
    chosen.models = chosen.models or ["resnet50", "bert", "vit" if chosen.device == "gpu" else "minilm"]
    fetch(chosen.models, chosen.folder)
    (gpu if chosen.device == "gpu" else cpu)(chosen)
