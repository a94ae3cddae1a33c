"""Other spellings of attention fuse too, and what only looks like them keeps its result."""

import numpy as np
import pytest

from passlens.passes.attention.canonicalise_attention import canonicalise_attention
from tests.support.attention_graphs import channels_first
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after, kernels, op_names


def logits(m, rows=20, columns=35):
    return m.Mul(m.MatMul(m.input(3, rows, 16), m.input(3, 16, columns)), 0.25)


def shifted(m, x, axis=-1):
    return m.Sub(x, m.ReduceMax(x, axes=[axis]))


def spelt_out(m, shift_axis=-1):
    powers = m.Exp(shifted(m, logits(m), shift_axis))
    return m.MatMul(m.Div(powers, m.ReduceSum(powers, [-1])), m.input(3, 35, 8))


def down_the_columns(m):
    mask = np.where(np.arange(20)[:, None] <= np.arange(35), 0, -np.inf).astype(np.float32)
    return m.Softmax(m.Add(m.Add(logits(m), m.input(3, 20, 1)), mask), axis=-2)


def two_values(m):
    weights = m.Softmax(logits(m))
    weights = m.Where(m.IsNaN(weights), 0.0, weights)
    return m.MatMul(weights, m.input(3, 35, 8)), m.MatMul(weights, m.input(3, 35, 24))


SPELLINGS = {
    "shifted": lambda m: m.MatMul(m.Softmax(shifted(m, logits(m))), m.input(3, 35, 8)),
    "spelt out": spelt_out,
    "channels first": channels_first,
    "down the columns": lambda m: m.MatMul(m.input(3, 8, 20), down_the_columns(m)),
    "down the columns, and transposed": lambda m: m.MatMul(
        m.Transpose(down_the_columns(m), perm=[0, 2, 1]), m.input(3, 20, 8)
    ),
    "two values": two_values,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_an_attention_kernel(name, target):
    run = check(Case(SPELLINGS[name]), target)
    assert {problem.family for problem in run.problems} == {"attention"}


def two_sinks(m):
    weights = m.Softmax(m.Concat(logits(m), m.input(3, 20, 2), axis=-1))
    return m.MatMul(m.Slice(weights, [0], [36], [-1]), m.input(3, 36, 8))


LOOKALIKES = {
    "a shift along another axis": lambda m: m.MatMul(m.Softmax(shifted(m, logits(m), -2)), m.input(3, 35, 8)),
    "powers that are shifted along another axis": lambda m: spelt_out(m, -2),
    "a sum over the queries": lambda m: m.MatMul(m.input(3, 8, 20), m.Softmax(logits(m))),
    "two sinks": two_sinks,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_left_alone(name):
    m = Model()
    output = LOOKALIKES[name](m)
    assert op_names(after(m, output, canonicalise_attention)) == op_names(after(m, output, lambda graph, _: graph))
    assert "attention" not in kernels(after(m, output))
