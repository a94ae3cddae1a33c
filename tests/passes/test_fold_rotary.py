"""A rotary embedding joins the kernel of the norm before it."""

import functools

import pytest

from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.rotary_graphs import HEAD, halves, layer_norm, neighbours, rms_norm, rotary_after_norm


def norm_over_tokens(m, x):
    return m.Sub(x, m.ReduceMean(x, axes=[1]))


def norm_of_all_heads(m, x):
    flat = m.LayerNormalization(m.Reshape(x, [2, 5, -1]), m.normal(3 * HEAD))
    return m.Reshape(flat, [2, 5, 3, HEAD])


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("turn", [halves, neighbours])
@pytest.mark.parametrize("norm", [rms_norm, layer_norm])
def test_a_norm_and_its_rotary_embedding_are_one_kernel(norm, turn, target):
    check(Case(lambda m: rotary_after_norm(m, norm, turn), kernels=1), target)


@pytest.mark.parametrize(
    ("norm", "turn"),
    [(norm_over_tokens, halves), (norm_of_all_heads, halves), (rms_norm, functools.partial(halves, split=4))],
)
def test_other_norms_and_unequal_halves_stay_as_they_are(norm, turn):
    run = check(Case(lambda m: rotary_after_norm(m, norm, turn)), "interpreter")
    assert [span.rewrites for span in run.spans if span.name == "fold_rotary"] == [{}]
