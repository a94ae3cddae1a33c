"""Other spellings of attention fuse too, and what only looks like them keeps its result."""

import numpy as np
import pytest

import passlens
from passlens.passes.attention.canonicalise_attention import canonicalise_attention
from tests.support.attention_graphs import channels_first
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after, kernels, op_names
from tests.support.ranged_graphs import RangedModel, assert_agrees, session_of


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


def by_einsums(first, axis, second, *shapes):
    def build(m):
        q, k, v = (m.input(*shape) for shape in shapes)
        scores = m.Mul(m.Einsum(q, k, equation=first), 0.25)
        return m.Einsum(m.Softmax(scores, axis=axis), v, equation=second)

    return build


def flattened(m):
    rows = m.Add(m.Reshape(logits(m), [60, 35]), m.input(60, 1))
    return m.MatMul(m.Reshape(m.Softmax(m.Add(rows, m.input(35))), [3, 20, 35]), m.input(3, 35, 8))


def both_ways(m):
    scores = logits(m)
    return m.MatMul(m.Softmax(scores), m.input(3, 35, 8)), m.MatMul(
        m.Softmax(m.Transpose(scores, perm=[0, 2, 1])), m.input(3, 20, 8)
    )


def by_a_reciprocal(m):
    powers = m.Exp(shifted(m, logits(m)))
    return m.MatMul(m.Mul(m.Reciprocal(m.ReduceSum(powers, [-1])), powers), m.input(3, 35, 8))


def sinks_with_the_heads_inside(m):
    scores = m.Einsum(m.input(20, 3, 16), m.input(35, 3, 16), equation="qhd,khd->qhk")
    weights = m.Slice(m.Softmax(m.Concat(scores, m.input(20, 3, 1), axis=-1)), [0], [35], [-1])
    return m.Einsum(weights, m.input(35, 3, 8), equation="qhk,khd->qhd")


SPELLINGS = {
    "sinks, with the heads inside": sinks_with_the_heads_inside,
    "by a reciprocal": by_a_reciprocal,
    "Keras": by_einsums("aecd,abcd->acbe", -1, "acbe,aecd->abcd", (2, 35, 3, 16), (2, 20, 3, 16), (2, 35, 3, 8)),
    "heads last": by_einsums("ibnd,jbnd->ijbn", 1, "ijbn,jbnd->ibnd", (20, 2, 3, 16), (35, 2, 3, 16), (35, 2, 3, 8)),
    "one head of keys": by_einsums("bhid,bjd->bhij", -1, "bhij,bjd->bhid", (2, 3, 20, 16), (2, 35, 16), (2, 35, 8)),
    "flattened": flattened,
    "both ways": both_ways,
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


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_scores_that_stay_apart_keep_their_masks_in_float32(precision):
    def build(m):
        mask = np.zeros((20, 35), np.float32)
        mask[:4] = mask[:, :4] = np.finfo(np.float32).min
        powers = m.Exp(shifted(m, m.Add(logits(m), m.input(value=mask))))
        return m.MatMul(m.Div(powers, m.Add(m.ReduceSum(powers, [-1]), 1e-6)), m.input(3, 35, 8))

    check(Case(build), "cpu", precision=precision)


@pytest.mark.parametrize(("scores", "is_fused"), [("btkgs", True), ("bkgts", False)])
def test_grouped_heads_with_a_range_of_keys(scores, is_fused):
    """The second layout orders the rows of its two matmuls differently."""
    m = RangedModel()
    q, k, v = m.tensor(2, 6, 4, 3, 8), m.tensor(2, "n", 4, 8), m.tensor(2, "n", 4, 8)
    weights = m.Softmax(m.Mul(m.Einsum(q, k, equation=f"btkgd,bskd->{scores}"), 0.3))
    proto = m.proto(m.Einsum(weights, v, equation=f"{scores},bskd->btkgd"))
    with passlens.compile(proto, "cpu", "eager", dim_params={"n": "1..12"}, fallback=False) as program:
        assert any(problem.family == "attention" for problem in program.profile.runs[0].problems) == is_fused
        for size in (12, 1, 7):
            assert_agrees(program.run, session_of(proto), m.feeds_at(n=size))


def two_sinks(m):
    weights = m.Softmax(m.Concat(logits(m), m.input(3, 20, 2), axis=-1))
    return m.MatMul(m.Slice(weights, [0], [36], [-1]), m.input(3, 36, 8))


def also_returned(m):
    weights = m.Softmax(logits(m))
    return m.MatMul(m.input(3, 8, 35), m.Transpose(weights, perm=[0, 2, 1])), weights


def another_mask(m):
    before, after = (m.Less(m.input(35), 0.0) for _ in range(2))
    return m.MatMul(m.Where(after, 0.0, m.Softmax(m.Where(before, -1e4, logits(m)))), m.input(3, 35, 8))


LOOKALIKES = {
    "a shift along another axis": lambda m: m.MatMul(m.Softmax(shifted(m, logits(m), -2)), m.input(3, 35, 8)),
    "powers that are shifted along another axis": lambda m: spelt_out(m, -2),
    "a sum over the queries": lambda m: m.MatMul(m.input(3, 8, 20), m.Softmax(logits(m))),
    "two sinks": two_sinks,
    "a softmax over the heads": by_einsums("hid,hjd->ijh", -1, "ijh,hjd->hid", (3, 20, 16), (3, 35, 16), (3, 35, 8)),
    "rows that are cut anew": lambda m: m.MatMul(m.Softmax(m.Reshape(logits(m), [3, 35, 20])), m.input(3, 20, 8)),
    "weights that are an output": also_returned,
    "another mask afterwards": another_mask,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_left_alone(name):
    m = Model()
    output = LOOKALIKES[name](m)
    assert op_names(after(m, output, canonicalise_attention)) == op_names(after(m, output, lambda graph, _: graph))
    assert "attention" not in kernels(after(m, output))
