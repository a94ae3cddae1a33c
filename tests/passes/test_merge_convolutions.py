"""Convolutions that share an input are merged, and average pools change places with 1x1 convolutions."""

import functools

import numpy as np
import pytest

import passlens
from passlens.ir import ops, views
from passlens.passes.conv.merge_convolutions import merge_convolutions
from passlens.passes.conv.reorder_pools import reorder_pools
from tests.support.conv_graphs import conv, inception, transition
from tests.support.graphs import Model
from tests.support.harness import TARGETS, Case, check
from tests.support.passes import after


def shapes(graph, kind):
    """Returns the shape of the image that each op of this kind reads, with its result's channels."""
    return [(node.inputs[0].shape[1:], node.shape[1]) for node in graph.nodes if isinstance(node.op, kind)]


def filters(graph):
    return sorted(count for _, count in shapes(graph, ops.Conv))


ACTIVATIONS = {
    "relu": lambda m, x: m.Relu(x),
    "silu": lambda m, x: m.Mul(x, m.Sigmoid(x)),
    "relu6": lambda m, x: m.Clip(x, 0.0, 6.0),
    "leaky": lambda m, x: m.LeakyRelu(x, alpha=0.1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_three_branches_start_with_one_convolution(name):
    m = Model()
    graph = after(m, inception(m, ACTIVATIONS[name]), reorder_pools, merge_convolutions)
    assert filters(graph) == [8, 16, 16, 16, 64, 64]
    assert shapes(graph, views.Window) == [((16, 9, 8), 16)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("build", [functools.partial(inception, count_include_pad=1), transition])
def test_the_result_is_right(build, target):
    check(Case(build), target, precision="fp16")


def siblings(m, second, reader=lambda m, x: conv(m, x, 16, 8)):
    x = m.Relu(m.input(1, 8, 5, 5))
    return [conv(m, m.LeakyRelu(conv(m, x, 8, 16), alpha=0.1), 16, 8), reader(m, second(m, x))]


@pytest.mark.parametrize(
    "build",
    [
        lambda m: siblings(m, lambda m, x: m.LeakyRelu(conv(m, x, 8, 16), alpha=0.2)),
        lambda m: siblings(m, lambda m, x: conv(m, x, 8, 16, 3)),
        lambda m: siblings(m, lambda m, x: conv(m, x, 8, 16, strides=[2, 2])),
        lambda m: siblings(m, lambda m, x: conv(m, x, 8, 16), lambda m, x: m.Add(x, m.input(1, 16, 5, 5))),
        lambda m: siblings(m, lambda m, x: conv(m, x, 8, 16), lambda m, x: x),
    ],
    ids=["another activation", "other taps", "another stride", "a residual", "an output"],
)
def test_other_siblings_stay_apart(build):
    m = Model()
    assert max(filters(after(m, build(m), merge_convolutions))) == 16


@pytest.mark.parametrize(
    ("attributes", "convolved"),
    [({}, (32, 4, 4)), ({"kernel_shape": [3, 3]}, (32, 4, 3)), ({"pads": [1] * 4, "count_include_pad": 1}, (32, 9, 8))],
    ids=["2x2", "3x3", "padding would miss the bias"],
)
def test_a_pool_that_shrinks_the_image_goes_first(attributes, convolved):
    m = Model()
    assert shapes(after(m, transition(m, **attributes), reorder_pools), ops.Conv) == [(convolved, 16)]


@pytest.mark.parametrize("is_constant", [True, False])
def test_an_infinite_weight_meets_the_mean_and_not_its_terms(is_constant):
    m = Model()
    x = m.input(value=np.tile(np.float32([[3, -1], [-1, 3]]), (1, 2, 2, 2)))
    filters = np.float32([np.inf, 1]).reshape(1, 2, 1, 1)
    pooled = m.AveragePool(x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    model = m.proto(m.Conv(pooled, filters if is_constant else m.input(value=filters)))
    (result,) = passlens.compile(model, "cpu", "eager").run(m.feeds).values()
    assert np.isposinf(result).all()


@pytest.mark.parametrize("target", TARGETS)
def test_pools_of_a_half_type_are_reordered(target):
    def build(m):
        x = m.Relu(m.input(value=m.normal(1, 32, 8, 8, dtype=np.float16)))
        y = m.Conv(m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4), m.weights(16, 32, 1, 1).astype(np.float16))
        return m.AveragePool(
            m.Conv(m.Relu(y), m.weights(8, 16, 1, 1).astype(np.float16)), kernel_shape=[2, 2], strides=[2, 2]
        )

    names = [problem.name for problem in check(Case(build), target).problems]
    assert "conv 1x4x4x16 k8 1x1" in names and "average pool 1x16x8x8 3x3" in names
