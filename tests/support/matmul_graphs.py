"""Builders of the norms and matmuls that the tests of several passes and kernels use."""

WIDTH = 48


def layer_norm(m, x):
    return m.LayerNormalization(x, m.normal(WIDTH, scale=3), m.normal(WIDTH))


def spelled_layer_norm(m, x):
    centred = m.Sub(x, m.ReduceMean(x, axes=[-1]))
    return m.Div(centred, m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), axes=[-1]), 1e-5)))


def rms_norm(m, x):
    scale = m.Reciprocal(m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), axes=[-1]), 1e-6)))
    return m.Mul(m.normal(WIDTH), m.Mul(x, scale))


def gated(m, rows=37, inner=72):
    x = m.input(1, rows, 300)
    gate = m.MatMul(x, m.weights(300, inner))
    return m.Mul(m.Mul(gate, m.Sigmoid(gate)), m.linear(x, 300, inner))


def chunked(m):
    value, gate = m.Split(m.linear(m.input(3, 11, 40), 40, 100), axis=2, outputs=2)
    return m.Mul(value, m.Tanh(gate))
