"""Only the rows that a slice keeps are computed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from passlens.architecture import GPUS
from passlens.driver.loading import load
from passlens.ir import ops
from passlens.ir.evaluate import evaluate_graph
from passlens.options import Options
from passlens.passes.base import Context
from passlens.passes.simplify import drop_unused_rows
from passlens.passes.simplify.fold_constants import fold_constants
from passlens.platforms.gpu import Nvidia
from passlens.profile.recorder import Recorder
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check

WIDTH = 24
TRAITS = Nvidia(GPUS["sm_90"]).traits


def norm(m, x):
    return m.LayerNormalization(x, m.normal(WIDTH), m.normal(WIDTH))


def feed_forward(m, x):
    value, gate = m.Split(m.linear(norm(m, x), WIDTH, 80), axis=-1, outputs=2)
    return m.Add(x, m.linear(m.Mul(value, m.Sigmoid(gate)), 40, WIDTH))


def attention(m, x):
    normed = norm(m, x)
    queries, keys, values = (m.linear(normed, WIDTH, WIDTH) for _ in range(3))
    scores = m.Softmax(m.MatMul(queries, m.Transpose(keys, perm=[0, 2, 1])), axis=-1)
    return m.Add(x, m.linear(m.MatMul(scores, values), WIDTH, WIDTH))


def last_token(m, batch=3):
    return m.Gather(norm(m, feed_forward(m, attention(m, m.input(batch, 10, WIDTH)))), -1, axis=1)


def rows_of_matmuls(m, *outputs, least=1):
    """Runs the pass, checks that the results stay the same, and returns the number of rows of each matmul."""
    options = Options()
    context = Context(options, replace(TRAITS, work_worth_a_kernel=least))
    before = fold_constants(load(m.proto(*outputs), options, Recorder(options))[2], context)
    after = drop_unused_rows.drop_unused_rows(before, context)
    after.validate()
    results = evaluate_graph(after, m.feeds)
    for name, expected in evaluate_graph(before, m.feeds).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-4, atol=1e-4, strict=True)
    return [node.shape[0] for node in after.nodes if isinstance(node.op, ops.Dot) and node.rank == 2]


def test_what_follows_the_last_attention_takes_the_last_token_alone():
    m = Model()
    assert rows_of_matmuls(m, last_token(m)) == [30, 30, 30, 3, 3, 3]


def test_a_saving_must_be_worth_more_kernels():
    m = Model()
    y, saved = last_token(m), 27 * WIDTH * (WIDTH + 80 + 40)
    assert rows_of_matmuls(m, y, least=saved) == [30, 30, 30, 3, 3, 3]
    assert rows_of_matmuls(m, y, least=saved + 1) == [30] * 6


@pytest.mark.parametrize(
    "other_use",
    [lambda m, y: y, lambda m, y: m.Gather(y, 1, axis=1), lambda m, y: m.ReduceMean(y, axes=[1])],
    ids=["returned", "another token", "pooled"],
)
def test_a_tensor_with_another_use_stays_whole(other_use):
    m = Model()
    y = feed_forward(m, m.input(3, 10, WIDTH))
    assert rows_of_matmuls(m, m.Gather(y, 0, axis=1), other_use(m, y)) == [30, 30]


def test_a_matmul_of_a_tensor_with_itself_needs_all_of_it():
    m = Model()
    y = m.linear(m.input(WIDTH, WIDTH), WIDTH, WIDTH)
    assert rows_of_matmuls(m, m.Gather(m.MatMul(y, y), 2)) == [WIDTH, 1]


def test_quantised_activations_stay_whole():
    m = Model()
    x = m.DequantizeLinear(m.QuantizeLinear(m.input(3, 10, WIDTH), 0.05, np.int8(0)), 0.05, np.int8(0))
    assert rows_of_matmuls(m, m.Gather(m.linear(x, WIDTH, WIDTH), 0, axis=1)) == [30]


SHAPE = (2, 6, 4, WIDTH)
STEPS = [
    feed_forward,
    lambda m, x: m.Add(x, m.normal(*SHAPE[1:])),
    lambda m, x: m.Mul(x, m.input(2, 1, 4, 1)),
    lambda m, x: m.Mul(x, m.input(2, 6, 1, 1)),
    lambda m, x: m.Softmax(x, axis=1),
    lambda m, x: m.Softmax(x, axis=2),
    lambda m, x: m.Sub(x, m.ReduceMean(x, axes=[0])),
    lambda m, x: m.Sub(x, m.ReduceMax(x, axes=[2, 3])),
    lambda m, x: m.Reshape(m.Softmax(m.Reshape(x, [3, 4, 4, WIDTH]), axis=2), SHAPE),
    lambda m, x: m.Reshape(m.linear(m.Reshape(x, [12, 4 * WIDTH]), 4 * WIDTH, 4 * WIDTH), SHAPE),
    lambda m, x: m.Reshape(m.Transpose(x, perm=[0, 2, 1, 3]), SHAPE),
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STEPS), max_size=4), st.integers(0, 3), st.integers(0, 1), st.integers(1, 3))
def test_any_chain_keeps_its_result(steps, axis, start, count):
    m = Model()
    x = m.input(*SHAPE)
    for step in (feed_forward, *steps):
        x = step(m, x)
    rows = rows_of_matmuls(m, m.Slice(m.linear(x, WIDTH, WIDTH), [start], [start + count], [axis]))
    kept = min(count, SHAPE[axis] - start)
    assert rows[-1] == (48 if axis == 3 else 48 // SHAPE[axis] * kept)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["native", "fp16"])
@pytest.mark.parametrize("batch", [1, 3])
def test_the_shortened_kernels_are_right(batch, precision, target, monkeypatch):
    monkeypatch.setattr(drop_unused_rows, "_worthwhile", lambda sliceable, least: sliceable)
    run = check(Case(lambda m: last_token(m, batch)), target, precision=precision)
    assert f"gemm m{batch} n{WIDTH} k40" in [problem.name for problem in run.problems]
