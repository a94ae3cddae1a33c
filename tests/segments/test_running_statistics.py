"""ONNX Runtime overwrites the running statistics of a batch norm in training mode. No result may depend on that."""

import numpy as np
import pytest

import passlens
from passlens.verify.reference.session import reference_outputs
from tests.support.graphs import Model


def norm_with_shared_constants(m, x):
    zeros, ones = m.constant(np.zeros(8, np.float32)), m.constant(np.ones(8, np.float32))
    mode = {"training_mode": 1, "outputs": 3} if m.opset >= 14 else {"outputs": 5}
    return m.BatchNormalization(x, ones, zeros, zeros, ones, **mode)[:3]


def expected(x):
    mean, variance = x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)
    return [(x - mean) / np.sqrt(variance + 1e-5), 0.1 * mean.ravel(), 0.9 + 0.1 * variance.ravel()]


@pytest.mark.parametrize("opset", [7, 17])
def test_every_run_of_a_host_segment_gives_the_same_right_result(opset):
    m = Model(opset)
    x = m.normal(4, 8, 16) + 1
    with passlens.compile(m.proto(*norm_with_shared_constants(m, m.input(value=x))), "cpu", "eager") as program:
        for _ in range(3):
            for actual, right in zip(program.run(m.feeds).values(), expected(x), strict=True):
                np.testing.assert_allclose(actual, right, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_constant", [False, True])
def test_the_reference_is_right_too(is_constant):
    m = Model()
    x = m.normal(4, 8, 16) + 1
    _, outputs = reference_outputs(
        m.proto(*norm_with_shared_constants(m, x if is_constant else m.input(value=x))), m.feeds
    )
    for actual, right in zip(outputs.values(), expected(x), strict=True):
        np.testing.assert_allclose(actual, right, rtol=1e-4, atol=1e-5)
