"""Compares a saved program's results and latency with the compiled one's. Times its load and, on a GPU, a PyTorch loop.

Usage: python benchmarks/saved.py MODEL.onnx [--target cuda] [--precision fp16] [--batch 1] [--mode eager]

It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import passlens
from passlens.ir.types import Array
from passlens.profile.record import Timing
from passlens.verify.example import make_example

LOAD_LIMIT_S, LOOP_LIMIT = 0.5, 1.1
ROUNDS = 9
# This runs in a fresh process. A GPU is started first, and timed separately; NumPy's import counts as loading.
LOADING = """
import json, sys, time
start = time.perf_counter()
import passlens
load = passlens.load
imported = time.perf_counter()
if sys.argv[2] != "cpu":
    from passlens.runtime.targets import find_target, open_device
    open_device(find_target(sys.argv[2]).arch)
started = time.perf_counter()
program = load(sys.argv[1])
end = time.perf_counter()
memory = dict(line.split(":") for line in open("/proc/self/status"))["VmHWM"]
print(json.dumps([imported - start, started - imported, end - started, int(memory.split()[0]) / 1024]))
"""


def verdict(text: str, met: bool) -> bool:
    print(f"{'ok    ' if met else 'MISSED'} {text}", flush=True)
    return met


def check_loading(path: Path, target: str) -> bool:
    runs = (subprocess.check_output([sys.executable, "-c", LOADING, path, target]) for _ in range(3))
    imports, device, loading, memory = map(statistics.median, zip(*map(json.loads, runs), strict=True))
    text = (
        f"{path.stat().st_size / 2**20:.0f} MiB load in {loading:.3f} s, after {imports:.3f} s of imports and "
        f"{device:.3f} s to start the device; the process's peak is {memory:.0f} MiB"
    )
    return verdict(text, imports + loading <= LOAD_LIMIT_S)


def check_latency(compiled: passlens.Program, loaded: passlens.Program) -> tuple[bool, float]:
    """Times the two programs in alternating rounds, so that drift affects both equally."""
    samples = max(min(int(1e5 / min(compiled.time(3))), 200), 3)
    rounds = [[program.time(samples) for program in (compiled, loaded)] for _ in range(ROUNDS)]
    before, after = (Timing(list(own)) for own in zip(*rounds, strict=True))
    noise = max((before.noise or 0) + (after.noise or 0), 0.01 * before.median)
    text = f"latency {after.median:.1f} µs loaded, {before.median:.1f} µs compiled; the noise is {noise:.1f} µs"
    return verdict(text, after.median - before.median <= noise), before.median


def loop_us(step: Callable[[], object]) -> float:
    """Returns the median wall time of a step, after a warm-up."""
    times = []
    for _ in range(600):
        start = time.perf_counter()
        step()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[100:])


def one_launch_us(target: str) -> float:
    """Returns the time that it takes to launch the smallest kernel and wait for it."""
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "least", ends[:1], ends[1:])
    with passlens.compile(helper.make_model(graph), target, "eager") as program:
        return loop_us(program.replay.run)


def check_pytorch(program: passlens.Program, inputs: dict[str, Array], latency_us: float, target: str) -> bool:
    import torch

    expected = program.run(inputs)
    tensors = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}

    def infer() -> dict[str, torch.Tensor]:
        return {name: torch.from_dlpack(result) for name, result in program.run(tensors).items()}

    def is_right(results: dict[str, torch.Tensor]) -> bool:
        return all(x.is_cuda and np.array_equal(x.cpu().numpy(), expected[name]) for name, x in results.items())

    def infer_and_wait() -> None:
        infer()
        torch.cuda.synchronize()

    first, loop, waiting, launch = infer(), loop_us(infer), loop_us(infer_and_wait), one_launch_us(target)
    print(f"       a PyTorch loop that synchronises after each inference takes {waiting:.1f} µs")
    with torch.cuda.stream(torch.cuda.Stream()):  # the inputs are still being made when `run` is called
        torch.cuda._sleep(50_000_000)
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        late = infer()
    program.close()
    text = (
        f"a PyTorch loop takes {loop:.1f} µs, against a latency of {latency_us:.1f} µs and a launch of {launch:.1f} µs"
    )
    right = verdict(
        "results through DLPack are equal, from another stream and after close", is_right(first) and is_right(late)
    )
    return verdict(text, loop <= LOOP_LIMIT * latency_us + launch) and right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="native")
    parser.add_argument("--mode", default="eager")
    parser.add_argument("--batch", type=int, default=1)
    given = parser.parse_args()
    # Atomic sums would round differently from run to run.
    compiled = passlens.compile(
        given.model, given.target, given.mode, given.precision, dim_params={"batch": given.batch}, deterministic=True
    )
    target, inputs = compiled.profile.runs[0].target, make_example(given.model, compiled.inputs, {}).inputs
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(path := Path(folder, "model.plx"))
        met, loaded = [check_loading(path, target)], passlens.load(path)
    ours, theirs = loaded.run(inputs), compiled.run(inputs)
    met.append(verdict("results are equal", all(np.array_equal(ours[name], theirs[name]) for name in theirs)))
    as_fast, latency_us = check_latency(compiled, loaded)
    met.append(as_fast)
    if target != "cpu":
        met.append(check_pytorch(loaded, inputs, latency_us, target))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
