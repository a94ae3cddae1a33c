"""Compares the CPU time of `passlens quantize` with that of ONNX Runtime's `quantize_static`, on the same samples.

    python benchmarks/quantising.py MODEL.onnx DATA.npz [--sentences OTHER.npz]

With tokenised sentences, it also gives the cosine between each one's float and int8 embeddings. An embedding is the
mean of the first output over the attention mask.
"""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from profiled import print_table

import passlens


def by_onnx_runtime(model: Path, data: Path, out: Path) -> None:
    """Runs the quantiser with its default settings, a sample at a time."""
    from onnxruntime.quantization import quantize_static

    logging.disable(logging.WARNING)
    arrays = dict(np.load(data))
    count = len(next(iter(arrays.values())))
    samples = ({name: array[at : at + 1] for name, array in arrays.items()} for at in range(count))
    quantize_static(model, out, SimpleNamespace(get_next=lambda: next(samples, None)))


def cpu_seconds(run_child: Callable[[], object]) -> float:
    before = os.times()
    run_child()
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def embeddings(model: Path, sentences: dict[str, np.ndarray]) -> np.ndarray:
    with passlens.compile(model, target="cpu", mode="eager", inputs=sentences) as program:
        states = next(iter(program.run(sentences).values()))
    sums = (states * sentences["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(model: Path, data: Path, sentences: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "passlens.onnx"), Path(folder, "onnxruntime.onnx")
        command = [sys.executable, "-m", "passlens_app", "quantize", model, "--calibration", data, "-o", ours]
        other = multiprocessing.get_context("spawn").Process(target=by_onnx_runtime, args=(model, data, theirs))
        seconds = {
            ours: cpu_seconds(lambda: subprocess.run(command, check=True)),
            theirs: cpu_seconds(lambda: (other.start(), other.join())),
        }
        rows = [[path.stem, f"{spent:.1f} s", "", ""] for path, spent in seconds.items()]
        if sentences:
            expected = embeddings(model, given := dict(np.load(sentences)))
            for row, path in zip(rows, seconds, strict=True):
                cosines = (embeddings(path, given) * expected).sum(axis=1)
                row[2:] = f"{cosines.min():.4f}", f"{cosines.mean():.4f}"
    print_table(["Quantiser", "CPU time", "Lowest cosine", "Mean cosine"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sentences", type=Path)
    main(**vars(parser.parse_args()))
