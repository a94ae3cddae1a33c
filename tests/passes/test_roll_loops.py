"""A pointwise recurrence is one launch, and so are the like parts of a long concatenation."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import passlens
from passlens.ir.evaluate import evaluate_graph
from passlens.ir.recurrence import Keeps, Recurrence, states_and_sequences
from passlens.ir.types import DType
from passlens.kernels.counts import count
from passlens.kernels.problems import find_problems
from passlens.passes.loops import roll_loops
from passlens.passes.simplify.eliminate_common_subexpressions import eliminate_common_subexpressions
from tests.support.graphs import Model
from tests.support.harness import GPU_TARGETS, TARGETS, Case, check
from tests.support.loop_graphs import embeddings, gated_cell, selective_scan, stacked_states, unrolled_mamba
from tests.support.passes import after, kernels, op_names
from tests.support.ranged_graphs import RangedModel, assert_agrees, session_of


def rolled(build, **options):
    """Returns the graph after the pass, which has been checked against the graph before it."""
    m = Model(21)
    return after(m, build(m, **options), eliminate_common_subexpressions, roll_loops.roll_loops)


def scans(graph):
    return [(node.inputs[-1].shape[0], node.op.keeps) for node in graph.nodes if isinstance(node.op, Recurrence)]


def rows_of(m, steps, *shape):
    x = m.input(steps, *shape)
    return [m.Gather(x, step) for step in range(steps)]


def moving_average(m, steps=70):
    state = m.input(5, 3)
    for row in rows_of(m, steps, 5, 3):
        state = m.Add(m.Mul(state, 0.9), row)
    return state


def backward_scan(m):
    body = Model(m.opset, prefix="body_")
    state = body.Max(body.Mul(body.input(4, 6, name="state"), 0.5), body.LeakyRelu(body.input(4, 6, name="row")))
    graph = body.proto(state, body.Identity(state)).graph
    for output in graph.output:
        output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    directions = {"scan_input_directions": [1], "scan_input_axes": [1]}
    return m.Scan(m.input(4, 6), m.input(4, 13, 6), body=graph, num_scan_inputs=1, outputs=2, **directions)


def rwkv(m, steps=12):
    """Builds RWKV's attention. A running maximum scales two sums, and each output reads the states before its step."""
    decay, outputs = m.constant(-np.abs(m.normal(7))), []
    top, above, below = m.input(2, 7), m.input(2, 7), m.Exp(m.input(2, 7))
    for key, value in zip(rows_of(m, steps, 2, 7), rows_of(m, steps, 2, 7), strict=True):
        outputs.append(m.Unsqueeze(m.Div(m.Add(above, value), m.Add(below, m.Exp(key))), [1]))
        decayed = m.Add(top, decay)
        top = m.Max(decayed, key)
        old, new = m.Exp(m.Sub(decayed, top)), m.Exp(m.Sub(key, top))
        above, below = m.Add(m.Mul(old, above), m.Mul(new, value)), m.Add(m.Mul(old, below), new)
    return m.Concat(*outputs, axis=1)


def rotates(m, steps=12):
    real, imaginary, outputs = m.input(4), m.input(4), []
    for row in rows_of(m, steps, 4):
        real, imaginary = m.Add(m.Sub(m.Mul(real, 0.6), imaginary), row), m.Add(m.Mul(imaginary, 0.6), real)
        outputs.append(real)
    return m.Concat(*outputs, axis=0)


def second_order_filter(m, steps=40):
    """Builds an IIR filter from rest. Its first steps fold into other ops than the later ones."""
    last = before = m.constant(np.zeros((3, 5), np.float32))
    outputs = []
    for row in rows_of(m, steps, 3, 5):
        last, before = m.Sub(m.Add(row, m.Mul(last, 0.6)), m.Mul(before, 0.3)), last
        outputs.append(m.Unsqueeze(last, [1]))
    return m.Concat(*outputs, axis=1)


