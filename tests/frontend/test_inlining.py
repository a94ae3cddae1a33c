"""A function's default attributes apply wherever Passlens inlines it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import passlens
from passlens.verify.example import make_example
from passlens.verify.reference.answers import References
from tests.quantising.models import quantised
from tests.support.graphs import Model

# The function that is called, the call's attributes, and the slope that they give.
CALLS = [("Leaky", {}, 0.5), ("Leaky", {"slope": 0.125}, 0.125), ("WithDefault", {}, 0.25), ("WithoutDefault", {}, 0.5)]


def function(name, node, passed_as, default, opset=21):
    """Returns a function of one node, to which it passes its own attribute `slope`."""
    node.attribute.append(onnx.AttributeProto(name=passed_as, ref_attr_name="slope", type=onnx.AttributeProto.FLOAT))
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    required, defaults = ([], [helper.make_attribute("slope", default)]) if default else (["slope"], [])
    return helper.make_function("local", name, ["x"], ["y"], [node], opsets, required, defaults)


def with_functions(proto):
    proto.functions.append(function("Leaky", helper.make_node("LeakyRelu", ["x"], ["y"]), "alpha", 0.5))
    for name, default in ("WithDefault", 0.25), ("WithoutDefault", None):
        proto.functions.append(
            function(name, helper.make_node("Leaky", ["x"], ["y"], domain="local"), "slope", default)
        )
    return proto


@pytest.mark.parametrize(("name", "attributes", "slope"), CALLS)
def test_the_float64_reference(name, attributes, slope):
    m = Model(21)
    x = m.Leaky(m.input(value=np.float32([-1, 2])), domain="local", slope=0.75)
    proto = with_functions(m.proto(getattr(m, name)(x, domain="local", **attributes)))
    example = make_example(proto, passlens.compile(proto, "cpu", "eager").inputs, m.feeds)
    (actual,) = References(example).in_float64().outputs.values()
    assert actual.tolist() == [-0.75 * slope, 2]


@pytest.mark.parametrize(("name", "attributes", "slope"), CALLS)
def test_a_quantised_model(tmp_path, name, attributes, slope):
    m = Model(21)
    product = m.MatMul(m.input(value=np.ones((1, 128), "f4"), name="x"), np.full((128, 32), -1 / 128, "f4"))
    onnx.save(with_functions(m.proto(getattr(m, name)(product, domain="local", **attributes))), tmp_path / "float.onnx")
    quantised(tmp_path / "float.onnx", None, tmp_path / "int4.onnx", "int4")
    (actual,) = onnxruntime.InferenceSession(tmp_path / "int4.onnx").run(None, m.feeds)
    np.testing.assert_allclose(actual, -slope, rtol=1e-3)


def agrees_when_quantised(proto, feeds, folder):
    onnx.save(proto, folder / "float.onnx")
    quantised(folder / "float.onnx", None, folder / "int4.onnx", "int4")
    expected, actual = (onnxruntime.InferenceSession(folder / x).run(None, feeds) for x in ("float.onnx", "int4.onnx"))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def exact_in_four_bits(m):
    """Builds a matmul that stays exact with 4-bit weights, and with the 8-bit activations that ONNX Runtime takes."""
    weights = m.random.choice(np.float32([0, -0.125]), (128, 32))
    return m.MatMul(m.input(value=m.random.choice(np.float32([-1, 1]), (1, 128))), weights)


@pytest.mark.parametrize("is_in_a_branch", [False, True])
def test_a_function_of_an_older_opset_is_quantised(tmp_path, is_in_a_branch):
    m = Model(18)
    y = exact_in_four_bits(m)

    if is_in_a_branch:
        proto = m.proto(m.in_a_branch(lambda inner: inner.Leaky(y, domain="local")))
        proto.opset_import.append(helper.make_opsetid("local", 1))
    else:
        proto = m.proto(m.Leaky(y, domain="local"))
    proto.functions.append(function("Leaky", helper.make_node("LeakyRelu", ["x"], ["y"]), "alpha", 0.5, opset=16))
    agrees_when_quantised(proto, m.feeds, tmp_path)


def test_a_group_norm_keeps_its_scale_for_each_group_at_a_later_opset(tmp_path):
    m = Model(18)
    image = m.Reshape(exact_in_four_bits(m), [1, 4, 8])
    proto = m.proto(m.GroupNormalization(image, m.normal(2), m.normal(2), num_groups=2, epsilon=0.3))
    agrees_when_quantised(proto, m.feeds, tmp_path)
