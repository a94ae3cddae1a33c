"""Graphs that give one kernel many operands, many results or much arithmetic. Each takes a builder and a count."""

import functools

import numpy as np

WIDE_GRAPHS = {}


def wide(build):
    WIDE_GRAPHS[build.__name__] = build
    return build


def joined(m, count, *shape, axis=-1):
    return m.Concat(*(m.input(*shape) for _ in range(count)), axis=axis)


def summed(m, count, x, *shape):
    return functools.reduce(m.Add, (m.input(*shape) for _ in range(count)), x)


def chain(m, count, x):
    for step in range(count):
        x = getattr(m, ("Erf", "Sin", "Softplus", "Tanh")[step % 4])(x)
    return x


def gathered(m, count, *shape):
    def rows():
        return m.Gather(m.input(50, shape[-1]), m.input(value=np.zeros(shape[:-1], np.int64)))

    return [rows() for _ in range(count)]


def joined_images(m, count, size):
    x = m.input(8, 64, size, size)
    return m.Concat(*(m.Conv(x, m.weights(32, 64, 1, 1)) for _ in range(count)), axis=1)


def attention(m, q, k, v, change=lambda scores: scores):
    return m.MatMul(m.Softmax(change(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])))), v)


@wide
def global_pool_of_joined_images(m, count):
    return m.GlobalAveragePool(m.Relu(m.Mul(joined_images(m, count, 7), m.normal(1, 32 * count, 1, 1))))


@wide
def max_pool_of_joined_images(m, count):
    return m.MaxPool(joined_images(m, count, 28), kernel_shape=[5, 5], pads=[2] * 4)


@wide
def depthwise_of_joined_images(m, count):
    return m.Conv(joined_images(m, count, 28), m.weights(32 * count, 1, 7, 7), group=32 * count, pads=[3] * 4)


@wide
def convolution_of_joined_images(m, count):
    return m.Conv(joined_images(m, count, 28), m.weights(128, 32 * count, 3, 3), pads=[1] * 4)


@wide
def norm_of_joined_rows(m, count):
    return m.LayerNormalization(joined(m, count, 4096, 256), m.normal(256 * count))


@wide
def softmax_of_a_sum(m, count):
    return m.Softmax(summed(m, count, m.input(4096, 8192), 4096, 8192))


@wide
def mean_of_a_chain(m, count):
    return m.ReduceMean(chain(m, count, m.input(4096, 49, 64)), [1])


@wide
def mean_of_gathers(m, count):
    return m.ReduceMean(m.Concat(*gathered(m, count, 512, 40, 32), axis=-1), [1])


@wide
def many_reductions(m, count):
    x = m.input(1024, 8192)
    for _ in range(count):
        x = m.Sub(x, m.ReduceMax(x, [1]))
    return x


@wide
def pointwise_of_joined_rows(m, count):
    return m.Relu(joined(m, count, 4096, 72))


@wide
def pointwise_of_nested_joins(m, count):
    return m.Relu(m.Concat(*(joined(m, count, 512, 9) for _ in range(min(count, 12))), axis=0))


@wide
def pointwise_of_repeated_work(m, count):
    x = summed(m, count, m.input(512, 9), 512, 9)
    return m.Relu(m.Concat(*[x] * count, axis=1))


@wide
def pointwise_of_shifted_sums(m, count):
    """Each step reads the one before it at two positions."""
    x = m.input(512, 1024)
    for _ in range(count):
        x = m.Add(m.Slice(x, [1], [1024], [1]), m.Slice(x, [0], [-1], [1]))
    return x


@wide
def pointwise_of_many_pads(m, count):
    x = m.input(512, 1024)
    for step in range(count):
        x = m.Pad(m.Neg(x), [step % 2, 1, 1, 0], float(step))
    return x


@wide
def gather_of_gathers(m, count):
    x = m.input(value=np.zeros((512, 1024), np.int64))
    for _ in range(count):
        x = m.GatherElements(m.input(value=np.zeros((512, 1024), np.int64)), x, axis=1)
    return x


@wide
def pointwise_chain(m, count):
    return chain(m, 3 * count, m.input(4096, 1024))


@wide
def sum_of_gathers(m, count):
    return functools.reduce(m.Add, gathered(m, count, 8192, 72))


@wide
def matmul_of_joined_rows(m, count):
    return m.MatMul(joined(m, count, 4096, 72), m.weights(72 * count, 1024))


@wide
def matmul_of_joined_weights(m, count):
    return m.MatMul(m.input(4096, 512), joined(m, count, 512, 72))


@wide
def gemv_of_joined_rows(m, count):
    return m.MatMul(joined(m, count, 2, 256), m.weights(256 * count, 512))


@wide
def skinny_matmul_of_joined_rows(m, count):
    return m.MatMul(joined(m, count, 16, 128), m.weights(128 * count, 512))


@wide
def matmul_and_a_sum(m, count):
    return summed(m, count, m.MatMul(m.input(4096, 512), m.weights(512, 1024)), 4096, 1024)


@wide
def matmul_and_joined_rows(m, count):
    return m.Add(m.MatMul(m.input(4096, 512), m.weights(512, 72 * count)), joined(m, count, 4096, 72))


@wide
def matmul_and_a_chain(m, count):
    return chain(m, 2 * count, m.MatMul(m.input(4096, 512), m.weights(512, 1024)))


@wide
def matmul_with_many_results(m, count):
    results = [m.MatMul(m.input(4096, 512), m.weights(512, 1024))]
    for _ in range(count):
        results.append(m.Tanh(results[-1]))
    return results


@wide
def attention_with_many_biases(m, count):
    q, k, v = (m.input(16, 512, 64) for _ in range(3))
    return attention(m, q, k, v, lambda scores: summed(m, count, scores, 512, 512))


@wide
def attention_to_joined_keys(m, count):
    return attention(m, m.input(16, 512, 64), *(joined(m, count, 16, 40, 64, axis=1) for _ in range(2)))


@wide
def attention_and_a_chain(m, count):
    return chain(m, 2 * count, attention(m, *(m.input(16, 512, 128) for _ in range(3))))


@wide
def top_k_of_joined_rows(m, count):
    return m.TopK(joined(m, count, 256, 72), [20], outputs=2)


@wide
def gemv_and_a_chain(m, count):
    return chain(m, count, m.MatMul(m.input(4, 2048), m.weights(2048, 512)))


@wide
def decode_step_with_joined_biases(m, count):
    q, k, v = m.input(16, 1, 64), m.input(16, 64 * count, 64), m.input(16, 64 * count, 64)
    return attention(m, q, k, v, lambda scores: m.Add(scores, joined(m, count, 16, 1, 64)))


@wide
def attention_with_a_chain_on_its_scores(m, count):
    return attention(m, *(m.input(16, 512, 64) for _ in range(3)), lambda scores: chain(m, count, scores))
