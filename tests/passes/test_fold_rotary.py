"""A rotary embedding joins the kernel of the norm before it."""

import functools

import pytest

from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.rotary_graphs import (
    HEAD,
    complex_rotary,
    halves,
    layer_norm,
    neighbours,
    rms_norm,
    rotary_after_norm,
    strided_neighbours,
)


def norm_over_tokens(m, x):
    return m.Sub(x, m.ReduceMean(x, axes=[1]))


def norm_of_all_heads(m, x):
    flat = m.LayerNormalization(m.Reshape(x, [2, 5, -1]), m.normal(3 * HEAD))
    return m.Reshape(flat, [2, 5, 3, HEAD])


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("turn", [halves, neighbours, strided_neighbours])
@pytest.mark.parametrize("norm", [rms_norm, layer_norm])
def test_a_norm_and_its_rotary_embedding_are_one_kernel(norm, turn, target):
    check(Case(lambda m: rotary_after_norm(m, norm, turn), kernels=1), target)


def rewrites(run):
    return next(span.rewrites for span in run.spans if span.name == "fold_rotary")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("starts", [(0, 1), (1, 0)])
@pytest.mark.parametrize("norm", [rms_norm, lambda m, x: x], ids=["norm", "no norm"])
def test_a_product_of_complex_numbers_becomes_a_swap_of_neighbours(norm, starts, target):
    run = check(Case(lambda m: complex_rotary(m, norm, starts), kernels=1), target)
    assert rewrites(run)["swap_complex_parts"] == 1


@pytest.mark.parametrize(("starts", "step"), [((0, HEAD // 2), 1), ((0, 0), 2)])
def test_a_product_of_other_parts_stays_as_it_is(starts, step):
    assert rewrites(check(Case(lambda m: complex_rotary(m, starts=starts, step=step)), "interpreter")) == {}


@pytest.mark.parametrize(
    ("norm", "turn"),
    [(norm_over_tokens, halves), (norm_of_all_heads, halves), (rms_norm, functools.partial(halves, split=4))],
)
def test_other_norms_and_unequal_halves_stay_as_they_are(norm, turn):
    run = check(Case(lambda m: rotary_after_norm(m, norm, turn)), "interpreter")
    assert rewrites(run) == {}
