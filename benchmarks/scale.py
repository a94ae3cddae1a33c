"""Measures how compile time grows with nodes and tensor sizes, the peak memory, and the cost of recording.

Usage: python benchmarks/scale.py [MODEL.onnx]     (a large model with a `batch` dimension, for the last two)
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import onnx
from profiled import print_table

import passlens
from passlens.architecture import GPUS
from passlens.driver.loading import load
from passlens.options import Options
from passlens.passes.manager import PassManager
from passlens.passes.pipeline import stages
from passlens.platforms.gpu import Nvidia
from passlens.profile import events
from passlens.profile.recorder import Recorder

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.graphs import Model

NODES_IN_A_BLOCK = 10
ROUNDS = 7


def tower(nodes: int, batch: int = 1, side: int = 8) -> onnx.ModelProto:
    m = Model()
    x = m.input(1, declared=[batch, 8, side, side])
    for _ in range(nodes // NODES_IN_A_BLOCK):
        y = m.Conv(x, m.weights(8, 8, 3, 3), pads=[1] * 4)
        y = m.Relu(m.BatchNormalization(y, m.normal(8), m.normal(8), m.normal(8), abs(m.normal(8))))
        y = m.Transpose(m.linear(m.Transpose(y, perm=[0, 2, 3, 1]), 8, 8), perm=[0, 3, 1, 2])
        x = m.Add(m.Softmax(m.Add(y, m.normal(8, 1, 1)), axis=1), x)
    return m.proto(x)


def graph_seconds(model: onnx.ModelProto) -> float:
    """Returns the CPU time of importing and all graph passes."""
    options, start = Options(precision="fp16"), time.process_time()
    recorder = Recorder(options)
    graph, manager = load(model, options, recorder)[2], PassManager(options, Nvidia(GPUS["sm_90"]).traits, recorder)
    for stage, listed in stages(options):
        graph = manager.run(graph, stage, listed)
    return time.process_time() - start


def growth(small: onnx.ModelProto, large: onnx.ModelProto) -> float:
    """Returns the median ratio of the two models' times. Rounds alternate, so that drift affects both equally."""
    return statistics.median(graph_seconds(large) / graph_seconds(small) for _ in range(ROUNDS))


def chain_seconds(pairs: int) -> float:
    """Returns the eager compile time of transposes with reshapes between them, which no rewrite can merge."""
    m = Model()
    x = m.input(2, 3, 5, 7)
    for number in range(pairs):
        x = m.Reshape(m.Transpose(x, perm=[[0, 2, 1, 3], [3, 1, 0, 2], [1, 3, 2, 0]][number % 3]), [2, 3, 5, 7])
    return passlens.compile(m.proto(m.Relu(x)), "cpu", "eager").profile.runs[0].compile_s


def chain_growth() -> float:
    return statistics.median(chain_seconds(1000) / chain_seconds(100) for _ in range(ROUNDS))


def in_a_fresh_process(model: str) -> dict[str, float]:
    """Returns a balanced compile's peak memory, and the share of its time spent recording and streaming events."""
    import resource

    from passlens.driver.compile import compile_model

    options, spent = Options("cpu", dim_params={"batch": 1}), defaultdict(float)

    def timed(method):
        def wrapper(*arguments):
            thread = threading.get_ident()
            before, start = spent[thread], time.thread_time()
            method(*arguments)
            spent[thread] = before + time.thread_time() - start  # a flush emits, which must not count twice

        return wrapper

    recorder = Recorder(options, events.to_line)
    recorder.emit, recorder.flush = timed(recorder.emit), timed(recorder.flush)
    compile_model(model, options, recorder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    share = sum(spent.values()) / recorder.run.compile_s
    return {"peak": peak, "weights": recorder.run.weight_bytes, "recording": share}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(in_a_fresh_process(arguments.child)))
        sys.exit()
    small = tower(1000)
    rows = [
        ["Graph passes, 10,000 nodes / 1,000 nodes", f"{growth(small, tower(10_000)):.1f}", "12"],
        ["Graph passes, 64x8x512x512 / 1x8x8x8", f"{growth(small, tower(1000, 64, 512)):.2f}", "no growth"],
        ["Compile, a chain of 2,000 views / 200 views", f"{chain_growth():.1f}", "10"],
    ]
    for path in arguments.models:
        command = [sys.executable, __file__, "--child", path]
        runs = [json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) for _ in range(ROUNDS)]
        name, peak, allowed = Path(path).name, max(run["peak"] for run in runs), 2.5 * runs[0]["weights"] + 500e6
        shares = sorted(run["recording"] for run in runs)
        recording = f"{statistics.median(shares):.1%} ({shares[0]:.1%} to {shares[-1]:.1%})"
        rows.append([f"Peak memory of {name}", f"{peak / 1e6:.0f} MB", f"{allowed / 1e6:.0f} MB"])
        rows.append([f"Recording / compile of {name}", recording, "2%"])
    print_table(["", "Measured", "At most"], rows)
