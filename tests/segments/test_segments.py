"""Models that need the host: where they are cut, and that one program stays right for any input."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import passlens
from passlens.driver import steps
from passlens.driver.segmenting import Recompiler
from passlens.errors import CompileError
from passlens.measure import assess
from passlens.measure.checks import Checks
from passlens.measure.profiled_run import profile_model
from passlens.options import Options
from passlens.profile.record import Timing, Verdict
from passlens.profile.recorder import Recorder
from passlens.runtime import segments
from passlens.verify.reference.session import reference_outputs
from passlens.verify.verification import verify_program
from tests.support import published_kinds
from tests.support.graphs import Model
from tests.support.imported import built
from tests.support.published_kinds import branch_of

HOST, OWN = "onnxruntime", "passlens"


def compiled(proto, target="cpu", **options):
    return passlens.compile(proto, target=target, mode="eager", **options)


def layout(program):
    return [segment.engine for segment in program.profile.runs[0].segments]


def where_run(program, op_type):
    found = program.profile.runs[0].segments
    return {segment.engine for segment in found for label in segment.nodes if label.split("/")[-1].startswith(op_type)}


def assert_right(program, proto, feeds):
    expected = reference_outputs(proto, feeds)[1]
    for name, ours in program.run(feeds).items():
        assert (ours.shape, ours.dtype) == (expected[name].shape, expected[name].dtype)
        np.testing.assert_allclose(ours, expected[name], rtol=1e-4, atol=1e-5)


def specialisations(program):
    return [len(each.specialisations) for each in program.segments if isinstance(each, segments.CompiledSegment)]


def detector(m):
    """Builds scores and boxes from a convolution, then a threshold and non-maximum suppression."""
    heads = m.Transpose(m.Reshape(m.Conv(m.input(1, 3, 6, 5), m.weights(5, 3, 3, 3)), [5, -1]))
    scores, boxes = m.Sigmoid(m.Gather(heads, 0, axis=1)), m.Slice(heads, [1], [5], [1])
    kept = m.Reshape(m.NonZero(m.Greater(scores, 0.6)), [-1])
    boxes, scores = m.Gather(boxes, kept), m.Gather(scores, kept)
    picked = m.NonMaxSuppression(m.Unsqueeze(boxes, [0]), m.Unsqueeze(scores, [0, 1]), [9], np.float32([0.5]))
    picked = m.Gather(picked, 2, axis=1)
    return m.Mul(m.Gather(boxes, picked), 2.0), m.Gather(scores, picked)


def voice(m, noisy=False):
    """Builds an encoder that predicts a number of frames, and a decoder that convolves that many."""
    sounds = m.Conv(m.input(1, 4, 7), m.weights(6, 4, 3), pads=[1, 1])
    durations = m.Ceil(m.Abs(m.ReduceMean(sounds, axes=[0, 1], keepdims=0)))
    frames = m.Cast(m.Mul(m.ReduceSum(durations, keepdims=0), m.input(value=np.float32(1))), to=TensorProto.INT64)
    spread = m.Gather(sounds, m.Mod(m.Range(0, frames, 1), 7), axis=2)
    if noisy:
        spread = m.Add(spread, m.RandomNormalLike(spread))
    hidden = m.Relu(m.Conv(spread, m.weights(4, 6, 1)))
    # Shape arithmetic on a tensor from the host, between two convolutions.
    hidden = m.Reshape(hidden, m.Concat([1, 2], m.Mul(m.Shape(spread, start=2), 2), axis=0))
    return [m.Tanh(m.Conv(hidden, m.weights(1, 2, 1)))]


def cached_decoder(m):
    """Builds an If on a flag.  One branch has a part that only the host runs."""
    x, flag = m.input(3, 8), m.input(value=[True])

    def cached(inner):
        return inner.linear(x, 8, 4)

    def fresh(inner):
        return inner.Mul(inner.linear(x, 8, 4), inner.Det(inner.Slice(x, [0], [3], [1])))

    return [m.Relu(m.If(flag, then_branch=branch_of(m, cached), else_branch=branch_of(m, fresh)))]


def made(build, opset=17, **options):
    m = Model(opset)
    return m.proto(*build(m, **options)), m.feeds


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_a_detectors_tail_runs_on_the_host_and_never_compiles_again(target):
    proto, feeds = made(detector)
    with compiled(proto, target) as program:
        assert layout(program) == [OWN, HOST]
        assert where_run(program, "Conv") == where_run(program, "Greater") == {OWN}
        reasons = program.profile.runs[0].segments[1].reasons
        assert [label.split("_")[0] for label in reasons] == ["NonZero", "NonMaxSuppression"]
        for factor in (1, -2, 0):  # the last finds nothing
            assert_right(program, proto, {"x0": feeds["x0"] * np.float32(factor)})
        assert specialisations(program) == [1]


def test_a_vocoder_is_compiled_for_each_length_within_a_bound(monkeypatch):
    monkeypatch.setattr(segments, "MAX_SPECIALISATIONS", 2)
    proto, feeds = made(voice)
    with compiled(proto, inputs=feeds) as program:
        (run,) = program.profile.runs
        assert layout(program) == [OWN, HOST, OWN]
        assert where_run(program, "Conv") == {OWN}
        assert [segment.shapes_from_data for segment in run.segments] == [False, False, True]
        assert "segment_for_shapes_from_data" in [span.name for span in run.spans]
        assert_right(program, proto, feeds)
        assert specialisations(program) == [1, 1]
        for speed in (2, 3, 1):
            assert_right(program, proto, feeds | {"x1": np.array(speed, np.float32)})
        assert specialisations(program) == [1, 2]


def test_a_matmul_of_no_rows():
    m = Model()
    x = m.input(5, 4)
    rows = m.Compress(x, m.Greater(m.Gather(x, 0, axis=1), 0.0), axis=0)
    proto = m.proto(m.Softmax(m.linear(rows, 4, 3)))
    with compiled(proto, inputs=m.feeds) as program:
        for feeds in (m.feeds, {"x0": -np.abs(m.feeds["x0"])}):
            assert_right(program, proto, feeds)


def test_a_pool_whose_window_is_larger_than_its_input_runs_on_the_host():
    m = Model()
    proto = m.proto(m.MaxPool(m.Conv(m.input(1, 2, 4), m.weights(3, 2, 3)), kernel_shape=[3], strides=[2]))
    with compiled(proto) as program:
        assert where_run(program, "MaxPool") == {HOST}
        assert_right(program, proto, m.feeds)


def test_noise_is_new_in_each_run_and_the_references_when_verified():
    proto, feeds = made(voice, noisy=True)
    with compiled(proto, inputs=feeds) as program:
        first, second = (program.run(feeds)[proto.graph.output[0].name] for _ in range(2))
        assert not np.allclose(first, second)
        verification, _ = verify_program(proto, program, None, feeds)
    assert (verification.status, verification.message) == (Verdict.PASSED, None)


def test_nothing_is_compiled_while_noisy_durations_are_timed(monkeypatch):
    proto, options = built(published_kinds.voice, opset=17)[0], Options(target="cpu", mode="eager")
    monkeypatch.setattr(Recompiler, "__call__", lambda *_: pytest.fail("it compiled again"))
    monkeypatch.setattr(assess, "_watched_latency", lambda program, run: (Timing([program.time(20)]), None))
    profile_model(proto, options, Checks(time_reference=False), recorder := Recorder(options))
    assert recorder.run.verification.status is Verdict.PASSED
    assert all(segment.time_us for segment in recorder.run.segments)


def test_a_branch_on_a_flag_is_compiled_for_its_value_and_guarded():
    proto, feeds = made(cached_decoder)
    with compiled(proto) as program:
        assert [(x.engine, x.guards) for x in program.profile.runs[0].segments] == [(OWN, ["x1"])]
        for flag in (True, False, True):
            assert_right(program, proto, feeds | {"x1": np.array([flag])})
        assert specialisations(program) == [2]
    with compiled(proto, inputs=feeds | {"x1": np.array([False])}) as program:
        assert layout(program) == [OWN, HOST, OWN]
        assert (where_run(program, "MatMul"), where_run(program, "Det")) == ({OWN}, {HOST})


@pytest.mark.parametrize(("is_heavy", "engines"), [(False, [OWN, HOST]), (True, [OWN, OWN])])
def test_a_branch_on_data(is_heavy, engines):
    m = Model()
    x = m.input(3, 8)

    def rising(inner):
        return inner.linear(x, 8, 8) if is_heavy else inner.Relu(x)

    def falling(inner):
        return inner.Slice(x, [0], [2])

    branches = {"then_branch": branch_of(m, rising), "else_branch": branch_of(m, falling)}
    proto = m.proto(m.Neg(m.If(m.Greater(m.ReduceSum(x, keepdims=0), 0.0), **branches)))
    with compiled(proto) as program:
        assert layout(program) == engines
        for sign in (1, -1):
            assert_right(program, proto, {"x0": m.feeds["x0"] * np.float32(sign)})


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> g {text}')


DOUBLING = """(float x) => (float y) {
    y = Loop("", "", x) <body = b (int64 i, bool go, float v) => (bool more, float next) {
        next = Add(v, v) limit = Constant<value_float = 100.0>() more = Less(next, limit) }> }"""


def test_a_loop_that_its_body_ends():
    with compiled(parsed(DOUBLING), inputs={"x": np.float32(1)}) as program:
        assert [program.run({"x": np.float32(x)})["y"] for x in (1, 3)] == [128, 192]
    with pytest.raises(passlens.Error, match="its condition depends on the data in 'x'"):
        compiled(parsed(DOUBLING), fallback=False)


def test_light_work_between_host_nodes_joins_them_and_after_them_is_compiled():
    proto = parsed("(float[2, 2, 3, 3] x) => (y) { a = Relu(x) b = Det(a) c = Neg(b) d = Det(c) y = Abs(d) }")
    with compiled(proto) as program:
        found = [segment.nodes for segment in program.profile.runs[0].segments]
        assert found == [["Relu:a"], ["Det:b", "Neg:c", "Det:d"], ["Abs:y"]]


def test_attention_whose_total_length_is_an_input_is_guarded_by_it():
    m = Model()
    lengths = m.input(value=np.int32([4]), name="last"), m.input(value=np.int32(5), name="total")
    tensors = [m.input(*shape) for shape in [(1, 1, 16), (1, 1, 8), (1, 1, 8), (1, 1, 4, 8), (1, 1, 4, 8)]]
    proto = m.proto(*m.microsoft("GroupQueryAttention", *tensors, *lengths, num_heads=2, kv_num_heads=1, outputs=3))
    with compiled(proto) as program:
        assert [(x.engine, x.guards) for x in program.profile.runs[0].segments] == [(OWN, ["total"])]
        assert_right(program, proto, m.feeds)
        assert specialisations(program) == [1]  # the generated length was the right one
        assert_right(program, proto, m.feeds | {"last": np.int32([2]), "total": np.array(3, np.int32)})


def test_a_function_is_inlined_so_that_its_matmul_is_compiled():
    proto = parsed(
        """(float[4, 4] x) => (y) { a = own.picked(x) y = own.picked(a) }
        <domain: "own", opset_import: ["": 18]> picked (m) => (n) {
            t = Transpose(m) p = MatMul(t, m) n = Unique<axis = 0>(p) }"""
    )
    feeds = {"x": np.arange(16, dtype=np.float32).reshape(4, 4)}
    with compiled(proto, inputs=feeds) as program:
        assert (where_run(program, "MatMul"), where_run(program, "Unique")) == ({OWN}, {HOST})
        assert_right(program, proto, feeds)


def test_what_generated_inputs_cannot_reach_is_compiled_when_it_first_runs():
    proto = parsed("(float[6] x, int64[2] s, float[3, 3] w) => (y) { a = Reshape(x, s) y = MatMul(a, w) }")
    with compiled(proto) as program:
        assert "compiled only when it first runs" in program.profile.runs[0].warnings[0]
        feeds = {"x": np.arange(6, dtype=np.float32), "s": np.array([2, 3]), "w": np.ones((3, 3), np.float32)}
        assert_right(program, proto, feeds)
        with pytest.raises(passlens.Error, match="ONNX Runtime cannot run the node 'Reshape:a' on these inputs"):
            program.run(feeds | {"s": np.array([5, 5])})


def test_strings_and_sequences_stay_on_the_host():
    proto = parsed(
        """(string[2] words, float[4] x) => (same, parts) {
        fox = Constant<value_string = "the">() same = Equal(words, fox) a = Neg(x) parts = SplitToSequence(a) }""",
        opset=19,
    )
    with compiled(proto) as program:
        same, parts = program.run({"words": np.array(["a", "the"], object), "x": np.arange(4.0)}).values()
        assert (same.tolist(), [part.item() for part in parts]) == ([False, True], [0, -1, -2, -3])
        assert verify_program(proto, program, None, {})[0].status is Verdict.PASSED


def test_a_failure_of_the_compiler_is_not_hidden(monkeypatch):
    def fail(*arguments):
        raise CompileError("No config could be built.")

    monkeypatch.setattr(steps, "build_program", fail)
    with pytest.raises(CompileError):
        compiled(made(detector)[0])


def spoiled(program, change):
    """Changes what the first segment gives."""
    (specialisation,) = program.segments[0].specialisations.values()
    run = specialisation.run
    specialisation.run = lambda inputs: {name: change(array) for name, array in run(inputs).items()}


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 2e-6, Verdict.INCONCLUSIVE), (1.01, Verdict.FAILED)])
def test_a_flipped_choice_is_explained_by_segment_and_a_wrong_segment_is_not_excused(factor, verdict):
    m = Model()
    scores = m.MatMul(m.input(1, 8), 2 * np.eye(8, 5, dtype=np.float32))  # exact, in float64 too
    same_scores = reference_outputs(m.proto(scores), m.feeds)[1][scores]
    proto = m.proto(m.Unique(m.Concat(scores, same_scores, axis=1)))
    with compiled(proto) as program:
        nudge = np.float32([[factor] * 5 + [1] * 5])
        spoiled(program, lambda array: array * nudge)
        verification, _ = verify_program(proto, program, None, m.feeds)
    assert verification.status is verdict
    assert "segment" in verification.message


def test_it_compiles_for_a_gpu_that_is_not_there():
    proto, feeds = made(voice)
    with compiled(proto, "cuda:sm_90", inputs=feeds) as program:
        assert layout(program) == [OWN, HOST, OWN]


@pytest.fixture
def detector_file(tmp_path):
    onnx.save(made(detector)[0], tmp_path / "detector.onnx")
    return tmp_path / "detector.onnx"


def test_a_profile_says_what_ran_where(detector_file, command, tmp_path):
    saved = tmp_path / "detector.passlens"
    status, out, err = command("profile", detector_file, "--target", "cpu", "--mode", "eager", "--json", "-o", saved)
    (run,) = json.loads(out)["runs"]
    own, host = run["segments"]
    assert (status, run["verification"]["status"]) == (0, "passed"), err
    assert (own["engine"], host["engine"], own["nodes"] + host["nodes"]) == (OWN, HOST, run["model"]["nodes"])
    assert min(own["time_us"], own["transfer_us"], host["time_us"]) > 0
    assert "depends on the data" in host["reasons"]["NonZero_7"]
    assert any("ONNX Runtime" in warning for warning in run["warnings"])
    assert "On the host: NonZero_7, NonMaxSuppression" in command("show", saved, "--details")[1]
    command("report", saved, "--table", "host-nodes", "-o", tmp_path / "nodes.csv")
    assert len((tmp_path / "nodes.csv").read_text().splitlines()) == 1 + host["nodes"]


def test_inspect_tells_the_same_before_any_compile(detector_file, command):
    status, out, _ = command("inspect", detector_file, "--json")
    with compiled(detector_file) as program:
        planned = [segment.nodes for segment in program.profile.runs[0].segments]
    assert (status, [segment["onnx_nodes"] for segment in json.loads(out)["segments"]]) == (0, planned)


def test_all_nodes_at_fault_are_named_at_once(tmp_path, command):
    text = """(float[6] x, int64[2] s) => (a, b, c, d)
        { [odd] a = own.Odd(x) [find] b = NonZero(x) [view] c = Reshape(x, s) [even] d = own.Even(c) }"""
    onnx.save(parsed(text), path := tmp_path / "model.onnx")
    for flags, nodes in [([], {"odd", "even"}), (["--no-fallback"], {"odd", "even", "find", "view"})]:
        status, out, err = command("inspect", path, "--json", *flags)
        assert (status, set(json.loads(out)["at_fault"])) == (2, nodes)
        assert "own.Odd (at odd" in err


@pytest.mark.parametrize("end", ["Sigmoid_4", "Sigmoid_4_0"])
def test_until_a_node_or_a_tensor(end, detector_file, command):
    status, out, err = command("verify", detector_file, "--mode", "eager", "--no-fallback", "--until", end, "--json")
    assert (status, [output["name"] for output in json.loads(out)["outputs"]]) == (0, ["Sigmoid_4_0"]), err


def test_until_a_name_that_is_not_there(detector_file):
    with pytest.raises(passlens.Error, match="Did you mean 'Sigmoid_4'"):
        compiled(detector_file, until="Sigmoid4")
