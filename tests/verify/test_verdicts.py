"""A right result is not blamed for the reference's faults, a wrong one is still caught, and no check passes empty."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import passlens
from passlens.frontend.importer import import_graph
from passlens.frontend.model_file import open_model
from passlens.ir.evaluate import evaluate_graph
from passlens.options import Precision
from passlens.profile.record import Verdict
from passlens.verify.compare import check_output
from passlens.verify.example import make_example
from passlens.verify.verification import verify_outputs, verify_program
from tests.support.graphs import Model


def judged(m, outputs, spoil=None, precision=Precision.NATIVE):
    """Returns the verdict on the model's IR, evaluated by NumPy. `spoil` changes the results first."""
    proto = m.proto(*([outputs] if isinstance(outputs, str) else outputs))
    graph = import_graph(open_model(proto), {name: x.shape for name, x in m.feeds.items()})
    results = {name: spoil(x.copy()) if spoil else x for name, x in evaluate_graph(graph, m.feeds).items()}
    example = make_example(proto, {name: node.type for name, node in graph.inputs.items()}, m.feeds)
    return verify_outputs(example, None, results, precision, None)


def with_nan(m):
    values = m.normal(6, 9)
    values[::2, 4] = np.nan
    return m.input(value=values)


SAME = {"auto_pad": "SAME_UPPER"}
OPEN_OR_MISREAD = {
    "unsorted": (17, lambda m: m.TopK(m.input(4, 200), [9], outputs=2, sorted=0)),
    "integer resize": (
        17,
        lambda m: m.Resize(
            m.input(value=m.random.integers(0, 256, (1, 3, 5, 5), "u1")), "", "", [1, 3, 7, 9], mode="linear"
        ),
    ),
    "old hardmax": (12, lambda m: m.Hardmax(m.input(value=m.normal(1, 2, 3, 4, dtype=float)), axis=2)),
    "bfloat16": (17, lambda m: m.Gemm(*(m.input(value=m.normal(8, 8, dtype=ml_dtypes.bfloat16)) for _ in range(2)))),
    "squeeze": (17, lambda m: m.Squeeze(m.input(1, 3, 1), np.zeros(0, np.int64))),
    "dilated pool": (17, lambda m: m.MaxPool(m.input(1, 2, 9, 8), kernel_shape=[2, 3], dilations=[4, 2], **SAME)),
    "dilated conv": (17, lambda m: m.Conv(m.input(1, 2, 9, 8), m.weights(3, 2, 3, 3), dilations=[2, 2], **SAME)),
    "sparse pool": (17, lambda m: m.AveragePool(m.input(1, 2, 12, 8), kernel_shape=[1, 2], strides=[4, 4], **SAME)),
    "sparse conv": (17, lambda m: m.Conv(m.input(1, 2, 12, 8), m.weights(3, 2, 1, 1), strides=[4, 4], **SAME)),
    "sparse transposed conv": (
        17,
        lambda m: m.ConvTranspose(m.input(1, 2, 4, 4), m.weights(2, 3, 1, 4), m.normal(3), strides=[3, 3], **SAME),
    ),
    "argmax of nan": (18, lambda m: [m.ArgMax(with_nan(m), axis=1), m.ArgMin(with_nan(m), axis=1), m.Neg(m.input(2))]),
    "pool of nan": (17, lambda m: m.MaxPool(m.Reshape(with_nan(m), [1, 6, 9]), kernel_shape=[2])),
    "nearest by sizes": (17, lambda m: m.Resize(m.input(1, 1, 10, 14), "", "", [1, 1, 6, 20], nearest_mode="floor")),
    "nearest by scales": (17, lambda m: m.Resize(m.input(1, 1, 9), "", [1.0, 1.0, 0.6], nearest_mode="floor")),
    "equal indices": (
        17,
        lambda m: m.ScatterND(m.input(9, 16), m.input(value=m.random.integers(0, 9, (99_000, 1))), m.input(99_000, 16)),
    ),
    "overflow": (17, lambda m: m.ReduceProd(m.input(value=np.int32([[70001, 70003], [3, 5]])), axes=[1])),
    "long mean": (17, lambda m: m.ReduceMean(m.input(value=np.full((400_000, 3), 0.1, np.float32)), axes=[0])),
    "long mean of an image": (
        17,
        lambda m: m.ReduceMean(m.Abs(m.Conv(m.input(1, 1, 1500, 1500), np.zeros((1, 1, 1, 1), "f4"), [0.1]))),
    ),
}


@pytest.mark.parametrize("name", OPEN_OR_MISREAD)
def test_a_right_result_passes_and_a_wrong_one_does_not(name):
    opset, build = OPEN_OR_MISREAD[name]
    m = Model(opset)
    outputs = build(m)
    verification = judged(m, outputs)
    assert verification.status is Verdict.PASSED, verification.message
    assert judged(m, outputs, lambda x: (x + 2).astype(x.dtype)).status is Verdict.FAILED


def test_the_verdict_says_why_the_reference_was_not_taken_as_it_is():
    def message(name):
        m = Model(OPEN_OR_MISREAD[name][0])
        return judged(m, OPEN_OR_MISREAD[name][1](m)).message

    assert "leaves open the order in which 'TopK_0'" in message("unsorted")
    assert "itself off by" in message("long mean")
    assert "the references disagree" in message("overflow")


