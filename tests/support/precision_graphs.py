"""Models with named layers that lose precision at a known place."""

import numpy as np

from tests.support.graphs import Model

ROWS, WIDTH = 16, 32


class Scoped(Model):
    """A builder whose nodes are named after `scope`, as TorchScript names them."""

    scope = ""

    def __getattr__(self, op_type):
        add, scope = super().__getattr__(op_type), self.scope

        def named(*inputs, **attributes):
            results = add(*inputs, **attributes)
            self._nodes[-1].name = f"/{scope}/{self._nodes[-1].name}"
            return results

        return named

    def at(self, scope):
        self.scope = scope
        return self

    def rms(self, x):
        return self.Div(x, self.Sqrt(self.Add(self.ReduceMean(self.Mul(x, x), axes=[-1]), 1e-6)))


def large_residual(large_from=1, blocks=3, rows=ROWS):
    """Returns a builder and its output. From one block on, the residual stream is beyond fp16's range."""
    m = Scoped()
    x = m.input(ROWS, WIDTH, declared=[rows, WIDTH])
    for number in range(blocks):
        normed = m.at(f"block.{number}/norm").rms(x)
        hidden = m.at(f"block.{number}/up").Relu(m.MatMul(normed, 50 * m.weights(WIDTH, 2 * WIDTH)))
        scale = 3000 if number >= large_from else 1
        update = m.at(f"block.{number}/down").MatMul(hidden, scale * m.weights(2 * WIDTH, WIDTH))
        x = m.at(f"block.{number}").Add(x, update)
    return m, m.at("norm").rms(x)


def chain(wrong_at=None, error=0.0, layers=4, after=lambda m, x, number: x, rows=ROWS):
    """Returns a builder and its output. One layer's weights are too large by the factor `1 + error`."""
    m = Scoped()
    x = m.input(ROWS, WIDTH, declared=[rows, WIDTH])
    for number in range(layers):
        weights = m.weights(WIDTH, WIDTH) * np.float32(1 + error * (number == wrong_at))
        x = after(m, m.at(f"fc{number}").Relu(m.MatMul(x, weights)), number)
    return m, x


def cancellation():
    """Returns a builder and its output. The layer `cancel` subtracts an offset that leaves fp16 few digits."""
    m = Scoped()
    x = m.at("first").Tanh(m.MatMul(m.input(ROWS, WIDTH), m.weights(WIDTH, WIDTH)))
    half = m.weights(WIDTH, WIDTH)
    twice = m.at("widen").Concat(x, x, axis=1)
    x = m.at("cancel").MatMul(twice, np.concatenate([300 * half, m.weights(WIDTH, WIDTH) - 300 * half]))
    return m, m.at("last").MatMul(m.Tanh(x), m.weights(WIDTH, WIDTH))


def attention(wrong=None, error=0.0):
    """Returns a builder and its output. Its projections `q`, `k` and `v` are merged into one kernel."""
    m = Scoped()
    x = m.at("norm").rms(m.input(ROWS, WIDTH))
    q, k, v = (
        m.at(f"attention/{name}").MatMul(x, m.weights(WIDTH, WIDTH) * np.float32(1 + error * (name == wrong)))
        for name in "qkv"
    )
    scores = m.at("attention/scores").Mul(m.MatMul(q, m.Transpose(k)), WIDTH**-0.5)
    mixed = m.at("attention/mix").MatMul(m.Softmax(scores), v)
    return m, m.at("out").MatMul(mixed, m.weights(WIDTH, WIDTH))
