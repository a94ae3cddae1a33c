"""Odd numbers of channels are padded, from the convolutions that compute them to those that read them."""

import numpy as np
import pytest

from passlens.ir import ops
from passlens.ir.evaluate import evaluate_graph
from passlens.passes.conv import align_channels
from tests.support.conv_graphs import conv, split_block
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, Case, check
from tests.support.passes import after


@pytest.fixture(autouse=True)
def small_graphs_are_worth_it(monkeypatch):
    monkeypatch.setattr(align_channels, "_LEAST_WORK", 1)


def between(op, channels=20, read=None):
    """Builds an op between two convolutions."""
    return lambda m: conv(m, op(m, conv(m, m.input(2, 8, 6, 5), 8, channels)), read or channels, 8, 3, pads=[1] * 4)


def ghost(m, x):
    """Joins an image with a depthwise convolution of it, and adds a shortcut that has to be cut alike."""
    joined = m.Concat(x, m.Conv(x, m.weights(20, 1, 3, 3), group=20, pads=[1] * 4), axis=1)
    return m.Add(joined, conv(m, x, 20, 40))


def normalised_channels(m, x):
    return m.Sub(x, m.ReduceMean(x, axes=[1]))


def returned(m):
    x = m.Relu(conv(m, m.input(2, 8, 6, 5), 8, 20))
    return [x, conv(m, x, 20, 8)]


# Each graph, and the channels that its convolutions read after the first.
GRAPHS = {
    "split": (split_block, [16, 16, 48]),
    "ghost": (between(ghost, read=40), [24, 24, 48]),
    "squeeze and excite": (between(lambda m, x: m.Mul(x, conv(m, m.GlobalAveragePool(x), 20, 20))), [24, 24]),
    "resize": (between(lambda m, x: m.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")), [24]),
    "a bound for each channel": (between(lambda m, x: m.Max(x, m.normal(20, 1, 1))), [24]),
    "a mean over the channels": (between(normalised_channels), [24]),
    "an output": (returned, [24]),
    "a softmax": (between(lambda m, x: m.Softmax(x, axis=1)), [20]),
    "a model input": (between(lambda m, x: m.Add(x, m.input(2, 20, 6, 5))), [20]),
    "a part of three channels": (between(lambda m, x: m.Slice(x, [3], [20], [1]), read=17), [17]),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_channels_are_padded_where_that_is_free(name):
    build, expected = GRAPHS[name]
    m = Model()
    graph = after(m, build(m), align_channels.align_channels, precision="fp16")
    assert [node.inputs[0].shape[1] for node in graph.nodes if isinstance(node.op, ops.Conv)][1:] == expected


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["ghost", "resize"])
def test_the_result_is_right(name, target):
    check(Case(GRAPHS[name][0]), target, precision="fp16")


def test_an_infinity_stays_one():
    m = Model()
    image = m.normal(1, 8, 4, 4)
    image[0, 0, 1, 1] = np.inf
    hidden = m.Conv(m.input(value=image), np.abs(m.weights(20, 8, 1, 1)))
    graph = after(m, m.Conv(hidden, np.abs(m.weights(8, 20, 1, 1))), align_channels.align_channels, precision="fp16")
    (result,) = evaluate_graph(graph, m.feeds).values()
    assert np.isposinf(result[0, :, 1, 1]).all() and np.isfinite(result).sum() == result.size - 8
