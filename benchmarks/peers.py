"""Times torch.compile on a benchmark model in fp16 under a CUDA graph, and prints one JSON line.

Usage: python benchmarks/peers.py MODEL BATCH
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable

from passlens.measure.timing import measure_latency


def replayed_us(run: Callable[[], object]) -> float:
    """Returns the latency of CUDA graph replays that are queued back to back, timed as Passlens times its own."""
    import torch

    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()

    def time_replays(count: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        return [1000 * a.elapsed_time(b) for a, b in itertools.pairwise(events)]

    return measure_latency(time_replays).median


def measure(name: str, batch: int) -> dict[str, float]:
    """Returns torch.compile's latency, and its compile time from a cold cache to the first result, with freezing on."""
    import torch
    from models import MODELS

    def first(results: torch.Tensor | tuple[torch.Tensor, ...]) -> torch.Tensor:
        return (results[0] if isinstance(results, tuple) else results).float()

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        model, named = MODELS[name].build().half(), MODELS[name].inputs(batch)
    MODELS[name].favour_pytorch(named)
    inputs = [x.half() if x.is_floating_point() else x for x in named.values()]
    if MODELS[name].channels_last:
        model = model.to(memory_format=torch.channels_last)
        inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    recurrences = [layer for layer in model.modules() if isinstance(layer, torch.nn.RNNBase)]
    for layer in recurrences:
        layer.flatten_parameters()  # or cuDNN would copy its weights together in every call
    expected = first(model(*inputs))
    start = time.perf_counter()
    # A break in the graph would slow PyTorch unnoticed. Only recurrences, which it never traces, may have one.
    program = torch.compile(model, fullgraph=not recurrences)
    result = first(program(*inputs))
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if not (result - expected).norm() <= 1e-2 * expected.norm():
        raise SystemExit("torch.compile's result differs from eager PyTorch's")
    return {"compile_s": seconds, "compiled_us": replayed_us(lambda: program(*inputs))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("batch", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton", TORCHINDUCTOR_FREEZING="1")
        print(json.dumps(measure(arguments.model, arguments.batch)))
