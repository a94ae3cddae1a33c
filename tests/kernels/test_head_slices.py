"""Attention that takes its heads a slice at a time. Neither the depth nor the width is a whole number of slices."""

import numpy as np
import pytest

import passlens
from passlens.kernels import attention_masks
from tests.support.attention_graphs import LOWEST, source_of, window_mask
from tests.support.harness import GPU_TARGETS, Case, check

SLICES = "v1:queries=32,keys=32,warps=4,stages=1,head=16"


def attend(m, masked=lambda scores: scores):
    q, k, v = m.input(2, 70, 40), m.input(2, 40, 70), m.input(2, 70, 72)
    return m.MatMul(m.Softmax(masked(m.Mul(m.MatMul(q, k), 0.25))), v)


def with_bias_and_epilogue(m):
    return m.Relu(m.Add(attend(m, lambda scores: m.Add(scores, m.input(70, 70))), m.weights(72)))


def with_window(m):
    return attend(m, lambda scores: m.Where(window_mask(70, 70, -40, 3), scores, -np.inf))


def with_left_padding(m):
    """The first queries see no key, so their block goes back for the tiles that it skipped."""
    kept = m.input(value=np.arange(70) >= np.array([40, 0]).reshape(2, 1, 1))
    mask = m.Where(m.And(window_mask(70, 70, -70, 0), kept), 0.0, LOWEST)
    return attend(m, lambda scores: m.Add(scores, mask))


def with_kv_cache(m):
    keys, values = (m.Concat(m.input(2, 99, size), m.Relu(m.input(2, 1, size)), axis=1) for size in (40, 72))
    scores = m.MatMul(m.input(2, 3, 40), m.Transpose(keys, perm=[0, 2, 1]))
    return m.MatMul(m.Softmax(m.Mul(scores, 0.25)), values), keys, values


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("build", "precision", "more"),
    [
        (attend, "fp16", ""),
        (with_bias_and_epilogue, "native", ""),
        (with_window, "fp16", ""),
        (with_left_padding, "native", ""),
        (with_kv_cache, "native", ""),
        (with_kv_cache, "fp16", ",split=2"),
    ],
)
def test_the_result_is_right(build, precision, more, target):
    check(Case(build), target, precision=precision, pins={"attention": SLICES + more})


def test_the_bound_on_skipped_scores_sums_every_slice_of_a_query(monkeypatch):
    """Only the last slice is not zero. Its logits for the future outweigh the mask, so no key may be skipped."""
    monkeypatch.setattr(attention_masks, "MIN_WORK_FOR_KEY_MAXIMA", 0)

    def build(m):
        q, k = np.zeros((1, 70, 40), np.float32), np.zeros((1, 40, 70), np.float32)
        q[:, :, -1], k[:, -1, 64:] = 2000, 100
        logits = m.MatMul(m.input(value=q), m.input(value=k))
        mask = np.where(window_mask(70, 70, -70, 0), 0, -65504).astype(np.float32)
        return m.MatMul(m.Softmax(m.Add(logits, mask)), m.input(1, 70, 72))

    case, pins = Case(build), {"attention": SLICES}
    check(case, "interpreter", pins=pins)
    assert "query_size +=" in source_of(passlens.compile(case.prepared[0], "interpreter", "eager", pins=pins).profile)


@pytest.mark.parametrize(
    ("fields", "reason"), [("head=24", "head must be a power of two"), ("head=32,tma=1", "combined with tma")]
)
def test_a_malformed_slice_is_refused(fields, reason):
    pins = {"attention": f"v1:queries=64,keys=64,warps=4,stages=2,{fields}"}
    with pytest.raises(passlens.Error, match=reason):
        passlens.compile(Case(attend).prepared[0], "cuda:sm_90", "eager", pins=pins)
