"""Attentions with relative position terms, in the spellings of DeBERTa, the Conformer and Shaw et al."""

import numpy as np
from onnx import TensorProto

from tests.support.attention_graphs import LOWEST

HEADS, HEAD, BUCKETS = 2, 16, 24


def swapped(m, x):
    return m.Transpose(x, perm=[0, 1, 3, 2])


def buckets(distances):
    """Returns DeBERTa's buckets: one for each near distance, and logarithmically few for the far ones."""
    far = np.sign(distances) * np.ceil(4 + 2 * np.log(np.maximum(np.abs(distances), 4) / 4))
    return np.clip(np.where(np.abs(distances) <= 4, distances, far).astype(np.int64) + BUCKETS // 2, 0, BUCKETS - 1)


def disentangled(m, queries=70, keys=70, kept=None, head=HEAD, pick=buckets):
    """Builds DeBERTa's attention. `kept` says for each sequence which tokens are no padding."""
    batch = 1 if kept is None else len(kept)
    q, k, v = (m.Tanh(m.input(batch, HEADS, count, head)) for count in (queries, keys, keys))
    distances = np.subtract.outer(np.arange(queries), np.arange(keys))

    def term(x, indices):
        table = m.MatMul(x, m.normal(1, HEADS, head, BUCKETS))
        return m.GatherElements(table, m.Expand(indices, [batch, HEADS, *indices.shape]), axis=3)

    relative = m.Add(term(q, pick(distances)), swapped(m, term(k, pick(distances.T) - BUCKETS)))
    scores = m.Add(m.MatMul(q, m.Div(swapped(m, k), 3.0)), m.Div(relative, 3.0))
    if kept is not None:
        mask = m.input(value=np.asarray(kept, np.int64))
        both = m.Mul(m.Reshape(mask, [batch, 1, 1, keys]), m.Reshape(mask, [batch, 1, keys, 1]))
        scores = m.Where(m.Not(m.Cast(both, to=TensorProto.BOOL)), LOWEST, scores)
    return m.MatMul(m.Softmax(scores), v)


def shifted(m, tokens=75, head=HEAD, by_concat=False, first=0):
    """Builds the Conformer's attention, which pads each row of a matmul's result and reshapes it."""
    q, k, v = (m.Tanh(m.input(2, HEADS, tokens, head)) for _ in "qkv")
    columns = 2 * tokens - 1
    rows = m.MatMul(m.Add(q, m.normal(HEADS, 1, head)), swapped(m, m.Tanh(m.input(2, HEADS, columns, head))))
    zeros = np.zeros((2, HEADS, tokens, 1), np.float32)
    padded = m.Concat(zeros, rows, axis=3) if by_concat else m.Pad(rows, [0, 0, 0, 1, 0, 0, 0, 0])
    moved = m.Slice(m.Reshape(padded, [2, HEADS, columns + 1, tokens]), [1], [columns + 1], [2])
    term = m.Slice(m.Reshape(moved, [2, HEADS, tokens, columns]), [first], [first + tokens], [3])
    return m.MatMul(m.Softmax(m.Mul(m.Add(m.MatMul(q, swapped(m, k)), term), 0.25)), v)


def one_table(m, tokens=40):
    """Builds a causal attention whose heads share one table, which is an input, and whose indices are computed."""
    q, k, v = (m.Tanh(m.input(2, HEADS, tokens, HEAD)) for _ in "qkv")
    indices = m.Clip(m.Sub(np.arange(tokens), np.arange(tokens)[:, None]), -9, 0)
    rows = m.MatMul(q, m.input(HEAD, 10))
    term = m.GatherElements(rows, m.Expand(m.Neg(indices), [2, HEADS, tokens, tokens]), axis=3)
    causal = np.triu(np.full((tokens, tokens), LOWEST, np.float32), 1)
    return m.MatMul(m.Softmax(m.Add(m.Add(m.MatMul(q, swapped(m, k)), term), causal)), v)
