"""Operators, kinds of fault and small networks against the reference, and a share of ONNX's node tests."""

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto

import passlens
from passlens.frontend.operators import supported_operators
from tests.support import node_tests
from tests.support.graphs import Model
from tests.support.harness import MODES, TARGETS, check
from tests.support.imported import assert_as_onnx_runtime, built, each
from tests.support.operator_cases import FAULTS, NETWORKS, OPERATORS


def runs(cases):
    return [pytest.param(case, x, id=f"{name}-{x}") for name, case in cases.items() for x in case.precisions]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("case", "precision"), runs(OPERATORS))
def test_operator(case, precision, target):
    check(case, target, "eager", precision)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("case", "precision"), runs(FAULTS))
def test_kind_of_fault(case, precision, target, mode, cache):
    check(case, target, mode, precision, cache=cache)


@pytest.mark.parametrize(("target", "mode"), [*((target, "eager") for target in TARGETS), ("cpu", "balanced")])
@pytest.mark.parametrize(("case", "precision"), runs(NETWORKS))
def test_network(case, precision, target, mode, cache):
    check(case, target, mode, precision, cache=cache)


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "interpreter"])
def test_a_tensor_of_more_than_2_to_the_31_elements(target):
    if psutil.virtual_memory().available < 6 << 30:
        pytest.skip("needs 6 GiB of free memory")
    m = Model()
    rows, columns = (m.random.integers(0, 100, shape, np.uint8) for shape in [(33000, 1), (66000,)])
    table = m.Add(m.input(value=rows), m.input(value=columns))
    # Two readers, so that the table is stored.
    picked = m.Gather(m.Reshape(table, [-1]), m.input(value=[2**31 + 5, -1]))
    outputs = picked, m.Cast(m.Slice(table, [-2], [33000]), to=TensorProto.INT32)
    program = passlens.compile(m.proto(*outputs), target=target, mode="eager")
    ends, last_rows = program.run(m.feeds).values()
    program.close()
    assert program.profile.runs[0].arena_bytes > 2**31
    row, column = divmod(2**31 + 5, 66000)
    assert ends.tolist() == [rows[row, 0] + columns[column], rows[-1, 0] + columns[-1]]
    np.testing.assert_array_equal(last_rows, rows[-2:] + columns)


def test_the_steps_of_a_recurrence_share_their_kernels():
    m = Model()
    y = m.LSTM(m.input(100, 1, 8), m.normal(1, 32, 8), m.normal(1, 32, 8), hidden_size=8)
    (run,) = passlens.compile(m.proto(y), target="interpreter", mode="eager").profile.runs
    assert len(run.launches) > 100
    assert len(run.problems) < 15


def test_at_least_150_operators():
    assert len(supported_operators()) >= 150


@pytest.mark.parametrize(("target", "stride"), [(target, 19 if target == "cpu" else 41) for target in TARGETS])
def test_a_share_of_the_node_tests(target, stride):
    """scripts/run_node_tests.py runs them all."""
    allowed = ("passed", "refused") if target == "cpu" else ("passed", "refused", "rounding")
    results = {name: node_tests.run(name, target) for name in list(node_tests.plain_tests())[::stride]}
    assert not {name: result for name, result in results.items() if result[0] not in allowed}
    assert sum(outcome == "passed" for outcome, _ in results.values()) > 0.85 * len(results)


@pytest.mark.parametrize("name", ["attention_4d_causal_fp16", "attention_4d_gqa_with_past_and_present_fp16"])
def test_half_attention_of_few_queries_is_within_a_step(name):
    assert node_tests.run(name, "interpreter") == ("passed", "")


@pytest.mark.parametrize("name", ["not_2d", "unique_sorted_with_axis", "sequence_insert_at_back", "string_concat"])
def test_node_tests_that_need_the_host(name):
    """scripts/run_hosted_node_tests.py runs them all."""
    assert node_tests.run(name, "cpu")[0] == "refused"
    assert node_tests.run(name, "cpu", fallback=True) == ("passed", "")


def test_the_backend_compiles_again_for_other_shapes_only():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[N] x, int64[2] s) => (float[A, B] y) { y = Reshape(x, s) }'
    )
    prepared, x = passlens.backend.prepare(model), np.arange(6, dtype=np.float32)
    assert prepared.run([x, np.array([2, 3])])["y"].shape == (2, 3)
    first = prepared.program
    np.testing.assert_array_equal(prepared.run({"x": -x, "s": np.array([2, 3])})[0], -x.reshape(2, 3))
    assert prepared.program is first
    assert prepared.run([x, np.array([3, 2])])[0].shape == (3, 2)
    with pytest.raises(passlens.Error, match="exactly these inputs: x, s"):
        prepared.run([x])
    np.testing.assert_array_equal(passlens.backend.run_node(onnx.helper.make_node("Neg", ["a"], ["b"]), [x])[0], -x)


def deformed(m, space=(6, 7), taps=(3, 2), result=(4, 6), groups=1, offset_groups=1, masked=False, **attributes):
    count = offset_groups * np.prod(taps)
    inputs = [m.input(2, 6, *space), m.weights(4, 6 // groups, *taps), m.input(2, count * len(space), *result)]
    optional = [m.normal(4), m.input(2, count, *result)] if masked else []
    return m.DeformConv(*inputs, *optional, group=groups, offset_group=offset_groups, **attributes)


@each(
    {},
    {"groups": 2, "offset_groups": 3, "masked": True},
    {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 0, 2, 1], "result": (4, 5), "offset_groups": 2},
)
def test_deformable_convolution(options):
    assert_as_onnx_runtime(*built(deformed, **options))
