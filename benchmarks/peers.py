"""Times PyTorch on a benchmark model in fp16 under a CUDA graph, and prints one JSON line.

Usage: python benchmarks/peers.py MODEL BATCH [compile]
"""

from __future__ import annotations

import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

REPLAYS = 200


def replayed_us(run: Callable[[], object]) -> float:
    """The median of graph replays that are queued back to back, as Passlens times its own."""
    import torch

    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 50)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events[-REPLAYS:]))


def measure(name: str, batch: int, compiled: bool) -> dict[str, float]:
    """torch.compile is timed from a cold cache to its first result, with freezing on."""
    import torch
    import transformers
    from export_models import GPT2_TOKENS, build, example_inputs

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    model = build(name).cuda().half()
    inputs = [x.cuda().half() if x.is_floating_point() else x.cuda() for x in example_inputs(name, batch)]
    if name in ("resnet50", "convnext", "mobilenet"):
        model = model.to(memory_format=torch.channels_last)
        inputs = [x.to(memory_format=torch.channels_last) for x in inputs]
    if name == "bert":
        # Given a padding mask, transformers reads it on the host, which no graph can capture. This is what it makes.
        inputs[1] = inputs[1].bool()[:, None, None, :].expand(-1, 1, inputs[1].shape[1], -1).contiguous()
    if name == "vit":
        # When captured or compiled, transformers makes a mask that hides nothing, and attention takes a slow path.
        transformers.models.vit.modeling_vit.create_bidirectional_mask = lambda **_: None
    if name in GPT2_TOKENS:
        # Likewise. With no mask, attention is still causal, and takes the path that skips the hidden half.
        transformers.models.gpt2.modeling_gpt2.create_causal_mask = lambda **_: None
    expected = model(*inputs).float()
    figures = {"eager_us": replayed_us(lambda: model(*inputs))}
    if compiled:
        start = time.perf_counter()
        program = torch.compile(model)
        result = program(*inputs).float()
        torch.cuda.synchronize()
        figures["compile_s"] = time.perf_counter() - start
        if not (result - expected).norm() <= 1e-2 * expected.norm():
            raise SystemExit("torch.compile's result differs from eager PyTorch's")
        figures["compiled_us"] = replayed_us(lambda: program(*inputs))
    return figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton", TORCHINDUCTOR_FREEZING="1")
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), "compile" in sys.argv[3:])))
