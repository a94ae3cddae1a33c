"""A segment whose sizes the data decides is padded, so one program takes any input, live or saved."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

import passlens
from passlens.driver.segmenting import Recompiler
from passlens.frontend.describe import describe
from passlens.frontend.dims import GivenSizes
from passlens.frontend.model_file import open_model
from passlens.ir import symbolic
from passlens.profile.record import Verdict
from passlens.runtime.ranged_program import RangedProgram
from passlens.runtime.saved import container
from passlens.segments.forecast import forecast_shapes
from passlens.verify.verification import verify_program
from passlens_app import cli
from tests.support.harness import TARGETS
from tests.support.ranged_graphs import RangedModel, assert_agrees, session_of

WIDTH, EXPERTS, CHOSEN = 8, 3, 2


def routed_experts(m):
    """Builds a mixture of experts as PyTorch exports a loop over them: NonZero, gathers, matmuls and a scatter each."""
    x = m.tensor("n", WIDTH)
    shares, chosen = m.TopK(m.Softmax(m.MatMul(x, m.weights(WIDTH, EXPERTS))), [CHOSEN], outputs=2)
    total = m.Mul(x, 0.0)
    for expert in range(EXPERTS):
        places = m.NonZero(m.Equal(chosen, expert))
        tokens = m.Gather(places, 0)
        y = m.linear(m.Relu(m.linear(m.Reshape(m.Gather(x, tokens), [-1, WIDTH]), WIDTH, 16)), 16, WIDTH)
        y = m.Mul(y, m.Unsqueeze(m.GatherND(shares, m.Transpose(places)), [1]))
        total = m.ScatterElements(total, m.Expand(m.Unsqueeze(tokens, [1]), m.Shape(y)), y, reduction="add")
    return total


def voice(m):
    """Builds an encoder, durations that a speed scales, an alignment of frames to phonemes, noise, and a vocoder."""
    sounds = m.Conv(m.tensor(1, 4, "n"), m.weights(4, 4, 3), pads=[1, 1])
    slowness = m.input(value=np.float32(2), name="slowness")
    durations = m.Ceil(m.Mul(m.Sigmoid(m.ReduceMean(sounds, axes=[0, 1], keepdims=0)), m.Abs(slowness)))
    ends = m.CumSum(durations, 0)
    frames = m.Range(0, m.Cast(m.ReduceSum(durations, keepdims=0), to=TensorProto.INT64), 1)
    frames = m.Cast(m.Unsqueeze(frames, [1]), to=TensorProto.FLOAT)
    alignment = m.And(m.Less(frames, ends), m.GreaterOrEqual(frames, m.Sub(ends, durations)))
    spread = m.Add(m.Gather(sounds, m.ArgMax(m.Cast(alignment, to=1), axis=1, keepdims=0), axis=2), 1.0)
    hidden = m.Add(spread, m.RandomUniformLike(spread, low=0.0, high=1e-9))
    hidden = m.Tanh(m.ConvTranspose(hidden, m.weights(4, 2, 4), strides=[2], pads=[1, 1]))
    return m.Conv(hidden, m.weights(1, 2, 3), pads=[1, 1])


def made(build):
    m = RangedModel()
    return m, m.proto(build(m))


def spoken(m, n, slowness):
    return m.feeds_at(n=n) | {"slowness": np.array(slowness, np.float32)}


def forbid_compiles(monkeypatch):
    monkeypatch.setattr(Recompiler, "__call__", lambda *_: pytest.fail("it compiled again"))


@pytest.mark.parametrize("target", TARGETS)
def test_routed_experts_take_any_input_with_no_bound_given(target, monkeypatch, tmp_path):
    m, proto = made(routed_experts)
    forbid_compiles(monkeypatch)
    session = session_of(proto)

    def check(program):
        for n in (5, 12, 9):
            program.poison()
            assert_agrees(program.run, session, feeds := m.feeds_at(n=n))
            # Equal tokens choose the same experts, so one expert gets none and the others get all.
            assert_agrees(program.run, session, {"x0": feeds["x0"][[0] * n]})

    with passlens.compile(proto, target, "eager", dim_params={"n": "5..12"}) as program:
        (run,) = program.profile.runs
        assert [(x.padded, x.shapes_from_data) for x in run.segments] == [(True, False), (False, False), (True, True)]
        assert sum(problem.uses for problem in run.problems) == len(run.launches)
        rows = CHOSEN * 12  # of all experts together, where each has the capacity for that many
        assert sum(x.flops * x.uses for x in run.problems if x.name.endswith("n16 k8")) == 2 * rows * 16 * WIDTH
        check(program)
        if target != "interpreter":  # its programs cannot be saved
            program.save(path := tmp_path / "m.plx")
            with passlens.load(path) as loaded:
                check(loaded)
            assert container.read(path).version == 3


@pytest.fixture(scope="module")
def speaking(tmp_path_factory):
    m, proto = made(voice)
    options = {"dim_params": {"n": "5..12"}, "data_bound": 64, "inputs": spoken(m, 7, 3)}
    with passlens.compile(proto, "cpu", "eager", **options) as program:
        program.save(path := tmp_path_factory.mktemp("voice") / "m.plx")
        with passlens.load(path) as loaded:
            yield m, proto, program, loaded


def test_a_voice_speaks_any_sentence_up_to_the_bound(speaking, monkeypatch):
    m, proto, *programs = speaking
    forbid_compiles(monkeypatch)
    session = session_of(proto)
    for program in programs:
        for n in range(5, 13):
            for slowness in (0.5, 2, 5):
                program.poison()
                assert_agrees(program.run, session, spoken(m, n, slowness))
        assert program.sizes == [{"x0": (1, 4, 12), "slowness": ()}]
        with pytest.raises(passlens.Error, match=r"n is 13, outside the program's range of 5\.\.12"):
            program.run(spoken(m, 13, 1))


def test_past_the_bound_a_saved_voice_refuses_and_a_live_one_compiles(speaking):
    m, proto, program, loaded = speaking
    feeds = spoken(m, 12, 40)
    with pytest.raises(passlens.Error, match=r"past the program's bound of 64 .* larger --data-bound"):
        loaded.run(feeds)
    for each, inputs in ((program, feeds), (loaded, spoken(m, 12, 2))):
        assert_agrees(each.run, session_of(proto), inputs)


def test_verification_reaches_a_capacity_that_no_example_does(speaking, monkeypatch):
    m, proto, program, _ = speaking
    given, run = spoken(m, 7, 0.5), RangedProgram.run  # one frame for each phoneme, so at most 12
    assert verify_program(proto, program, None, given)[0].status is Verdict.PASSED

    def wrong_when_long(self, inputs):
        return {name: x + 1 if x.shape[-1:] > (48,) else x for name, x in run(self, inputs).items()}

    monkeypatch.setattr(RangedProgram, "run", wrong_when_long)
    verification, _ = verify_program(proto, program, None, given)
    assert verification.status is Verdict.FAILED
    assert verification.message.startswith("at Range_")


def test_a_generated_setting_is_the_same_at_every_size(speaking, monkeypatch):
    _, proto, program, _ = speaking
    seen, run = [], program.run
    monkeypatch.setattr(program, "run", lambda inputs: seen.append(inputs) or run(inputs))
    verify_program(proto, program, None, {})
    assert len({inputs["x0"].shape for inputs in seen}) > 2
    assert len({float(inputs["slowness"]) for inputs in seen}) == 1


def command(capsys, *words):
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main(list(map(str, words)))
    return capsys.readouterr()


def test_the_commands_ask_for_a_bound_and_take_it(tmp_path, capsys, cache):
    m = RangedModel()
    x = m.tensor("n", 4)
    y = m.MatMul(m.Gather(x, m.Range(0, m.Squeeze(counted(m, x)), 1)), m.weights(4, 4))
    model, saved = m.save(tmp_path / "m.onnx", y), tmp_path / "m.plx"
    sizes = "--dim-param", "n=11..12"
    options = *sizes, "--target", "cpu", "--mode", "eager", "--jobs", 1, "--cache", cache
    segments = json.loads(command(capsys, "inspect", model, *sizes, "--json").out)["segments"]
    assert "(Range)" in segments[-1]["needs_bound"]

    profile = tmp_path / "m.passlens"
    (run,) = json.loads(command(capsys, "profile", model, "--data-bound", 12, "--json", "-o", profile, *options).out)[
        "runs"
    ]
    assert (run["verification"]["status"], run["compiles_again"]) == ("passed", False)
    assert [size["sizes"]["n"] for size in run["by_size"] if size["latency_ms"]] == [11, 12]
    assert (run["segments"][-1]["padded"], run["segments"][-1]["data_bound"]) == (True, 12)
    built = command(capsys, "build", model, "--winners", profile, "-o", saved)
    assert "It takes sizes from the data up to 12." in built.out
    assert "refuses" not in built.out + built.err


def forecast_of(m, *outputs, bound=None, **sizes):
    model = open_model(m.proto(*outputs))
    return forecast_shapes(model, GivenSizes.of(describe(model).inputs, {}, sizes), bound)


def positive(m, x):
    return m.Greater(m.Gather(x, 0, axis=1), 0.0)


def counted(m, x):
    return m.ReduceSum(m.Cast(positive(m, x), to=TensorProto.INT64), [0])


@pytest.mark.parametrize(
    ("build", "largest", "needs_bound"),
    [
        (lambda m, x: m.NonZero(x), (2, 40), False),
        (lambda m, x: m.Compress(x, positive(m, x), axis=0), (10, 4), False),
        (lambda m, x: m.Unique(x), (40,), False),
        (lambda m, x: m.Slice(x, [0], counted(m, x), [0]), (10, 4), False),
        (lambda m, x: m.TopK(x, counted(m, x), axis=0, outputs=2)[1], (10, 4), False),
        (lambda m, x: m.NonMaxSuppression(m.Unsqueeze(x, [0]), m.Unsqueeze(m.Transpose(x), [0]), [3]), (12, 3), False),
        (lambda m, x: m.RandomNormalLike(m.Concat(x, x, axis=0)), (20, 4), False),
        (lambda m, x: m.ConstantOfShape(m.shape(3, counted(m, x))), (3, 50), True),
        (lambda m, x: m.Tile(x, m.shape(1, counted(m, x))), (10, 200), True),
        (lambda m, x: m.Range(0.0, m.ReduceSum(m.Abs(x), keepdims=0), 1.0), (50,), True),
    ],
)
def test_the_forecast_has_the_bound_that_the_model_shows_or_else_the_users(build, largest, needs_bound):
    m = RangedModel()
    y = build(m, m.tensor("n", 4))
    assert tuple(map(symbolic.largest, forecast_of(m, y, bound=50, n="1..10").shapes[y])) == largest
    assert any(size.bound is None for size in forecast_of(m, y, n="1..10").from_data.values()) == needs_bound


def test_a_branch_on_data_has_the_shape_that_both_sides_declare():
    m = RangedModel()
    x = m.tensor("n", 4)

    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, ["n", 4])
        return helper.make_graph([helper.make_node(operator, [x], [operator])], operator, [], [result])

    y = m.If(m.Greater(m.ReduceSum(x), 0.0), then_branch=branch("Neg"), else_branch=branch("Abs"))
    forecast = forecast_of(m, y, n="1..10")
    assert forecast.shapes[y] == forecast.shapes[x]


def test_sizes_that_the_model_needs_equal_are_tied_behind_the_host():
    m = RangedModel()
    x, other = m.RandomNormalLike(m.tensor("n", 4)), m.tensor("b", 4)
    y = m.Add(*(m.Compress(each, positive(m, x), axis=0) for each in (x, m.Add(x, other))))
    forecast = forecast_of(m, y, n="1..10", b="1..10")
    assert (forecast.sizes.ties, len(forecast.from_data)) == ({"b": "n"}, 1)


def test_a_bound_that_takes_too_much_memory_is_not_used_unasked():
    m = RangedModel()
    rows = m.Cast(m.Transpose(m.NonZero(m.Greater(m.tensor(1000, 1000), 4.5))), to=TensorProto.FLOAT)
    proto = m.proto(m.MatMul(rows, m.weights(2, 512)))
    with passlens.compile(proto, "cpu", "eager") as program:
        assert "(NonZero)" in program.profile.runs[0].segments[-1].needs_bound
        assert_agrees(program.run, session_of(proto), m.feeds_at(), 1e-3)
