"""Builders of attention with causal, sliding-window and padding masks."""

import numpy as np
from onnx import TensorProto

LOWEST = float(np.finfo(np.float32).min)


SMALL_TILES = "v1:queries=32,keys=16,warps=2,stages=2"


def window_mask(queries, keys, low, high):
    distance = np.arange(keys) - np.arange(queries)[:, None]
    return (low <= distance) & (distance <= high)


def attend(m, masked, queries=70, keys=70):
    q, k, v = m.input(2, 1, queries, 16), m.input(2, 1, 16, keys), m.input(2, 1, keys, 16)
    return m.MatMul(m.Softmax(masked(m.Mul(m.MatMul(q, k), 0.25))), v)


def added(m, seen, hidden=LOWEST):
    return attend(m, lambda scores: m.Add(scores, np.where(seen, 0, hidden).astype(np.float32)), *seen.shape)


def with_padding(m, hidden):
    """Builds a causal attention whose first sequence is padded on the left, so that its first queries see no key."""
    kept = m.input(value=np.arange(70) >= np.array([40, 0]).reshape(2, 1, 1, 1))
    mask = m.Where(m.And(window_mask(70, 70, -70, 0), kept), 0.0, hidden)
    return attend(m, lambda scores: m.Add(scores, mask))


def too_large_to_fold(m):
    seen = m.LessOrEqual(np.arange(270), np.arange(270)[:, None])
    return attend(m, lambda scores: m.Where(seen, scores, -np.inf), 270, 270)


def multiplied_masks(m):
    kept = m.Cast(m.input(value=np.ones((2, 1, 1, 70), np.int64)), to=TensorProto.FLOAT)
    mask = m.Mul(m.Sub(1.0, m.Mul(window_mask(70, 70, -70, 0).astype(np.float32), kept)), LOWEST)
    return attend(m, lambda scores: m.Add(scores, mask))


# Each entry has a graph, whether its kernel skips masked tiles, and whether it may have to go back for them.
MASKS = {
    "causal": (lambda m: added(m, window_mask(70, 70, -70, 0)), True, False),
    "after a KV cache": (lambda m: added(m, window_mask(40, 100, -40, 60), -np.inf), True, False),
    "window": (lambda m: added(m, window_mask(130, 130, -70, 0)), True, False),
    "narrow window to both sides": (lambda m: added(m, window_mask(70, 75, -2, 3)), True, False),
    "rows with no key": (lambda m: added(m, window_mask(70, 70, -70, -20)), True, True),
    "padding": (lambda m: with_padding(m, LOWEST), True, True),
    "multiplied": (multiplied_masks, True, True),
    "computed": (too_large_to_fold, True, False),
    "a mere penalty": (lambda m: added(m, window_mask(70, 70, -70, 0), -3.0), False, False),
    "the future alone": (lambda m: added(m, window_mask(70, 70, 0, 70)), False, False),
}


def source_of(profile):
    (problem,) = (problem for problem in profile.runs[0].problems if problem.family == "attention")
    return profile.artifacts[problem.winner.artifacts["source"]]


def with_sinks(m, queries, keys, mask=None, sinks=(0.5, -1, 3), is_first=False):
    """Builds GPT-OSS's attention as transformers writes it, with one more column of scores."""
    scores = m.Mul(m.MatMul(m.input(1, 3, queries, 32), m.input(1, 3, 32, keys)), 32**-0.5)
    column = m.Expand(np.float32(sinks).reshape(3, 1, 1), [1, 3, queries, 1])
    parts = m.Add(scores, mask(m)) if mask else scores, column
    joined = m.Concat(*(parts[::-1] if is_first else parts), axis=-1)
    weights = m.Softmax(m.Sub(joined, m.ReduceMax(joined, axes=[-1])))
    return m.MatMul(m.Slice(weights, [int(is_first)], [keys + is_first], [-1]), m.input(1, 3, keys, 32))


def channels_first(m):
    """Builds the attention of YOLO11, whose heads have their channels before their pixels."""
    q, k, v = m.input(2, 3, 16, 50), m.input(2, 3, 16, 50), m.input(2, 3, 32, 50)
    weights = m.Softmax(m.Mul(m.MatMul(m.Transpose(q, perm=[0, 1, 3, 2]), k), 0.25))
    return m.MatMul(v, m.Transpose(weights, perm=[0, 1, 3, 2]))
