"""Times PyTorch on a benchmark model in fp16 under a CUDA graph, and prints one JSON line.

Usage: python benchmarks/peers.py MODEL BATCH eager|compile
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import tempfile
import time

REPLAYS = 200


def measure(name: str, batch: int, how: str) -> dict[str, float]:
    """The compile is timed from a cold cache to its first result, with freezing on."""
    import torch
    from export_models import build, example_inputs

    torch.backends.cudnn.benchmark = True
    model = build(name).cuda().half()
    inputs = [x.cuda().half() if x.is_floating_point() else x.cuda() for x in example_inputs(name, batch)]
    if name == "resnet50":
        model = model.to(memory_format=torch.channels_last)
        inputs = [x.to(memory_format=torch.channels_last) for x in inputs]
    if name == "bert":
        # Given a padding mask, transformers reads it on the host, which no graph can capture. This is what it makes.
        inputs[1] = inputs[1].bool()[:, None, None, :].expand(-1, 1, inputs[1].shape[1], -1).contiguous()
    with torch.no_grad():
        expected = model(*inputs).float() if how == "compile" else None
        start = time.perf_counter()
        run = torch.compile(model) if how == "compile" else model
        result = run(*inputs).float()
        torch.cuda.synchronize()
        compile_s = time.perf_counter() - start
        if expected is not None and not (result - expected).norm() <= 1e-2 * expected.norm():
            raise SystemExit("torch.compile's result differs from eager PyTorch's")
        for _ in range(3):
            run(*inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run(*inputs)
    # Replays are queued back to back, as Passlens times its own.
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = [a.elapsed_time(b) for a, b in zip(events[REPLAYS:], events[REPLAYS + 1 :], strict=False)]
    return {"compile_s": compile_s, "latency_ms": statistics.median(times)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton", TORCHINDUCTOR_FREEZING="1")
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
