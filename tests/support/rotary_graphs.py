"""Rotary embeddings after a norm of each head, in the spellings that exporters give them."""

import numpy as np

TOKENS, HEADS, HEAD = 5, 3, 16


def rms_norm(m, x):
    scale = m.Reciprocal(m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), axes=[-1]), 1e-6)))
    return m.Mul(m.normal(HEAD), m.Mul(x, scale))


def layer_norm(m, x):
    return m.LayerNormalization(x, m.normal(HEAD), m.normal(HEAD))


def halves(m, x, split=HEAD // 2):
    return m.Concat(m.Neg(m.Slice(x, [split], [HEAD], [3])), m.Slice(x, [0], [split], [3]), axis=3)


def neighbours(m, x):
    pairs = m.Reshape(x, [2, HEADS, TOKENS, HEAD // 2, 2])
    real, imaginary = (m.Gather(pairs, number, axis=4) for number in range(2))
    turned = m.Concat(m.Unsqueeze(m.Neg(imaginary), [4]), m.Unsqueeze(real, [4]), axis=4)
    return m.Reshape(turned, [2, HEADS, TOKENS, HEAD])


def strided_neighbours(m, x):
    real, imaginary = (m.Slice(x, [start], [HEAD], [3], [2]) for start in range(2))
    turned = m.Concat(m.Unsqueeze(m.Neg(imaginary), [4]), m.Unsqueeze(real, [4]), axis=4)
    return m.Reshape(turned, [2, HEADS, TOKENS, HEAD])


def complex_rotary(m, norm=rms_norm, starts=(0, 1), step=2):
    x = m.Transpose(norm(m, m.input(2, TOKENS, HEADS, HEAD)), perm=[0, 2, 1, 3])
    a, b = (m.Slice(x, [start], [start + HEAD // 2 * step], [3], [step]) for start in starts)
    angles = m.normal(TOKENS, HEAD // 2, scale=3)
    cos, sin = np.cos(angles), np.sin(angles)
    parts = m.Sub(m.Mul(a, cos), m.Mul(sin, b)), m.Add(m.Mul(b, cos), m.Mul(a, sin))
    return m.Reshape(m.Concat(*(m.Unsqueeze(part, [4]) for part in parts), axis=4), [2, HEADS, TOKENS, HEAD])


def rotary_after_norm(m, norm=rms_norm, turn=halves):
    x = m.Transpose(norm(m, m.input(2, TOKENS, HEADS, HEAD)), perm=[0, 2, 1, 3])
    angles = m.normal(TOKENS, HEAD, scale=3)
    return m.Add(m.Mul(x, np.cos(angles)), m.Mul(turn(m, x), np.sin(angles)))
