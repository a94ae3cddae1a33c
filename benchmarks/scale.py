"""How the compiler scales: with nodes, with tensor size, in memory, and what recording costs.

Usage: python benchmarks/scale.py [MODEL.onnx]     (a large model with a `batch` dimension, for the last two)
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path

import onnx
from profiled import print_table

from passlens.driver.loading import load
from passlens.options import Options
from passlens.passes.manager import PassManager
from passlens.passes.pipeline import stages
from passlens.profile import events
from passlens.profile.recorder import Recorder

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from graphs import Model

NODES_IN_A_BLOCK = 10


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
    """Importing and all graph passes: the least processor time of three."""

    def once() -> float:
        options, start = Options(precision="fp16"), time.process_time()
        recorder = Recorder(options)
        graph, manager = load(model, options, recorder)[2], PassManager(options, True, recorder)
        for stage, listed in stages(options):
            graph = manager.run(graph, stage, listed)
        return time.process_time() - start

    return min(once() for _ in range(3))


def in_a_fresh_process(model: str) -> dict[str, float]:
    """A balanced compile's peak memory, and the processor time that its record takes, streaming included."""
    import resource

    from passlens.driver.compile import compile_model

    options, spent = Options("cpu", dim_params={"batch": 1}), []

    def timed(method):
        def wrapper(*arguments):
            start = time.thread_time()
            method(*arguments)
            spent.append(time.thread_time() - start)

        return wrapper

    recorder = Recorder(options, events.to_line)
    recorder.emit, recorder.flush = timed(recorder.emit), timed(recorder.flush)
    compile_model(model, options, recorder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"peak": peak, "weights": recorder.run.weight_bytes, "recording": sum(spent) / recorder.run.compile_s}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(in_a_fresh_process(sys.argv[2])))
        sys.exit()
    small = graph_seconds(tower(1000))
    rows = [
        ["Graph passes, 10,000 nodes / 1,000 nodes", f"{graph_seconds(tower(10_000)) / small:.1f}", "12"],
        ["Graph passes, 64x8x512x512 / 1x8x8x8", f"{graph_seconds(tower(1000, 64, 512)) / small:.2f}", "no growth"],
    ]
    for path in sys.argv[1:]:
        got = json.loads(
            subprocess.run([sys.executable, __file__, "--child", path], stdout=subprocess.PIPE, check=True).stdout
        )
        name, allowed = Path(path).name, 2.5 * got["weights"] + 500e6
        rows.append([f"Peak memory of {name}", f"{got['peak'] / 1e6:.0f} MB", f"{allowed / 1e6:.0f} MB"])
        rows.append([f"Recording / compile of {name}", f"{got['recording']:.1%}", "2%"])
    print_table(["", "Measured", "At most"], rows)
