"""Random layers whose weights are used at several shapes in one graph, compared with ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.random_graphs import seeded

WIDTH = 32
# These lie on both sides of the row counts at which passes and schedules choose differently.
ROWS = st.sampled_from([1, 2, 4, 5, 16, 33])
LAYERS = []


def layer(function):
    """Registers a function that makes weights, and returns a function of a tensor [rows, WIDTH] and its rows."""
    LAYERS.append(function)
    return function


def projection(m, draw, depth, columns, kind):
    """Returns a function that multiplies by one set of float, 4-bit or int8 weights, and perhaps adds a bias."""
    bias = m.constant(m.normal(columns, scale=0.5)) if draw(st.booleans()) else None
    if kind == "4 bits":
        packed = m.constant(m.random.integers(0, 256, (columns, depth // 32, 16), np.uint8))
        scales = m.constant(m.normal(columns * depth // 32, scale=0.04))
    elif kind == "int8":
        values = m.random.integers(-127, 128, (depth, columns)).astype(np.int8)
        weights = m.DequantizeLinear(values, m.normal(columns, scale=0.002), axis=1)
    else:
        weights = m.constant(m.weights(depth, columns))

    def project(x):
        if kind == "4 bits":
            y = m.microsoft("MatMulNBits", x, packed, scales, K=depth, N=columns, bits=4, block_size=32)
        else:
            y = m.MatMul(x, weights)
        return m.Add(y, bias) if bias else y

    return project


def projections(m, draw, count, columns=WIDTH):
    kind = draw(st.sampled_from(["float", "4 bits", "int8"]))
    return [projection(m, draw, WIDTH, columns, kind) for _ in range(count)]


@layer
def gated_mlp(m, draw):
    gate, *others = projections(m, draw, draw(st.integers(2, 4)))

    def apply(x, rows):
        y = m.Sigmoid(gate(x))
        for other in others[:: draw(st.sampled_from([1, -1]))]:
            y = m.Mul(y, m.Tanh(other(x)))
        return y

    return apply


@layer
def chunked_mlp(m, draw):
    (both,) = projections(m, draw, 1, 2 * WIDTH)

    def apply(x, rows):
        value, gate = m.Split(both(x), axis=1, num_outputs=2, outputs=2)
        return m.Mul(value, m.Tanh(gate))

    return apply


@layer
def recurrence(m, draw):
    kind, gates = draw(st.sampled_from([("LSTM", 4), ("GRU", 3)]))
    weights = [m.constant(m.normal(1, gates * WIDTH, depth, scale=0.2)) for depth in (WIDTH // 2, WIDTH)]

    def apply(x, rows):
        steps = m.Transpose(m.Reshape(x, [rows, 2, WIDTH // 2]), perm=[1, 0, 2])
        return m.Reshape(getattr(m, kind)(steps, *weights, hidden_size=WIDTH, outputs=2)[1], [rows, WIDTH])

    return apply


@layer
def attention(m, draw):
    q, k, v = projections(m, draw, 3)

    def apply(x, rows):
        scores = m.Mul(m.MatMul(q(x), m.Transpose(k(x))), 0.1)
        if draw(st.booleans()):
            scores = m.Add(scores, np.where(np.tri(rows), 0, -np.inf).astype(np.float32))
        return m.MatMul(m.Softmax(scores), v(x))

    return apply


@layer
def norm(m, draw):
    before, after = projections(m, draw, 2)
    scale, is_centred = m.constant(1 + m.normal(WIDTH, scale=0.2)), draw(st.booleans())

    def apply(x, rows):
        x = before(x)
        if is_centred:
            return after(m.LayerNormalization(x, scale))
        return after(m.Mul(m.Div(x, m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), [-1]), 1e-6))), scale))

    return apply


@layer
def convolution(m, draw):
    """Uses one set of filters, with or without a batch norm, on images of several shapes."""
    group = draw(st.sampled_from([1, 2, 8]))
    filters = m.constant(m.weights(8, 8 // group, 3, 3))
    statistics = [m.constant(1 + m.normal(8, scale=0.2)) for _ in range(4)]

    def apply(x, rows):
        image = m.Reshape(x, draw(st.sampled_from([[rows, 8, 2, 2], [1, 8, rows, 4]])))
        y = m.Conv(image, filters, group=group, pads=[1] * 4)
        return m.Reshape(m.BatchNormalization(y, *statistics) if draw(st.booleans()) else y, [rows, WIDTH])

    return apply


@layer
def tied_weights(m, draw):
    """Uses one matrix as it is, transposed, and as an embedding table."""
    weights = m.constant(m.weights(WIDTH, WIDTH))

    def apply(x, rows):
        embedded = m.Gather(weights, m.input(value=m.random.integers(0, WIDTH, rows)))
        return m.Gemm(m.Add(m.MatMul(x, weights), embedded), weights, transB=1)

    return apply


def shared_graph(m, draw):
    layers = [make(m, draw) for make in draw(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=2))]
    outputs = []
    for rows in draw(st.lists(ROWS, min_size=2, max_size=3, unique=True)):
        x = m.input(rows, WIDTH)
        for apply in layers:
            x = apply(x, rows)
        outputs.append(x)
    return outputs


@pytest.mark.parametrize("target", GPU_TARGETS)
@seeded(16)
@given(data=st.data())
def test_shared_weights_in_gpu_kernels(target, data, cache):
    check_shared_graph(data, target, cache)


@seeded(4)
@given(data=st.data())
def test_shared_weights_on_the_cpu(data, cache):
    check_shared_graph(data, "cpu", cache)


def check_shared_graph(data, target, cache):
    precision = data.draw(st.sampled_from(["native", "fp16"]))
    check(Case(lambda m: shared_graph(m, data.draw), opset=21), target, precision=precision, cache=cache)
