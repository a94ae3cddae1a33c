"""Kernels that are slow for a known reason. A case's shapes and its pinned config plant the cause.

The cases of a set are separate branches of one model, so no two may have the same operation and shapes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from cliff_models import Build, Model, given, half


class Case(NamedTuple):
    name: str
    cause: str
    build: Build
    pin: str | None = None


def gemm(rows: int, columns: int, depth: int) -> Build:
    return lambda m: m.MatMul(given(m, rows, depth), half(m, depth, columns, scale=depth**-0.5))


def conv(images: int, channels: int, side: int, filters: int) -> Build:
    def build(m: Model) -> str:
        image = m.Transpose(given(m, images, side, side, channels), perm=[0, 3, 1, 2])
        weights = half(m, filters, channels, 3, 3, scale=(9 * channels) ** -0.5)
        return m.Transpose(m.Conv(image, weights, pads=[1, 1, 1, 1]), perm=[0, 2, 3, 1])

    return build


def attention(heads: int, queries: int, keys: int, width: int) -> Build:
    def build(m: Model) -> str:
        q, k, v = (given(m, heads, tokens, width) for tokens in (queries, keys, keys))
        scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), np.float16(width**-0.5))
        return m.MatMul(m.Softmax(scores), v)

    return build


def layer_norm(rows: int, columns: int) -> Build:
    return lambda m: m.LayerNormalization(given(m, rows, columns), half(m, columns), half(m, columns))


def row_maxima(rows: int, columns: int) -> Build:
    return lambda m: m.ReduceMax(given(m, rows, columns), axes=[1])


def chain(operators: list[str], elements: int) -> Build:
    def build(m: Model) -> str:
        value = given(m, elements)
        for operator in operators:
            value = getattr(m, operator)(value)
        return value

    return build


def _tile(m: int, n: int, k: int, warps: int, stages: int) -> str:
    return f"v1:m={m},n={n},k={k},warps={warps},stages={stages}"


FITTED = (
    Case("GEMM, tile too large", "spills", gemm(4096, 2048, 512), _tile(128, 256, 32, 4, 3)),
    Case("softmax, a row in one warp", "spills", lambda m: m.Softmax(given(m, 1056, 12288)), "v1:rows=1,warps=1"),
    Case("GEMM in four blocks", "too few blocks", gemm(256, 256, 8192), _tile(128, 128, 64, 8, 4)),
    Case("row maxima in eight blocks", "too few blocks", row_maxima(512, 2048), "v1:rows=64,warps=8,columns=64"),
    Case("sum of large tensors", "memory", lambda m: m.Add(given(m, 1 << 24), given(m, 1 << 24))),
    Case("GEMV", "memory", gemm(1, 8192, 4096)),
    Case("GEMM, tiles too small", "memory", gemm(1024, 1024, 2048), _tile(16, 16, 64, 2, 4)),
    Case("large GEMM", "arithmetic", gemm(4096, 4096, 2048)),
    Case("chain of sines", "arithmetic", chain(["Sin", "Cos"] * 4, 1 << 22)),
    Case("large attention", "arithmetic", attention(33, 1024, 1024, 128)),
    Case("tiny ReLU", "latency", chain(["Relu"], 1024)),
    Case("GEMM, no pipelining", "latency", gemm(768, 704, 4096), _tile(64, 64, 16, 4, 1)),
    Case("row maxima, one warp each", "latency", row_maxima(528, 8192), "v1:rows=4,warps=1,columns=32"),
)
# No threshold was chosen on these.
HELD_OUT = (
    Case(
        "attention, tile too large", "spills", attention(66, 512, 512, 128), "v1:queries=256,keys=64,warps=4,stages=2"
    ),
    Case("convolution, tile too large", "spills", conv(16, 64, 48, 128), _tile(256, 128, 32, 4, 3)),
    Case("layer norm, rows in one warp", "spills", layer_norm(4224, 2048), "v1:rows=8,warps=1"),
    Case(
        "attention in four blocks",
        "too few blocks",
        attention(2, 256, 4096, 64),
        "v1:queries=128,keys=64,warps=8,stages=3",
    ),
    Case("convolution in eight blocks", "too few blocks", conv(1, 512, 14, 512), _tile(128, 128, 64, 8, 3)),
    Case("layer norm in 16 blocks", "too few blocks", layer_norm(512, 4096), "v1:rows=32,warps=8,columns=128"),
    Case("large layer norm", "memory", layer_norm(16384, 1024)),
    Case("large transpose", "memory", lambda m: m.Transpose(given(m, 4096, 4096), perm=[1, 0])),
    Case("skinny GEMM", "memory", gemm(16, 8192, 4096)),
    Case("convolution, tiles too small", "memory", conv(8, 128, 28, 256), _tile(16, 16, 64, 2, 4)),
    Case("large convolution", "arithmetic", conv(32, 256, 28, 256)),
    Case("chain of erf and tanh", "arithmetic", chain(["Erf", "Tanh"] * 8, 1 << 22)),
    Case("wide GEMM", "arithmetic", gemm(2048, 8192, 1024)),
    Case("tiny GEMM", "latency", gemm(32, 64, 64)),
    Case("tiny softmax", "latency", lambda m: m.Softmax(given(m, 8, 100))),
    Case("convolution, no pipelining", "latency", conv(2, 256, 32, 256), _tile(64, 64, 16, 4, 1)),
)
SETS = {"fitted": FITTED, "held-out": HELD_OUT}
