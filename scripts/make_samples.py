"""Writes the sample models in resources, with seeded random weights."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.graphs import Model  # noqa: E402


def cnn() -> tuple[Model, str]:
    """Builds a stem, two residual stages and a classifier, with batch norms left unfolded."""
    m = Model()

    def conv(x: str, channels: int, filters: int, taps: int, stride: int = 1) -> str:
        y = m.Conv(x, m.weights(filters, channels, taps, taps), pads=[taps // 2] * 4, strides=[stride] * 2)
        scale, variance = (m.random.uniform(0.8, 1.4, filters).astype(np.float32) for _ in range(2))
        return m.BatchNormalization(y, scale, m.normal(filters, scale=0.2), m.normal(filters, scale=0.2), variance)

    x = m.Relu(conv(m.input(1, 3, 128, 128, name="image"), 3, 32, 5, 2))
    x = m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = m.Relu(m.Add(conv(m.Relu(conv(x, 32, 32, 3)), 32, 32, 3), x))
    x = m.Relu(m.Add(conv(m.Relu(conv(x, 32, 64, 3, 2)), 64, 64, 3), conv(x, 32, 64, 1, 2)))
    return m, m.Softmax(m.Gemm(m.Flatten(m.GlobalAveragePool(x)), m.weights(64, 10), m.normal(10)))


def transformer() -> tuple[Model, str]:
    """Builds an embedding and one encoder block, spelled as PyTorch exports them."""
    m, tokens, width, heads, words = Model(), 128, 128, 4, 500
    ids = m.input(value=np.zeros((1, tokens), np.int64), name="input_ids")
    mask = m.input(value=np.ones((1, tokens), np.int64), name="attention_mask")

    def norm(x: str) -> str:
        return m.LayerNormalization(x, 1 + m.normal(width, scale=0.2), m.normal(width, scale=0.2))

    def split_heads(x: str, order: list[int]) -> str:
        return m.Transpose(m.Reshape(m.linear(x, width, width), [0, 0, heads, -1]), perm=order)

    x = norm(m.Add(m.Gather(m.normal(words, width), ids), m.normal(tokens, width)))
    bias = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(mask, [1, 2]), to=1)), float(np.finfo(np.float32).min))
    scores = m.Div(m.MatMul(split_heads(x, [0, 2, 1, 3]), split_heads(x, [0, 2, 3, 1])), (width / heads) ** 0.5)
    mixed = m.Transpose(m.MatMul(m.Softmax(m.Add(scores, bias)), split_heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = norm(m.Add(m.linear(m.Reshape(mixed, [0, 0, -1]), width, width), x))
    hidden = m.linear(x, width, 4 * width)
    gelu = m.Mul(m.Mul(hidden, m.Add(m.Erf(m.Div(hidden, 2**0.5)), 1.0)), 0.5)
    return m, norm(m.Add(m.linear(gelu, 4 * width, width), x))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for make in (cnn, transformer):
        model, output = make()
        proto = model.proto(output)
        proto.graph.name = make.__name__
        proto.graph.node[-1].output[0] = proto.graph.output[0].name = "output"
        proto = onnx.shape_inference.infer_shapes(proto, strict_mode=True)
        onnx.checker.check_model(proto)
        onnx.save(proto, ROOT / "resources/passlens_resources/samples" / f"{make.__name__}.onnx")
