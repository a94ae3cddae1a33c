"""Compares Passlens with torch.compile on an NVIDIA GPU in fp16, verifies every result, and prints a table of ratios.

    python benchmarks/compare_gpu.py [SUITE | NAME:BATCH]... [--modes eager balanced max] [--warm] [--peers N]

suites.py lists the suites. Models are exported into --folder unless they are there, and their profiles are saved there.
A model that fails is listed under the table, and the exit status is then 1.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from profiled import compile_and_latency, export, print_table, profiled
from suites import models_of
from torch_peer import profile_together

from passlens.options import Options
from passlens.profile import file
from passlens.profile.analysis import kernels
from passlens.profile.record import Hardware, Profile, Run
from passlens.profile.text import units
from passlens.profile.text.frame_notes import graph_breaks

TARGET, PRECISION = "cuda", "fp16"


@dataclass
class Row:
    """One model's results. Its figures and ratios are keyed by the titles of their columns."""

    path: Path
    profile: Profile
    balanced: Run
    figures: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)

    def cells(self) -> list[str]:
        return [*self.figures.values(), *(f"{ratio:.2f}" for ratio in self.ratios.values())]

    def save(self) -> None:
        file.save(self.profile, self.path.with_suffix(".passlens"))
        print(self.path.stem, self.cells(), file=sys.stderr, flush=True)


def roofline_us(run: Run, hardware: Hardware) -> float:
    """Returns the sum of the kernels' times if each ran at the device's measured roofline."""
    flops, bandwidth = hardware.peak_flops, hardware.peak_bytes_per_s
    return 1e6 * sum(p.uses * max(p.flops / flops, p.bytes / bandwidth) for p in run.problems)


def measure(path: Path, arguments: argparse.Namespace) -> Row:
    profile, options = Profile(), {"target": TARGET, "precision": PRECISION}
    runs = {
        mode: profiled(path, profile, mode == "balanced" and arguments.roofline, mode=mode, **options)
        for mode in arguments.modes
    }
    balanced = runs["balanced"]
    row = Row(path, profile, balanced)
    for mode, run in runs.items():
        row.figures[mode] = compile_and_latency(run)
        if run is not balanced:
            row.ratios[f"{mode} / balanced"] = run.latency_us / balanced.latency_us
    row.ratios["Kernel sum / latency"] = kernels.kernel_sum_us(balanced) / balanced.latency_us
    if arguments.roofline:
        row.ratios["Latency / roofline"] = balanced.latency_us / roofline_us(balanced, balanced.hardware)
    if arguments.warm:
        with tempfile.TemporaryDirectory() as cache:
            profiled(path, cache=cache, **options)
            row.figures["Warm compile"] = units.seconds(profiled(path, cache=cache, **options).compile_s)
    errors = (output.relative_l2 for run in runs.values() for output in run.verification.outputs)
    row.figures["Error"] = f"{max(errors):.1e}"
    return row


def add_peer(row: Row, peer: Profile, compiled_alone: bool) -> None:
    """Adds torch.compile's run. Its compile time counts only if it had the machine to itself."""
    (torch,) = peer.runs
    row.profile.runs.append(torch)
    row.profile.artifacts.update(peer.artifacts)
    row.figures["torch.compile"] = (
        compile_and_latency(torch) if compiled_alone else units.microseconds(torch.latency_us)
    )
    row.figures["Graph breaks"] = str(len(graph_breaks(torch)))
    row.ratios["Latency / torch.compile"] = row.balanced.latency_us / torch.latency_us
    if compiled_alone:
        row.ratios["Compile / torch.compile"] = row.balanced.compile_s / torch.compile_s


def print_rows(rows: dict[str, Row]) -> None:
    first = next(iter(rows.values()))
    means = (f"{statistics.geometric_mean(row.ratios[title] for row in rows.values()):.2f}" for title in first.ratios)
    cells = [[model, *row.cells()] for model, row in rows.items()]
    last = ["Geometric mean", *("" for _ in first.figures), *means]
    print_table(["Compile time, latency", *first.figures, *first.ratios], [*cells, last])


def main(arguments: argparse.Namespace) -> None:
    models = models_of(arguments.models)
    rows, failures = {}, []
    for model, path in zip(models, export(models, arguments.folder), strict=True):
        try:
            rows[model] = measure(path, arguments)
            rows[model].save()
        except SystemExit as failure:
            failures.append(f"{model}: {failure}")
    waiting = list(rows) if arguments.peers else []
    while waiting:
        group, waiting = waiting[: arguments.peers], waiting[arguments.peers :]
        exports = {model: rows[model].path for model in group}
        for model, peer in profile_together(exports, Options(target=TARGET, precision=PRECISION)):
            if isinstance(peer, Profile):
                add_peer(rows[model], peer, compiled_alone=arguments.peers == 1)
                rows[model].save()
            else:
                failures.append(f"{model}: {peer}")
                del rows[model]
    if rows:
        print_rows(rows)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["fitted"])
    parser.add_argument("--modes", nargs="+", default=["eager", "balanced"], help="balanced must be among them")
    parser.add_argument("--warm", action="store_true", help="also time a compile whose cache is filled")
    parser.add_argument("--roofline", action="store_true", help="also measure the device's ceilings")
    parser.add_argument(
        "--peers",
        type=int,
        default=1,
        metavar="N",
        help="how many models torch.compile compiles at once: 0 leaves it out, and over 1 its compile times",
    )
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models and the profiles")
    main(parser.parse_args())
