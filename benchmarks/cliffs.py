"""Times kernels with awkward operands beside what they could reach, and verifies every result.

Usage: python benchmarks/cliffs.py [matmul] [attention] [experts] [scan] [spellings] [--target TARGET]

It runs on an NVIDIA GPU by default. The table `attention` needs one, and PyTorch.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import cliff_models as models
from cliff_models import Build, Model
from profiled import print_table
from spelling_models import SPELLINGS

import passlens
from passlens.measure.ceilings import measure_ceilings
from passlens.measure.timing import measure_latency
from passlens.options import Mode, Options
from passlens.profile.record import Run, Verdict
from passlens.profile.text import units
from passlens.verify.verification import verify_program

TOKENS_AND_BITS = (4, 16), (4, 4), (512, 16)


def run(build: Build, target: str, precision: str = "fp16", skip_passes: Sequence[str] = ()) -> Run:
    """Compiles a model in balanced mode, verifies it and times it on its own inputs."""
    m = Model(opset=21)
    proto = m.proto(build(m))
    with passlens.compile(proto, target, "balanced", precision, fallback=False, skip_passes=skip_passes) as program:
        verification, _ = verify_program(proto, program, None, m.feeds)
        if verification.status is not Verdict.PASSED:
            raise SystemExit(verification.message)
        program.run(m.feeds)
        (result,) = program.profile.runs
        result.latency = measure_latency(program.time)
    return result


def row(name: str, time_us: float, floor_us: float) -> list[str]:
    return [name, units.microseconds(time_us), units.microseconds(floor_us), f"{time_us / floor_us:.2f}"]


def matmul(target: str) -> None:
    times = {name: run(build, target).latency_us for name, build in models.MATMULS.items()}
    plain = times.pop("plain")
    rows = [row(name, time_us, plain) for name, time_us in times.items()]
    print_table(["First operand", "With any copy", "Plain operand", "Ratio"], rows)


def cudnn_us(name: str) -> float:
    """Returns cuDNN's time for one such attention. It is given all terms as one finished tensor, at no cost."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from triton.testing import do_bench_cudagraph

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.float16, device="cuda")

    batch, heads, tokens = models.BATCH, models.HEADS, models.TOKENS
    is_long = name.startswith("long")
    q, k, v = (random(*(models.LONG if is_long else models.SHORT)) for _ in "qkv")
    shapes = {"padding mask": (batch, 1, 1, tokens), "bias": (1, heads, tokens, tokens)}
    added = None if name == "plain" or is_long else random(*shapes.get(name, (batch, heads, tokens, tokens)))

    def layers() -> None:
        x = q
        for _ in range(models.LAYERS):
            x = torch.nn.functional.scaled_dot_product_attention(x, k, v, added)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return 1000 * do_bench_cudagraph(layers, return_mode="median") / models.LAYERS


def attention(target: str) -> None:
    rows = [
        row(name, run(build, target).latency_us / models.LAYERS, cudnn_us(name))
        for name, build in models.ATTENTIONS.items()
    ]
    print_table(["Attention", "Passlens", "cuDNN", "Ratio"], rows)


def experts(target: str) -> None:
    rows, bandwidth = [], measure_ceilings(Options(target, Mode.EAGER)).bytes_per_s
    for tokens, bits in TOKENS_AND_BITS:
        result = run(models.experts(tokens, bits), target)
        streaming_us = 1e6 * models.chosen_bytes(tokens, bits) / bandwidth
        rows.append(row(f"{tokens} tokens, {bits} bits", result.latency_us, streaming_us))
    print_table(["Mixture of experts", "Latency", "Chosen weights at the measured bandwidth", "Ratio"], rows)


def scan(target: str) -> None:
    runs = {f"{steps} steps": run(models.scan(steps), target, "native") for steps in (64, 512)}
    runs["64 steps, left unrolled"] = run(models.scan(64), target, "native", ["roll_loops"])
    rows = [
        [name, str(len(each.problems)), str(len(each.launches)), units.microseconds(each.latency_us)]
        for name, each in runs.items()
    ]
    print_table(["Scan", "Distinct kernels", "Launches", "Latency"], rows)


def spellings(target: str) -> None:
    rows = []
    for name, (build, recogniser) in SPELLINGS.items():
        found, missed = (run(build, target, "native", skipped) for skipped in ([], [recogniser]))
        launches = f"{len(found.launches)} for {len(missed.launches)}"
        rows.append([*row(name, found.latency_us, missed.latency_us), launches])
    print_table(["Spelling", "With its pass", "Without", "Ratio", "Launches"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (matmul, attention, experts, scan, spellings)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"one of {', '.join(tables)}; all by default")
    parser.add_argument("--target", default="cuda")
    arguments = parser.parse_args()
    chosen = arguments.tables or list(tables)
    if unknown := set(chosen) - set(tables):
        parser.error(f"There is no table {min(unknown)}.")
    for name in chosen:
        tables[name](arguments.target)