def test_an_ill_conditioned_model_is_inconclusive():
    m = Model()
    y = m.Sub(m.Add(m.input(value=m.normal(500)), 1e5), 1e5)
    exact = m.feeds["x0"]
    assert judged(m, y, lambda x: 2 * exact - x).status is Verdict.INCONCLUSIVE  # as far off, on the other side
    assert judged(m, y, lambda x: x + 0.1).status is Verdict.FAILED


def choosing(shift=0.0):
    m = Model()
    scores = m.Add(m.linear(m.input(600, 64), 64, 16), np.float32([shift] + [0] * 15))
    _, experts = m.TopK(m.Softmax(scores), [2], outputs=2)
    mixed = m.ReduceSum(m.Gather(m.normal(16, 8), experts), [1])
    return m.proto(m.ArgMax(scores, axis=1), m.Greater(scores, 0.0), mixed), m.feeds


def test_a_near_tie_may_fall_either_way_and_no_other_choice():
    proto, feeds = choosing()
    right, wrong = (passlens.compile(x, "cpu", "eager", "bf16") for x in (proto, choosing(shift=1.0)[0]))
    verification, _ = verify_program(proto, right, None, feeds)
    assert verification.status is Verdict.PASSED, verification.message
    assert "near ties" in verification.message
    assert verify_program(proto, wrong, None, feeds)[0].status is Verdict.FAILED


def test_unspecified_behaviour_is_canonicalised_for_a_quantised_model_too():
    m, grid = Model(21), (np.float32(0.001), np.int16(0))
    proto = m.proto(
        *m.TopK(m.DequantizeLinear(m.QuantizeLinear(m.input(4, 200), *grid), *grid), [9], outputs=2, sorted=0)
    )
    assert verify_program(proto, passlens.compile(proto, "cpu", "eager"), None, m.feeds)[0].status is Verdict.PASSED


def test_a_true_tie_must_be_broken_rightly():
    m = Model()
    x = m.Mul(m.input(40, 8), 0.3)
    assert judged(m, m.ArgMax(m.Concat(x, x, axis=1), axis=1), lambda first: first + 8).status is Verdict.FAILED
    assert judged(m, m.Equal(x, m.ReduceMax(x, axes=[1])), np.zeros_like, Precision.BF16).status is Verdict.FAILED


def test_one_choice_that_hinges_on_a_near_tie_is_inconclusive():
    m = Model()
    chosen = m.ArgMax(m.Mul(m.input(value=np.float32([1, 1.0001, 0.5])), 3.0))
    assert judged(m, chosen, lambda x: x * 0, Precision.FP16).status is Verdict.INCONCLUSIVE
    assert judged(m, chosen, lambda x: x * 2, Precision.FP16).status is Verdict.FAILED


def test_nothing_but_nan_is_no_pass():
    m = Model()
    x = m.input(value=np.full((3, 4), np.nan, np.float32))
    for output in (m.Relu(m.linear(x, 4, 4)), m.Cast(m.IsNaN(x), to=TensorProto.INT32)):
        verification = judged(m, output)
        assert (verification.status, verification.empty) == (Verdict.NOT_RUN, True)
    assert judged(m, [m.Neg(x), m.Neg(m.input(3))]).status is Verdict.INCONCLUSIVE


def test_nothing_but_nan_is_no_pass_for_a_model_in_segments():
    m = Model()
    proto = m.proto(m.Det(m.linear(m.input(value=np.full((4, 4), np.nan, np.float32)), 4, 4)))
    assert verify_program(proto, passlens.compile(proto, "cpu", "eager"), None, m.feeds)[0].empty


def test_inputs_that_no_reference_takes_are_no_pass():
    m = Model()
    verification = judged(m, m.Gather(m.normal(5, 3), m.input(value=np.array([7]))))
    assert (verification.status, verification.empty) == (Verdict.NOT_RUN, True)
    assert "out of data bounds" in verification.message


def test_a_partial_result_is_not_compared_with_its_nodes_whole_result():
    def scaled_mean(factor):
        m = Model()
        return m.proto(m.Mul(m.ReduceMean(m.Abs(m.input(1, 3, 300, 400))), factor)), m.feeds

    proto, feeds = scaled_mean(1.5)
    program = passlens.compile(scaled_mean(2.0)[0], "cpu", "eager")
    assert len(program.profile.runs[0].problems) == 2
    assert "Mul_2" in verify_program(proto, program, None, feeds)[0].divergence.onnx_nodes


@pytest.mark.parametrize("scale", [1.0, 1e200, 1e-200])
def test_a_large_output_is_measured_as_one_though_it_is_taken_in_blocks(scale):
    expected = np.random.default_rng(0).standard_normal(300_000) * np.linspace(1, 50, 300_000)
    actual = expected + 1e-4
    actual[-1] += 0.5
    typical = np.sqrt(np.mean(expected**2))
    error, worst = np.linalg.norm(actual - expected) / np.linalg.norm(expected), 0.5001 / (abs(expected[-1]) + typical)
    actual, expected = (np.append(x * scale, [np.nan, np.inf]) for x in (actual, expected))
    check = check_output("y", actual, expected, 1e-4)
    assert "has an element" in check.problem and check.relative_l2 == pytest.approx(error)
    assert check.worst_element == pytest.approx(worst)
    actual[-1] = -np.inf
    assert "in 1 other places" in check_output("y", actual, expected, 1e-4).problem
