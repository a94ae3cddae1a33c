"""Matmuls whose operands are gathered or strided, and attentions with biases."""

import numpy as np

LOWEST = np.finfo(np.float32).min


def experts(m, tokens=3, count=4, depth=64, columns=24, chosen=None):
    """Multiplies each token by the weights of its two experts."""
    chosen = m.input(value=m.random.integers(-count, count, (tokens, 2)) if chosen is None else chosen)
    weights = m.Gather(m.normal(count, depth, columns, scale=depth**-0.5), chosen)
    return m.Relu(m.MatMul(m.Tanh(m.input(tokens, 1, 1, depth)), weights))


def gathered_rows(m, rows=40, depth=72, columns=24):
    table = m.Relu(m.linear(m.input(50, 8), 8, depth))
    return m.linear(m.Gather(table, m.input(value=m.random.integers(-50, 50, rows))), depth, columns)


def gathered_rows_and_weights(m):
    """Builds the batched GEMM that `group_tokens` makes: each batch has its own rows and its own matrix."""
    rows = m.Gather(m.Tanh(m.linear(m.input(50, 8), 8, 72)), m.input(value=m.random.integers(0, 50, (3, 20))))
    return m.MatMul(rows, m.Gather(m.normal(4, 72, 24, scale=0.1), m.input(value=np.array([3, -1, 1]))))


def flattened(m, shape, order, columns=16):
    """Multiplies a transposed tensor, whose axes from the third on become K."""
    moved = [shape[axis] for axis in order]
    depth = int(np.prod(moved[2:]))
    x = m.Reshape(m.Transpose(m.input(*shape), perm=order), [-1, depth])
    return m.MatMul(x, m.weights(depth, columns))


def attentions(m, biased, layers=1, batch=2, heads=2, tokens=128):
    """Builds attentions in a row. `biased(logits)` returns the scores of each."""
    q, k, v = (m.Tanh(m.input(batch, heads, tokens, 16)) for _ in "qkv")
    for _ in range(layers):
        q = m.MatMul(m.Softmax(biased(m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2])))), v)
    return q


def bias_and_padding(m, layers=2, tokens=128, scale=1.0):
    """Builds T5's attention: one sum of a bias for each head and a mask for each sequence serves every layer."""
    kept = m.input(value=np.arange(tokens) < np.array([tokens, 50]).reshape(2, 1, 1, 1))
    added = m.Add(m.normal(1, 2, tokens, tokens, scale=scale), m.Where(kept, 0.0, LOWEST))
    return attentions(m, lambda logits: m.Add(logits, added), layers, tokens=tokens)


def gathered_biases(m, tokens=128, buckets=24):
    """Builds DeBERTa's attention: each query and each key has a table, from which their distance picks a bias."""
    distances = np.clip(np.subtract.outer(np.arange(tokens), np.arange(tokens)) // 3 + buckets // 2, 0, buckets - 1)
    indices = m.Expand(distances, [1, 2, tokens, tokens])
    of_query, of_key = (m.GatherElements(m.input(1, 2, tokens, buckets), indices, axis=3) for _ in "qk")
    bias = m.Add(of_query, m.Transpose(of_key, perm=[0, 1, 3, 2]))
    return attentions(m, lambda logits: m.Add(logits, bias), batch=1, tokens=tokens)


def gated_experts(m, tokens=3, form="apart", count=4, width=72, inner=20):
    """Builds a mixture of SwiGLU experts, whose gate and up weights are apart, in halves, or in alternate columns."""
    x, chosen = m.input(tokens, 1, 1, width), m.input(value=m.random.integers(-count, count, (tokens, 2, 1)))

    def through(rows, depth, columns):
        product = m.MatMul(rows, m.GatherND(m.normal(count, depth, columns, scale=depth**-0.5), chosen))
        return m.Add(product, m.GatherND(m.normal(count, 1, columns), chosen)) if form == "alternate" else product

    if form == "apart":
        gate, up = through(x, width, inner), through(x, width, inner)
    else:
        both, (second, step) = through(x, width, 2 * inner), (inner, 1) if form == "halves" else (1, 2)
        gate, up = (m.Slice(both, [start], [start + inner * step], [3], [step]) for start in (0, second))
    return through(m.Mul(m.Mul(gate, m.Sigmoid(gate)), up), inner, width)