CASES = {
    "mamba by a loop": Case(lambda m: selective_scan(m, 37, 8), opset=21),
    "mamba unrolled": Case(unrolled_mamba, kernels=4),
    "gated cell": Case(gated_cell, kernels=1),
    "last state": Case(moving_average, kernels=1),
    "backward scan": Case(backward_scan),
    "rwkv": Case(rwkv),
    "rotation": Case(rotates),
    "second order": Case(second_order_filter),
    "embeddings": Case(embeddings, kernels=1),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_rolled_loops_agree_with_onnx_runtime(name, target):
    run = check(CASES[name], target)
    assert sum(problem.uses for problem in run.problems) < 8


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_half_precision_scan_in_blocks_that_overhang(target):
    case = Case(lambda m: unrolled_mamba(m, 9, 3, 11, 10, np.float16))
    check(case, target, pins={"pointwise": "v1:block=256,warps=2"})


@pytest.mark.parametrize("arch", ["cuda:sm_90", "hip:gfx942"])
@pytest.mark.parametrize("name", ["mamba unrolled", "second order"])
def test_a_scan_compiles_for_gpus(name, arch):
    run = passlens.compile(CASES[name].prepared[0], arch, "eager").profile.runs[0]
    assert [candidate.message for _, candidate in run.candidates()] == [None] * len(run.problems)


def test_mambas_states_are_never_stored():
    assert scans(rolled(unrolled_mamba)) == [(11, Keeps.LAST), (11, Keeps.SUMS)]
    assert scans(rolled(selective_scan, steps=70, width=4)) == [(70, Keeps.SUMS)]


def test_a_scans_launches_do_not_grow_with_its_steps():
    short, long = (kernels(after(m := Model(21), selective_scan(m, steps, 8))) for steps in (9, 100))
    assert short == long


def test_each_state_that_is_read_has_a_scan_which_carries_only_what_it_needs():
    found = [node for node in rolled(rwkv).nodes if isinstance(node.op, Recurrence)]
    assert sorted(len(states_and_sequences(node.inputs)[0]) for node in found) == [2, 2]


def two_averages(m, steps):
    """Builds Adam's moments. The add in its output leads to a state by the same path as the states' own adds."""
    mean, square, outputs = m.input(8), m.input(8), []
    for row in rows_of(m, steps, 8):
        mean, square = m.Add(m.Mul(mean, 0.9), row), m.Add(m.Mul(square, 0.99), m.Mul(row, row))
        outputs.append(m.Div(mean, m.Sqrt(m.Add(m.Abs(square), 1.0))))
    return m.Concat(*outputs, axis=0)


def reads_its_last_rows(m, steps):
    result = m.input(2, 4)
    for row in rows_of(m, steps, 1, 4):
        earlier = m.Sub(m.Mul(m.Gather(result, [-1]), 0.6), m.Mul(m.Gather(result, [-2]), 0.3))
        result = m.Concat(result, m.Add(earlier, row), axis=0)
    return result


def test_a_step_reads_the_rows_that_earlier_steps_appended():
    assert len(scans(rolled(reads_its_last_rows, steps=20))) == 1


@pytest.mark.parametrize("build", [rwkv, rotates, second_order_filter, two_averages, reads_its_last_rows])
def test_the_launches_of_several_states_do_not_grow_with_the_steps(build):
    short, long = (kernels(after(m := Model(21), build(m, steps))) for steps in (20, 90))
    assert short == long


def grown(m, steps, step):
    """Builds `y = cat([y, state])` in each step."""
    result = state = m.input(1, 4)
    for row in rows_of(m, steps, 1, 4):
        state = m.Add(step(state), row)
        result = m.Concat(result, state, axis=0)
    return result


def test_a_result_may_grow_for_more_steps_than_python_can_recurse():
    m = Model()
    assert kernels(after(m, grown(m, 1100, lambda state: m.Mul(state, 0.5)))) == ["scan_kernel", "concat_kernel"]


def test_a_growing_result_is_not_copied_in_every_step():
    graph = rolled(lambda m: grown(m, 60, lambda state: m.MatMul(state, m.weights(4, 4))))
    assert sum(node.shape[0] for node in graph.nodes if node.op.name == "concat") <= 2 * 61


@pytest.mark.parametrize("steps", [range(20, 2, -2), range(1, 40, 4)])
def test_steps_may_skip_rows_and_run_backwards(steps):
    assert scans(rolled(gated_cell, steps=steps)) == [(len(steps), Keeps.STATES)]


def test_odd_steps_at_the_ends_stay_unrolled():
    assert scans(rolled(gated_cell, steps=[7, *range(10), 3])) == [(10, Keeps.STATES)]


def test_unevenly_spaced_rows_stay_unrolled():
    assert scans(rolled(gated_cell, steps=[0, 1, 3, 4, 6, 9, 10, 12, 15, 16])) == []


def mixes_elements(m):
    weights = m.constant(m.weights(7, 7))
    return stacked_states(m, lambda s, x: m.Add(m.Mul(s, 0.5), m.Tanh(m.MatMul(s, weights))), range(12), m.input(3, 7))


def polynomial(m):
    y = x = m.input(9)
    for coefficient in m.normal(14):
        y = m.Add(m.Mul(y, x), coefficient)
    return y


def spikes(m):
    step = lambda s, x: m.Where(m.Less(s, 1.0), m.Add(s, x), 0.0)  # noqa: E731
    return stacked_states(m, step, rows_of(m, 12, 5), m.input(5))


@pytest.mark.parametrize("build", [mixes_elements, polynomial, spikes])
def test_other_chains_stay_unrolled(build):
    assert scans(rolled(build)) == []


def test_states_that_would_fill_memory_stay_unrolled(monkeypatch):
    monkeypatch.setattr(roll_loops, "_MOST_STATE_BYTES", 100)
    assert scans(rolled(gated_cell)) == []


def test_an_index_stays_within_its_own_table():
    m = Model()
    y = embeddings(m)
    m.feeds["x0"][:2] = [[1000], [-1000]]
    graph = after(m, y, roll_loops.roll_loops)
    assert op_names(graph).count("take") == 1
    (result,) = evaluate_graph(graph, m.feeds).values()
    assert len(np.unique(result[0], axis=0)) == 10


def test_heads_that_are_computed_one_by_one_become_a_batch():
    def build(m):
        x, weights = m.input(5, 48), m.constant(m.weights(6, 4))
        heads = m.Split(x, axis=1, num_outputs=8, outputs=8)
        return m.Concat(*(m.Softmax(m.MatMul(head, weights)) for head in heads), axis=1)

    assert [name for name in op_names(rolled(build)) if name in ("dot", "softmax", "concat")] == ["dot", "softmax"]


def test_a_scan_counts_every_step():
    m = Model()
    (problem,) = find_problems(after(m, moving_average(m)))
    assert count(problem.kernel, False) == (2 * 70 * 15, 4 * (70 + 2) * 15)


@pytest.mark.parametrize("target", TARGETS)
def test_a_scan_serves_a_range_of_batch_sizes(target):
    m = RangedModel()
    x, weights = m.tensor("n", 9, 6), m.constant(m.normal(6))
    states = stacked_states(
        m, lambda s, row: m.Tanh(m.Add(s, row)), (m.Gather(x, at, axis=1) for at in range(9)), weights
    )
    proto = m.proto(m.ReduceSum(m.Mul(states, weights), [2]))
    with passlens.compile(proto, target, "eager", dim_params={"n": "1..5"}, fallback=False) as program:
        assert any("scan" in problem.name for run in program.profile.runs for problem in run.problems)
        for size in (1, 3, 5):
            assert_agrees(program.run, session_of(proto), m.feeds_at(n=size))


@pytest.mark.parametrize(("scale", "stored"), [(None, DType.F16), (1e6, DType.F32)])
def test_tables_are_stored_in_low_precision_if_only_their_rounded_rows_are_read(scale, stored):
    m = Model()
    rows = embeddings(m)
    graph = after(m, m.MatMul(m.Div(rows, scale) if scale else rows, m.weights(6, 4)), precision="fp16")
    assert [node.dtype for node in graph.nodes if node.shape == (69, 6)] == [stored]


def test_a_scan_may_follow_a_convolution():
    m = Model()
    x = m.Conv(m.input(2, 4, 9), m.weights(6, 4, 1))
    rows = (m.Gather(x, step, axis=2) for step in range(9))
    graph = after(m, stacked_states(m, lambda state, row: m.Tanh(m.Add(state, row)), rows, m.input(2, 6)))
    assert kernels(graph)[-1] == "scan_kernel"


def test_the_time_and_error_of_a_scan_stand_at_its_loop():
    """The scan's kernel also computes a product from before the loop."""
    proto = Case(lambda m: selective_scan(m, 20, 16)).prepared[0]
    (run,) = passlens.compile(proto, "interpreter", "eager").profile.runs
    (launch,) = (launch for launch in run.launches if "scan" in launch.name)
    assert "Mul_4" in launch.onnx_nodes
    assert launch.anchors == ["Loop_7"]
