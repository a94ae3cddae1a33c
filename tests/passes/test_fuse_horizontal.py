"""Matmuls that read the same input are merged into one."""

import pytest

from passlens.ir import ops
from passlens.passes import pipeline
from tests.support.graphs import Model
from tests.support.passes import after


def test_projections_of_one_input_merge_with_their_biases():
    m = Model()
    x = m.input(5, 16)
    q, k, v = m.linear(x, 16, 8), m.MatMul(x, m.weights(16, 8)), m.linear(x, 16, 24)
    graph = after(m, [m.MatMul(q, m.Transpose(k)), m.Softmax(v)], pipeline.fuse_horizontal)
    assert [node.shape for node in graph.nodes if isinstance(node.op, ops.Dot)] == [(5, 40), (5, 5)]


@pytest.mark.parametrize(
    ("read", "widths"),
    [(lambda m, v: [], [16, 24]), (lambda m, v: [m.Relu(v)], [16, 24]), (lambda m, v: [m.Softmax(v)], [40])],
    ids=["by nothing", "by an epilogue", "by another kernel"],
)
def test_a_returned_projection_merges_only_if_another_kernel_reads_it(read, widths):
    m = Model()
    x = m.input(5, 16)
    q, k, v = m.linear(x, 16, 8), m.linear(x, 16, 8), m.linear(x, 16, 24)
    graph = after(m, [m.Softmax(q), m.Softmax(k), v, *read(m, v)], pipeline.fuse_horizontal)
    assert [node.shape[1] for node in graph.nodes if isinstance(node.op, ops.Dot)] == widths


def spelt_out_gelu(m, x):
    inner = m.Mul(m.Add(x, m.Mul(m.Mul(m.Mul(x, x), x), 0.044715)), 0.7978846)
    return m.Mul(m.Mul(x, 0.5), m.Add(m.Tanh(inner), 1.0))


def rms_norm(m, x):
    return m.Div(x, m.Sqrt(m.ReduceMean(m.Mul(x, x), axes=[1])))


@pytest.mark.parametrize(("follow", "widths"), [(spelt_out_gelu, [16, 24]), (rms_norm, [40])])
def test_a_projection_keeps_an_activation_that_reads_it_several_times(follow, widths):
    m = Model()
    x = m.input(5, 16)
    q, k, inner = m.linear(x, 16, 8), m.linear(x, 16, 8), m.linear(x, 16, 24)
    graph = after(m, [m.Softmax(q), m.Softmax(k), follow(m, inner)], pipeline.fuse_horizontal)
    assert [node.shape[1] for node in graph.nodes if isinstance(node.op, ops.Dot)] == widths
