"""A verification that fails names the first kernel that diverges, and one that passes is not fooled."""

import json

import numpy as np
import pytest

import passlens
from passlens.profile.record import Verdict
from passlens.verify.verification import verify_program
from passlens_app.cli import main
from tests.support.graphs import Model
from tests.support.harness import TARGETS


def verified(proto, feeds, compiled=None, target="cpu", **options):
    """Returns the verification of a model. `compiled` stands for what a faulty compiler would make of it."""
    program = passlens.compile(compiled or proto, target=target, mode="eager", **options)
    return verify_program(proto, program, None, feeds)[0]


def layers(fault=False, scale=1.0):
    m = Model()
    x = m.Relu(m.linear(m.input(9, 24), 24, 40))
    x = (m.Sigmoid if fault else m.Abs)(m.Mul(m.linear(x, 40, 40), scale))
    return m, m.linear(m.Relu(m.linear(x, 40, 40)), 40, 8)


def test_the_kernel_that_computes_something_else_is_named():
    (m, y), (faulty, z) = layers(), layers(fault=True)
    verification = verified(m.proto(y), m.feeds, faulty.proto(z))
    assert verification.status is Verdict.FAILED
    assert verification.divergence.onnx_nodes[0] == "MatMul_3"


def test_a_kernel_that_is_wrongly_generated_is_named(monkeypatch):
    from passlens.ir.ops import Fn
    from passlens.kernels.scalars import Scalars

    apply = Scalars.apply
    monkeypatch.setattr(Scalars, "apply", lambda self, fn, *rest: apply(self, Fn.NEG if fn is Fn.ABS else fn, *rest))
    m, y = layers()
    found = verified(m.proto(y), m.feeds).divergence
    assert "Abs_6" in found.onnx_nodes
    assert "given its own inputs" in found.message


@pytest.mark.parametrize("target", TARGETS)
def test_overflow_is_named_and_its_remedy_works(target):
    m, y = layers(scale=5e4)
    found = verified(m.proto(y), m.feeds, target=target, precision="fp16").divergence
    assert {"Mul_5", "MatMul_7"} & set(found.onnx_nodes)
    assert "overflows fp16" in found.message
    assert "--precision bf16" in found.message
    assert verified(m.proto(y), m.feeds, target=target, precision="bf16").status is Verdict.PASSED


def fading(scale):
    """Builds layers with a small scale and no bias after it, so that every later value is as small."""
    m = Model()
    x = m.Abs(m.Mul(m.linear(m.input(9, 24), 24, 40), scale))
    return m, m.MatMul(m.Relu(m.MatMul(x, m.weights(40, 40))), m.weights(40, 8))


@pytest.mark.parametrize("target", TARGETS)
def test_underflow_is_named_and_its_remedy_works(target):
    m, y = fading(1e-9)
    y = m.Tanh(m.Mul(y, 1e9))  # the output itself is of an ordinary size
    found = verified(m.proto(y), m.feeds, target=target, precision="fp16").divergence
    assert "Mul_2" in found.onnx_nodes
    assert "underflows fp16" in found.message
    assert "--precision bf16" in found.message
    assert verified(m.proto(y), m.feeds, target=target, precision="bf16").status is Verdict.PASSED


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_no_precision_is_offered_for_values_too_small_for_float32(precision):
    m, y = fading(1e-41)
    message = verified(m.proto(y), m.feeds, precision=precision).divergence.message
    assert "underflows float32" in message
    assert "--precision" not in message


def test_a_model_that_underflows_its_own_fp16_is_told_so():
    m = Model()
    x = m.Mul(m.input(value=m.normal(9, 24).astype(np.float16)), np.float16(1e-7))
    y = m.MatMul(x, m.weights(24, 8).astype(np.float16))
    assert "Export the model" in verified(m.proto(y), m.feeds).divergence.message


def test_a_fault_among_small_float32_values_is_not_called_underflow():
    (m, y), (faulty, z) = fading(1e-9), fading(2e-9)
    assert "relative L2 error" in verified(m.proto(y), m.feeds, faulty.proto(z)).divergence.message


def test_both_commands_report_it(tmp_path, capsys):
    m, y = layers(scale=5e4)
    flags = [m.save(tmp_path / "m.onnx", y), "--target", "cpu", "--mode", "eager", "--precision", "fp16"]
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["verify", *flags])
    assert "overflows fp16" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["profile", *flags, "--json"])
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    assert run["verification"]["divergence"]["kernel"] in [kernel["name"] for kernel in run["kernels"]]


def log_of_softmax(shift):
    m = Model()
    x = m.input(value=np.array([[100, -100, 0], [1, 2, 3]], np.float32))
    return m.proto(m.Log(m.Softmax(m.Add(x, np.array([[0, shift, 0], [0, 0, 0]], np.float32))))), m.feeds


def test_a_finite_result_where_the_reference_underflows_is_compared_with_float64():
    proto, feeds = log_of_softmax(0)
    assert verified(proto, feeds).status is Verdict.PASSED
    assert verified(proto, feeds, log_of_softmax(-9)[0]).status is Verdict.FAILED


def quantised(kind, bias_share=1.0):
    """Builds a quantised model so deep that a few flips in its first layer change every element of the last."""
    m = Model()
    x = m.input(200, 300)
    for layer in range(10):
        weights, step = m.random.integers(-127, 128, (300, 300), np.int8), np.float32(0.0011)
        if kind == "dynamic":
            q, scale, zero = m.DynamicQuantizeLinear(x, outputs=3)
            x = m.Mul(m.Cast(m.MatMulInteger(q, weights, zero), to=1), m.Mul(scale, step))
        else:
            grid = np.float32(0.03), np.uint8(128)
            x = m.MatMul(m.DequantizeLinear(m.QuantizeLinear(x, *grid), *grid), m.DequantizeLinear(weights, step))
        x = m.Add(x, m.normal(300, scale=0.1) * np.float32(bias_share if layer == 4 else 1))
        x = m.LayerNormalization(x, np.ones(300, np.float32))
    return m.proto(x), m.feeds


@pytest.mark.parametrize("kind", ["dynamic", "qdq"])
def test_a_quantised_model_is_checked_kernel_by_kernel(kind):
    proto, feeds = quantised(kind)
    verification = verified(proto, feeds)
    assert verification.status is Verdict.PASSED, verification
    assert "with the reference's choices, the outputs agree" in verification.message
    assert verification.error > verification.outputs[0].limit  # the whole model's

    verification = verified(proto, feeds, quantised(kind, bias_share=0.5)[0])
    assert verification.status is Verdict.FAILED
    fifth_layer = [node.name for node in proto.graph.node][len(proto.graph.node) * 4 // 10 : len(proto.graph.node) // 2]
    assert set(verification.divergence.onnx_nodes) & set(fifth_layer)
