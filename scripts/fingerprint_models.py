"""Small models for fingerprint_kernels.py that reach the kernels which the sample models do not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.graphs import Model


def decoder(tokens: int, cached: int, four_bit: bool) -> onnx.ModelProto:
    """Builds one Llama-style layer: RMS norms, grouped-query attention with a KV cache, and a gated MLP."""
    m, width, heads, kv_heads, size = Model(21), 1024, 8, 2, 128

    def norm(x: str) -> str:
        scale = m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), [-1]), 1e-6))
        return m.Mul(m.Div(x, scale), 1 + m.normal(width, scale=0.1))

    def project(x: str, k: int, n: int) -> str:
        if not four_bit:
            return m.MatMul(x, m.weights(k, n))
        packed = m.random.integers(0, 256, (n, k // 32, 16)).astype(np.uint8)
        return m.microsoft("MatMulNBits", x, packed, m.normal(n * k // 32, scale=0.01), K=k, N=n, bits=4, block_size=32)

    x = m.Tanh(project(m.input(1, tokens, width), width, width))
    normed, total = norm(x), tokens + cached
    q, k, v = (project(normed, width, count * size) for count in (heads, kv_heads, kv_heads))
    past = [m.input(1, kv_heads, cached, size) if cached else None for _ in "kv"]
    lengths = np.array([total - 1], np.int32), np.int32(total)
    mixed, *present = m.microsoft(
        "GroupQueryAttention", q, k, v, *past, *lengths, num_heads=heads, kv_num_heads=kv_heads, outputs=3
    )
    x = m.Add(x, project(mixed, width, width))
    normed = norm(x)
    gate, up = (project(normed, width, 2 * width) for _ in range(2))
    return m.proto(m.Add(x, project(m.Mul(m.Mul(gate, m.Sigmoid(gate)), up), 2 * width, width)), *present)


def quantised() -> onnx.ModelProto:
    """Builds an int8 model in Q/DQ form: a convolution, a pool, and two matmuls around a GELU."""
    m = Model(21)

    def rounded(x: str) -> str:
        step = np.float32(m.random.uniform(0.02, 0.04)), np.int8(3)
        return m.DequantizeLinear(m.QuantizeLinear(x, *step), *step)

    def weights(*shape: int, axis: int) -> str:
        scales = m.random.uniform(1e-4, 2e-4, shape[axis]).astype(np.float32)
        return m.DequantizeLinear(m.random.integers(-127, 128, shape).astype(np.int8), scales, axis=axis)

    x = rounded(m.Relu(m.Conv(rounded(m.input(8, 64, 28, 28)), weights(128, 64, 3, 3, axis=0), pads=[1] * 4)))
    x = rounded(m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    x = m.Reshape(m.Transpose(x, perm=[0, 2, 3, 1]), [-1, 128])
    x = rounded(m.Gelu(rounded(m.MatMul(x, weights(128, 512, axis=1)))))
    return m.proto(m.MatMul(x, weights(512, 128, axis=1)))


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "decoder-prompt": partial(decoder, tokens=512, cached=0, four_bit=False),
    "decoder-step": partial(decoder, tokens=1, cached=1023, four_bit=False),
    "decoder-step-4bit": partial(decoder, tokens=1, cached=1023, four_bit=True),
    "quantised": quantised,
}
