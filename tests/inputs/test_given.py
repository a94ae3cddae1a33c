"""Typed values and files: how they become arrays, reach a run, and are recorded."""

import re
import zipfile

import numpy as np
import pytest

from passlens.errors import InputError, OptionError
from passlens.flags.declaration import flags_of
from passlens.inputs.given import as_arrays, given_inputs
from passlens.measure.checks import Checks
from passlens.profile import file
from passlens.profile.analysis.run_names import run_names
from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import InputSource, TensorInfo
from passlens_app.jobs.input_preview import preview_inputs
from passlens_app.jobs.job import Job
from tests.support import records
from tests.support.graphs import Model


def typed(text, dtype="float32", shape=(2, 3), name="x"):
    values = flags_of(Checks)["input_values"].read([f"{name}={text}"], "--input-value")
    return as_arrays(given_inputs(None, values), [TensorInfo("x", dtype, None)], {"x": shape})["x"]


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("0.5", "float16", [[0.5] * 3] * 2),
        (" [0.5  1.  -2e0], ", "bfloat16", [[0.5, 1, -2]] * 2),
        ("[[1, 2, 3],\n [4, 5, 6.0]]", "uint8", [[1, 2, 3], [4, 5, 6]]),
        ("(True, false, 1)", "bool", [[True, False, True]] * 2),
        ("9223372036854775807,1.0,-1", "int64", [[2**63 - 1, 1, -1]] * 2),
    ],
)
def test_values_fill_the_input_in_its_own_type(text, dtype, expected):
    array = typed(text, dtype)
    assert (array.dtype.name, array.tolist()) == (dtype, expected)


@pytest.mark.parametrize("text", ["", "1,,2", "loud", "nan", "1e999", "9" * 400, "1;2", "1," * 1025])
def test_what_is_not_a_few_numbers_is_refused_when_it_is_read(text):
    with pytest.raises(OptionError, match="1 to 1,024 finite numbers") as refusal:
        typed(text)
    assert len(str(refusal.value)) < 250


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["1,2"], "the shape [2, 3], but got 2 values. Give all 6, or 3 for every row, or one for every element."),
        (["1,2", "float32", ()], "the shape [], but got 2 values. Give one."),
        (["1.5", "int32"], "holds int32, so it cannot be 1.5"),
        (["256", "uint8"], "cannot be 256. Give whole numbers from 0 to 255."),
        (["1,70000,1", "float16"], "holds float16, which cannot represent 70000"),
        (["1", "object"], "'x' is not a tensor of numbers"),
        (["1", "float32", (1,), "y"], "no input named 'y'. Give values to one of: x."),
    ],
)
def test_values_that_do_not_fit_name_the_input_and_the_cause(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        typed(*arguments)


@pytest.fixture
def voice(tmp_path):
    """A model whose work follows the value of `frames`."""
    m = Model()
    steps = m.Range(0.0, m.input(value=np.float32(1), name="frames"), 1.0)
    rows = m.Add(m.Unsqueeze(steps, [1]), m.Mul(m.input(12, name="secret"), m.input(12, name="noise")))
    return m.save(tmp_path / "voice.onnx", m.MatMul(rows, m.weights(12, 4)))


def test_a_run_works_on_typed_values_and_records_none_of_a_file(voice, tmp_path, command):
    np.savez(tmp_path / "in.npz", secret=np.full(12, 4321.5, np.float32), frames=np.float32(3))
    flags = "--target", "cpu", "--mode", "eager", "--inputs", tmp_path / "in.npz", "--input-value", "frames=37"
    assert command("profile", voice, *flags, "-o", tmp_path / "run.passlens")[0] == 0
    (run,) = file.load(tmp_path / "run.passlens").runs
    assert [problem.flops for problem in run.problems if problem.family == "matmul"] == [2 * 37 * 12 * 4]
    frames, secret, noise = run.inputs
    assert [(each.source, each.values) for each in (frames, secret)] == [("typed", "37"), ("file", None)]
    with zipfile.ZipFile(tmp_path / "run.passlens") as saved:
        assert not any(b"4321.5" in saved.read(name) or b"all 432" in saved.read(name) for name in saved.namelist())

    previewed = preview_inputs(Job.of_run(run))
    assert [each.values for each in previewed] == ["37", "all 4322", noise.values]
    assert noise.source is InputSource.GENERATED and re.fullmatch(r"-[\d.]+ to [\d.]+", noise.values)


@pytest.mark.parametrize(("value", "status"), [("1", 0), ("1e6", 1)])
def test_verify_checks_the_typed_values(value, status, tmp_path, command):
    m = Model()
    model = m.save(tmp_path / "m.onnx", m.linear(m.linear(m.input(4, 16, name="x"), 16, 16), 16, 16))
    flags = "--target", "cpu", "--mode", "eager", "--precision", "fp16", "--input-value", f"x={value}"
    found, out, _ = command("verify", model, *flags)
    assert (found, "overflows fp16" in out) == (status, bool(status))


def test_values_that_do_not_fit_are_refused_before_anything_is_built(small_model, command):
    status, out, err = command("profile", small_model, "--dim-param", "rows=2", "--input-value", "x=1,2", "--json")
    assert (status, out) == (2, "")
    assert "The input 'x' has the shape [2, 24], but got 2 values." in err


def test_runs_on_other_typed_values_are_named_apart_and_are_no_repeats():
    slow, plain = records.run(input_values={"scales": [0.667, 2, 0.8]}), records.run()
    assert run_names([slow, plain]) == ["balanced · scales 0.667,2,0.8", "balanced"]
    assert Comparison(slow, plain).other_work == ["scales is 0.667,2,0.8 against not typed"]
    assert slow.workload.key != plain.workload.key
