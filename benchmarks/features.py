"""Times each feature of the GPU kernels on and off, and verifies both results.

Usage: python benchmarks/features.py     (on an sm_90 GPU)
"""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from profiled import print_table, profiled

from passlens.profile.analysis import kernels
from passlens.profile.record import Run
from passlens.profile.text import units

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.graphs import Model


def gemm(folder: Path, m: int, n: int, k: int) -> str:
    model = Model()
    # The first Relu makes the operand an fp16 tensor, as it is inside a model.
    return model.save(folder / f"gemm-{m}x{n}x{k}.onnx", model.Relu(model.linear(model.Relu(model.input(m, k)), k, n)))


def half_gemm(folder: Path, m: int, n: int, k: int) -> str:
    """Writes a model that is float16 throughout, so that the GEMM is its only kernel."""
    model = Model()
    x, weights = model.input(value=model.normal(m, k, dtype=np.float16)), model.weights(k, n).astype(np.float16)
    return model.save(
        folder / f"half-{m}x{n}x{k}.onnx", model.Add(model.MatMul(x, weights), model.normal(n, dtype=np.float16))
    )


def conv_and_norm(folder: Path, channels: int, side: int) -> str:
    m, shape = Model(), (2, channels, side, side)
    y = m.Conv(m.input(*shape), m.weights(channels, channels, 3, 3), m.normal(channels), pads=[1] * 4)
    normal = m.InstanceNormalization(m.Reshape(y, [0, 32, -1]), np.ones(32, np.float32), np.zeros(32, np.float32))
    y = m.Add(m.Mul(m.Reshape(normal, list(shape)), m.normal(channels, 1, 1)), m.normal(channels, 1, 1))
    return m.save(folder / "norm.onnx", m.Conv(m.Mul(y, m.Sigmoid(y)), m.weights(8, channels, 1, 1)))


def depthwise(folder: Path, shape: tuple[int, ...], taps: int) -> str:
    """Writes a model that is channels-last and float16 throughout, so that the convolution is its only kernel."""
    m, channels = Model(), shape[-1]
    x = m.Transpose(m.input(value=m.normal(*shape, dtype=np.float16)), perm=[0, 3, 1, 2])
    y = m.Conv(x, m.weights(channels, 1, taps, taps).astype(np.float16), group=channels, pads=[taps // 2] * 4)
    return m.save(folder / "depthwise.onnx", m.Transpose(y, perm=[0, 2, 3, 1]))


def run(model: str, **options: object) -> Run:
    return profiled(model, target="cuda", precision="fp16", **options)


@functools.cache
def fastest_first(model: str, family: str) -> list[str]:
    """Returns the configs that max mode measures for the model's one problem of this family."""
    (problem,) = (each for each in run(model, mode="max", exhaustive=True).problems if each.family == family)
    return [candidate.config for candidate in kernels.ranked_candidates(problem) if candidate.time_us]


def best_on_and_off(model: str, has_feature: Callable[[str], bool], family: str = "matmul") -> tuple[Run, Run]:
    """Profiles the model twice: pinned to the fastest config with the feature, and to the fastest without it."""
    on, off = (next(c for c in fastest_first(model, family) if has_feature(c) == wanted) for wanted in (True, False))
    return run(model, mode="eager", pins={family: on}), run(model, mode="eager", pins={family: off})


def main(folder: Path) -> None:
    pairs = {}
    for shape in ((16, 256, 32768), (16, 1024, 4096)):
        pairs["Split-K, GEMM {}x{}x{}".format(*shape)] = best_on_and_off(gemm(folder, *shape), lambda c: "split" in c)
    for channels, side in ((320, 64), (640, 32)):
        model = conv_and_norm(folder, channels, side)
        pairs[f"Convolution with group norm, 2x{channels}x{side}x{side}"] = (
            run(model),
            run(model, skip_passes=["split_reduce"]),
        )
    pairs["Cluster of 2, GEMM 2048x2048x4096"] = best_on_and_off(
        gemm(folder, 2048, 2048, 4096), lambda c: "cluster" in c
    )
    for name, field, shape in (
        ("TMA", "tma=", (4096, 2304, 768)),
        ("Persistent blocks", "persist=", (4096, 2304, 768)),
        ("Tiles 192 wide", "n=192", (4096, 768, 3072)),
        ("Peeled rows", "peel=", (6304, 768, 3072)),
    ):
        model = half_gemm(folder, *shape)
        pairs["{}, GEMM {}x{}x{}".format(name, *shape)] = best_on_and_off(model, lambda c, field=field: field in c)
    pairs["Strips, depthwise 7x7 on 32x28x28x192"] = best_on_and_off(
        depthwise(folder, (32, 28, 28, 192), 7), lambda c: "strip=" in c, "reduce"
    )
    rows = [
        [
            name,
            *(f"{units.microseconds(r.latency_us)} ({len(r.launches)})" for r in (on, off)),
            f"{on.latency_us / off.latency_us:.2f}",
        ]
        for name, (on, off) in pairs.items()
    ]
    print_table(["Feature", "On (launches)", "Off (launches)", "Ratio"], rows)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
