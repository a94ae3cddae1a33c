"""Small models with the structure of published ones. Each function adds its nodes to a Model and returns outputs."""

import numpy as np
from onnx import TensorProto

from tests.support.graphs import Model


def branch_of(m, build):
    inner = Model(m.opset, prefix=f"{build.__name__}_")
    return inner.proto(build(inner)).graph


def detector(m, size=12, width=8):
    """Builds a backbone, a head with a score and a box for each pixel, a threshold, and non-maximum suppression."""
    x = m.Relu(m.Conv(m.input(1, 3, size, size), m.weights(width, 3, 3, 3), strides=[2, 2]))
    x = m.Relu(m.Conv(x, m.weights(width, 1, 3, 3), group=width, pads=[1] * 4))
    heads = m.Transpose(m.Reshape(m.Conv(x, 3 * m.weights(5, width, 1, 1)), [5, -1]))
    scores, boxes = m.Sigmoid(m.Gather(heads, 0, axis=1)), m.Slice(heads, [1], [5], [1])
    kept = m.Reshape(m.NonZero(m.Greater(scores, 0.55)), [-1])
    boxes, scores = m.Gather(boxes, kept), m.Gather(scores, kept)
    picked = m.NonMaxSuppression(m.Unsqueeze(boxes, [0]), m.Unsqueeze(scores, [0, 1]), [50], np.float32([0.5]))
    picked = m.Gather(picked, 2, axis=1)
    return m.Gather(boxes, picked), m.Gather(scores, picked)


def voice(m, phonemes=7, width=8):
    """Builds an encoder, noisy durations, an alignment of frames to phonemes, more noise, and a vocoder."""
    ids = m.input(value=m.random.integers(0, 40, (1, phonemes)))
    sounds = m.Conv(
        m.Transpose(m.Gather(m.normal(40, width), ids), perm=[0, 2, 1]), m.weights(width, width, 3), pads=[1, 1]
    )
    logarithms = m.Reshape(m.Conv(sounds, m.weights(1, width, 1)), [-1])
    durations = m.Ceil(m.Exp(m.Add(logarithms, m.RandomNormalLike(logarithms, scale=0.3))))
    ends = m.CumSum(durations, 0)
    frames = m.Unsqueeze(m.Range(0.0, m.ReduceSum(durations, keepdims=0), 1.0), [1])
    alignment = m.Cast(
        m.And(m.Less(frames, ends), m.GreaterOrEqual(frames, m.Sub(ends, durations))), to=TensorProto.FLOAT
    )
    spread = m.MatMul(sounds, m.Transpose(alignment))
    hidden = m.Add(spread, m.RandomNormalLike(spread, scale=0.5))
    hidden = m.LeakyRelu(m.ConvTranspose(hidden, m.weights(width, width // 2, 8), strides=[4], pads=[2, 2]))
    return [m.Tanh(m.Conv(hidden, m.weights(1, width // 2, 7), pads=[3, 3]))]


def four_bit_decoder(m, new=1, past=6, width=96, layers=1):
    """Builds a decoder as ONNX Runtime's model builder writes it, with three query heads on one KV head."""

    def matmul(x, depth, columns):
        quantised = m.random.integers(0, 256, (columns, depth // 32, 16), np.uint8)
        scales = np.float32(m.random.uniform(0.1, 0.3, columns * depth // 32) * depth**-0.5)
        return m.microsoft("MatMulNBits", x, quantised, scales, K=depth, N=columns, block_size=32, accuracy_level=4)

    def norm(x, skip):
        return m.microsoft("SkipSimplifiedLayerNormalization", x, skip, 1 + m.normal(width, scale=0.1), outputs=4)[::3]

    head, angles = width // 3, m.normal(new + past, width // 6, scale=3)
    mask = m.input(value=np.ones((1, past + new), np.int64), name="attention_mask")
    last = m.Cast(m.Sub(m.ReduceSum(mask, [1], keepdims=0), 1), to=TensorProto.INT32)
    total = m.Cast(m.Gather(m.Shape(mask), 1), to=TensorProto.INT32)
    residual = m.Gather(m.normal(64, width), m.input(value=m.random.integers(0, 64, (1, new)), name="input_ids"))
    x, presents = m.SimplifiedLayerNormalization(residual, np.ones(width, np.float32)), []
    for layer in range(layers):
        caches = [m.input(1, 1, past, head, name=f"past.{layer}.{kind}") for kind in ("key", "value")]
        inputs = matmul(x, width, 5 * head), None, None, *caches, last, total, np.cos(angles), np.sin(angles)
        x, *present = m.microsoft("GroupQueryAttention", *inputs, num_heads=3, kv_num_heads=1, do_rotary=1, outputs=3)
        x, residual = norm(matmul(x, width, width), residual)
        gate = matmul(x, width, 2 * width)
        x = m.Mul(m.Mul(gate, m.Sigmoid(gate)), matmul(x, width, 2 * width))
        x, residual = norm(matmul(x, 2 * width, width), residual)
        presents += present
    return matmul(x, width, 64), *presents


def merged_decoder(m, past=3, width=16):
    """Builds a decoder as Optimum writes it. An If chooses between the KV cache and fresh keys."""
    x, encoded = m.input(1, 2, width), m.input(1, 5, width)
    cache, flag = m.input(1, past, width, name="past_keys"), m.input(value=[past > 0], name="use_cache_branch")

    def attend(inner, keys):
        weights = inner.Softmax(inner.MatMul(inner.linear(x, width, width), inner.Transpose(keys, perm=[0, 2, 1])))
        return inner.MatMul(weights, keys)

    def cached(inner):
        return attend(inner, cache)

    def fresh(inner):
        return attend(inner, inner.linear(encoded, width, width))

    return [m.If(flag, then_branch=branch_of(m, cached), else_branch=branch_of(m, fresh))]
