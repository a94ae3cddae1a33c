"""Small float models, and helpers that quantise them."""

import numpy as np
import onnxruntime

from passlens.quantising.options import QuantiseOptions
from passlens.quantising.quantise import quantise
from tests.support.graphs import Model


def residual_net(opset=17):
    """A ResNet's parts: a stem with pooling, a projected and a plain shortcut, a depthwise filter and a Gemm."""
    m = Model(opset)

    def conv(x, filters, channels, size):
        return m.Conv(x, m.weights(filters, channels, size, size), m.normal(filters, scale=0.1), pads=[size // 2] * 4)

    x = m.input(1, 3, 8, 8, name="x", declared=["batch", 3, 8, 8])
    x = m.MaxPool(m.Relu(conv(x, 32, 3, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = m.Relu(m.Add(conv(x, 64, 32, 3), conv(x, 64, 32, 1)))
    x = m.Relu(m.Add(conv(x, 64, 64, 1), x))
    x = m.Conv(x, m.weights(64, 1, 3, 3), group=64)
    return m, m.Gemm(m.Flatten(x), m.weights(256, 16).T, m.normal(16), transB=1)


def attention_block(opset=17, dtype=np.float32):
    """Attention and an MLP. Two channels of its input are far larger than the others, as in a trained transformer."""
    m = Model(opset)
    gains = np.ones(64, dtype)
    gains[[5, 40]] = 60
    x = m.Mul(m.input(value=m.normal(1, 8, 64, dtype=dtype), name="x", declared=["batch", 8, 64]), gains)
    q, k, v = (m.MatMul(x, (m.weights(64, 64) / gains[:, None]).astype(dtype)) for _ in range(3))
    scores = m.Softmax(m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), dtype(0.1)), axis=-1)
    y = m.Add(m.MatMul(scores, v), v)
    return m, m.Add(y, m.MatMul(m.Relu(y), m.weights(64, 64).astype(dtype)))


def samples_for(m, count=32, seed=1):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal((count, *x.shape[1:])).astype(x.dtype) for name, x in m.feeds.items()}


def saved(folder, m, output, **how):
    """Saves the model and its calibration data, and returns both paths."""
    np.savez(folder / "data.npz", **samples_for(m))
    return m.save(folder / "float.onnx", output, **how), folder / "data.npz"


def quantised(model, data, output, form="int8", **options):
    return quantise(model, output, QuantiseOptions(form, data, **options), lambda _: None)


def error_on_onnx_runtime(path, float_path, feeds):
    """Returns the relative L2 error, in sessions with ONNX Runtime's default settings."""
    actual, expected = (onnxruntime.InferenceSession(each).run(None, feeds)[0] for each in (path, float_path))
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))
