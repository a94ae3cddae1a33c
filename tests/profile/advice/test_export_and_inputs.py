"""Advice on a model's export and its inputs. The models are really compiled, and then given made-up times."""

import numpy as np
import pytest

import passlens
from passlens.profile.advice import advise
from passlens.profile.analysis.layers import layer_tree
from passlens.profile.analysis.model_parts import unrolled_loops
from passlens.profile.record import MAIN_LANE, Engine, InputSource, InputSummary, Span, Stage, Timing
from tests.support.graphs import Model

STEPS = 16


@pytest.fixture
def compiled(tmp_path):
    def run_of(build, **options):
        m = Model()
        path = m.save(tmp_path / "m.onnx", *build(m))
        with passlens.compile(path, target="interpreter", mode="eager", inputs=m.feeds, **options) as program:
            (run,) = program.profile.runs
        for _, candidate in run.candidates():
            candidate.compile_s = 1.0
        building_s = float(len(run.problems))
        run.spans = [Span(0, None, MAIN_LANE, "compile_kernels", Stage.BUILD, 0.0, building_s)]
        run.compile_s, run.latency = building_s + 1, Timing([[1000.0]])
        return run

    return run_of


def action_of(run, kind):
    return next((action for action in advise(run, [run]).actions if action.kind == kind), None)


def unrolled_scan(m):
    """Builds a recurrence that reads one row at each step, between matmuls that have weights of their own."""
    rows, state, mixing = m.MatMul(m.input(STEPS, 12), m.weights(12, 8)), m.input(1, 8), m.constant(m.weights(8, 8))
    for step in range(STEPS):
        state = m.Tanh(m.Add(m.MatMul(state, mixing), m.Slice(rows, [step], [step + 1], [0])))
    for width in range(8, 14):
        state = m.MatMul(state, m.weights(width, width + 1))
    return [state]


def growing_prefixes(m):
    x = m.input(4, 2 * STEPS + 2)
    return [m.Softmax(m.Slice(x, [0], [2 * step + 2], [1])) for step in range(STEPS)]


def plain_network(m):
    x = m.input(2, 8)
    for width in range(8, 8 + STEPS):
        x = m.Relu(m.linear(x, width, width + 1))
    return [x]


def test_an_unrolled_scan_is_named_with_its_share_of_the_compile(compiled):
    assert action_of(compiled(unrolled_scan), "distinct_kernels") is None  # share_kernels leaves nothing to advise
    run = compiled(unrolled_scan, skip_passes=["share_kernels"])
    advice = advise(run, [run])
    action = advice.actions[0]
    assert advice.conclusion.startswith(
        "An unrolled loop from MatMul_1 to MatMul_61 makes 16 of the 23 distinct kernels, which differ only in offsets"
    )
    assert (action.kind, action.command) == ("distinct_kernels", None)
    assert action.expected[0] < 24 - 15 < action.expected[1] <= 2 * action.expected[0]


def test_steps_of_growing_sizes_are_told_to_pad(compiled):
    assert action_of(compiled(growing_prefixes), "distinct_kernels").how.startswith("Pad every step")


def test_the_layers_of_a_network_are_no_loop(compiled):
    run = compiled(plain_network)
    assert len(run.problems) == STEPS
    assert unrolled_loops(layer_tree(run)) == []


def detector(m):
    heads = m.MatMul(m.input(1, 30, 6), m.weights(6, 5))
    boxes, scores = m.Slice(heads, [1], [5], [2]), m.Transpose(m.Slice(heads, [0], [1], [2]), perm=[0, 2, 1])
    return [m.NonMaxSuppression(boxes, m.Sigmoid(scores), [9], np.float32([0.5]))]


def routed_expert(m):
    x = m.input(value=np.float32([[1] * 8, [-1] * 8, [1] * 8]))
    chosen = m.Squeeze(m.NonZero(m.Greater(m.Gather(x, 0, axis=1), 0.0)), [0])
    return [m.MatMul(m.Gather(x, chosen), m.weights(8, 8))]


def timed(run, host_us):
    """Gives each compiled segment 100 µs, and each on the host `host_us`."""
    for segment in run.segments:
        segment.time_us, segment.transfer_us = 100.0 if segment.engine is Engine.PASSLENS else host_us, 0.0
    return run


def test_a_costly_tail_on_the_host_can_be_tried_by_ending_the_model_before_it(compiled):
    run = compiled(detector)
    assert action_of(timed(run, 10.0), "host_segment") is None
    action = action_of(timed(run, 900.0), "host_segment")
    assert action.text == "Export the model without NonMaxSuppression_5"
    assert "900 µs, against 100 µs in compiled kernels" in action.why.text
    assert action.expected[0] < 0.1 < action.expected[1]
    assert action.command[-2:] == ["--until", action.changes["until"]]
    cut = compiled(detector, **action.changes)
    assert not [segment for segment in cut.segments if segment.engine is not Engine.PASSLENS]
    assert "matmul" in {problem.family for problem in cut.problems}
    cut.latency = Timing([[100.0]])
    assert next(each for each in advise(run, [run, cut]).actions if each.kind == "host_segment").result is cut
    run.options["pins"] = {run.problems[-1].id: run.problems[-1].winner.config}  # the cut model may lack that kernel
    assert action_of(run, "host_segment").changes["pins"] == {}


def test_a_host_segment_before_a_matmul_gets_a_remedy_and_no_prediction(compiled):
    action = action_of(timed(compiled(routed_expert), 900.0), "host_segment")
    assert (action.expected, action.command) == (None, None)
    assert "mask with Where" in action.how


@pytest.mark.parametrize(
    ("build", "cause"),
    [(routed_expert, "they decide the sizes"), (detector, "the work of NonMaxSuppression_5"), (growing_prefixes, "")],
)
def test_real_inputs_are_asked_for_only_where_generated_values_decide_the_work(compiled, build, cause):
    run = compiled(build)
    scales = InputSummary("scales", "float32", [2], InputSource.GENERATED, "-1.3, 0.4")
    run.inputs = [InputSummary("image", "float32", [3, 8], InputSource.GENERATED, "-2 to 2"), scales]
    action = action_of(run, "inputs")
    assert (action is not None) == bool(cause)
    if action:
        assert cause in action.why.text
        assert action.how.endswith("--input-value NAME=VALUES: scales was -1.3, 0.4.")
    for each in run.inputs:
        each.source = InputSource.FILE
    assert action_of(run, "inputs") is None
