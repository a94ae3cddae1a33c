"""Small values count beside large ones and beside masks, unless rounding explains their error."""

import numpy as np
import pytest

import passlens
from passlens.frontend.model_file import open_model
from passlens.profile.record import Verdict
from passlens.verify.compare import check_output
from passlens.verify.reference.model_copy import ModelCopy
from passlens.verify.reference.perturbation import RoundingNoise
from passlens.verify.verification import verify_program
from tests.support.graphs import Model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("fill", [-1e4, -1e9, -3.4e38, -np.inf, 1e9])
@pytest.mark.parametrize("added", [False, True])
def test_a_mask_is_no_part_of_the_error(fill, added):
    values, mask = normal(4, 50), normal(4, 50, seed=1) > 0
    expected = np.where(mask, values, np.float32(fill) + values * (added and fill < 0))
    check = check_output("y", np.where(mask, values * np.float32(1.001), expected), expected, 1e-4)
    assert not check.passed
    assert check.relative_l2 == pytest.approx(1e-3, rel=0.01)
    assert not check_output("y", np.where(mask, values, 0), expected, 1e-4).passed


PARTS = {
    "channel": ((2, 8, 5, 5), np.s_[:, 3]),
    "last axis": ((300, 6), np.s_[:, 4]),
    "row": ((2, 9, 16), np.s_[1, 4]),
    "batch item": ((4, 10), np.s_[2]),
    "plane": ((2, 8, 5, 5), np.s_[1, 3]),
    "end of a vector": ((1, 84), np.s_[:, 4:]),
    "one score": ((1, 5), np.s_[:, 4]),
    "scattered": ((40, 40), normal(40, 40, seed=2) > 1),
    "row of a large output": ((3, 700, 800), np.s_[2, 699]),
}


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize("limit", [1e-4, 1e-2])
def test_a_small_part_has_its_own_limit(name, limit):
    shape, part = PARTS[name]
    expected = 300 * normal(*shape)
    expected[part] *= 1e-3
    actual = expected * (1 + np.float32(limit / 3) * normal(*shape, seed=3))
    assert check_output("y", actual, expected, limit).passed
    actual[part] *= 1 + 3 * limit
    assert "has values of about" in check_output("y", actual, expected, limit).problem


def test_values_where_there_should_be_zeros_count_too():
    expected = np.concatenate([640 * np.abs(normal(50, 4)), np.zeros((50, 8), np.float32)], axis=1)
    assert not check_output("y", expected + np.float32(0.3), expected, 1e-2).passed


@pytest.mark.parametrize("shape", [(1000,), (4, 3), (500, 2), (2, 3, 4, 50)])
def test_values_that_are_small_by_chance_do_not(shape):
    expected = normal(*shape)
    assert check_output("y", expected + np.float32(4e-3) * normal(*shape, seed=1), expected, 1e-2).passed


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("batch", [2, 8, 32])
def test_a_logit_that_is_small_in_every_row_of_a_batch_is_so_by_chance(batch, seed):
    expected = normal(1000, seed=seed) + np.float32(0.005) * normal(batch, 1000, seed=10)
    actual = expected + np.float32(1e-3) * normal(1000, seed=11)
    assert check_output("y", actual, expected, 1e-2).passed


def test_a_channel_on_a_smaller_scale_counts_in_such_a_batch():
    expected = normal(1000) + np.float32(0.005) * normal(8, 1000, seed=10)
    expected[:, 7] *= 0.01
    actual = expected.copy()
    actual[:, 7] *= 1.03
    assert "has values of about" in check_output("y", actual, expected, 1e-2).problem


@pytest.mark.parametrize("fill", [-100, 100, -1000])
@pytest.mark.parametrize("added", [False, True])
def test_a_few_values_count_among_a_fill_that_is_too_small_for_a_mask(fill, added):
    values, kept = normal(16, 32), normal(16, 32, seed=1) > 1.3
    expected = np.where(kept, values, np.float32(fill) + values * added)
    assert not check_output("y", np.where(kept, values * np.float32(1.03), expected), expected, 1e-2).passed


def test_one_score_counts_beside_one_box():
    expected = np.float32([[310, 280, 420, 390, 0.9]])
    assert not check_output("y", expected * np.float32([1, 1, 1, 1, 1.03]), expected, 1e-2).passed


def cancelling(m):
    """Builds an output whose first columns are differences of nearly equal sums."""
    x, w = m.input(16, 64), m.weights(64, 16)
    return m.Sub(m.MatMul(x, w), m.MatMul(x, w * np.float32([1.0005] * 4 + [-1] * 12)))


def tails(m):
    logits = m.Mul(m.linear(m.linear(m.input(16, 64), 64, 64), 64, 64), 6.0)
    return m.Concat(m.Softmax(logits), m.Sigmoid(logits), m.Gelu(logits), axis=0)


def dying(m):
    return m.Relu(m.Add(m.linear(m.linear(m.input(200, 64), 64, 64), 64, 64), np.linspace(-5, 1, 64, dtype=np.float32)))


@pytest.mark.parametrize("precision", ["native", "fp16", "bf16"])
@pytest.mark.parametrize("build", [cancelling, tails, dying])
def test_rounding_of_small_values_is_not_blamed(build, precision, cache):
    m = Model(20)
    proto = m.proto(build(m))
    with passlens.compile(proto, "cpu", "eager", precision, cache=cache) as program:
        verification = verify_program(proto, program, None, m.feeds)[0]
    assert verification.status is Verdict.PASSED, verification.message


def in_a_branch(m, x):
    return m.in_a_branch(lambda inner: inner.Sub(x, 0.25))


def in_a_scan(m, x):
    body = Model(m.opset, prefix="body_")
    return m.Scan(x, body=body.proto(body.Sub(body.input(5, name="row"), 0.25)).graph, num_scan_inputs=1)


@pytest.mark.parametrize("wrapped", [in_a_branch, in_a_scan])
def test_the_rounding_of_a_subgraphs_operands_is_measured_too(wrapped):
    m = Model()
    result = wrapped(m, m.input(40, 5))
    exact, noisy, *_ = RoundingNoise(ModelCopy(open_model(m.proto(result)))).runs(m.feeds, 1e-3, 0.0)
    np.testing.assert_array_equal(exact[result], m.feeds["x0"] - np.float32(0.25))
    assert 1e-4 < np.abs((noisy[result] - exact[result]) / m.feeds["x0"]).max() < 1.2e-3
