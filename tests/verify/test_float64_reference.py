"""The float64 reference also covers the norms for which ONNX Runtime has only float32 kernels."""

import numpy as np
import pytest
from onnx import helper

import passlens
from passlens.verify.example import make_example
from passlens.verify.reference.answers import References
from tests.support.graphs import Model


@pytest.mark.parametrize(
    ("opset", "groups", "scales"), [(11, None, 4), (18, 2, 2), (21, 1, 4)], ids=["instance", "by group", "by channel"]
)
def test_a_large_norm_is_exact(opset, groups, scales):
    m = Model(opset)
    x, scale, bias = np.maximum(m.normal(1, 4, 500, 1000), 0), m.normal(scales), m.normal(scales)
    if groups:
        result = m.GroupNormalization(m.input(value=x), scale, bias, num_groups=groups, epsilon=0.01)
    else:
        result = m.InstanceNormalization(m.input(value=x), scale, bias, epsilon=0.01)
    proto = m.proto(result)

    parts = x.astype(np.float64).reshape(groups or 4, -1)
    standard = (parts - parts.mean(1, keepdims=True)) / np.sqrt(parts.var(1, keepdims=True) + 0.01)
    expected = (standard.reshape(scales, -1) * scale[:, None] + bias[:, None]).reshape(x.shape)
    example = make_example(proto, passlens.compile(proto, "cpu", "eager").inputs, m.feeds)
    np.testing.assert_allclose(References(example).in_float64().outputs[result], expected, rtol=1e-6, atol=1e-7)


def in_a_branch(m, x):
    return m.proto(m.in_a_branch(lambda inner: inner.InstanceNormalization(x, np.ones(2, "f4"), np.zeros(2, "f4"))))


def in_a_function(m, x):
    proto = m.proto(m.Norm(x, np.ones(2, "f4"), np.zeros(2, "f4"), domain="local"))
    body = [helper.make_node("InstanceNormalization", ["x", "s", "b"], ["y"])]
    proto.functions.append(helper.make_function("local", "Norm", ["x", "s", "b"], ["y"], body, proto.opset_import))
    return proto


@pytest.mark.parametrize(("wrapped", "opset"), [(in_a_branch, 21), (in_a_branch, 13), (in_a_function, 21)])
def test_a_norm_in_a_body_is_exact_too(wrapped, opset):
    m = Model(opset)
    x = m.normal(1, 2, 200_000) + np.float32(100)
    proto = wrapped(m, m.input(value=x))
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(2, keepdims=True)) / np.sqrt(exact.var(2, keepdims=True) + 1e-5)
    example = make_example(proto, passlens.compile(proto, "cpu", "eager").inputs, m.feeds)
    (actual,) = References(example).in_float64().outputs.values()
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)
