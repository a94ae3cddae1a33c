"""What the profile, `build` and `inspect` say of a model that other data compiles again."""

import json

import numpy as np
import pytest
from onnx import helper

import passlens
from passlens.errors import InputError
from passlens.profile import summary
from passlens_app import cli
from passlens_app.presentation.report import run_report
from tests.support.graphs import Model


def counted_rows(m):
    """Builds a model that multiplies as many rows as have a positive first feature. Nothing shows it a bound."""
    x = m.input(value=np.float32([[1] * 8, [-1] * 8, [1] * 8]), name="x")
    chosen = m.Range(0, m.ReduceSum(m.Cast(m.Greater(m.Gather(x, 0, axis=1), 0.0), to=7), keepdims=0), 1)
    return m.MatMul(m.Gather(x, chosen), m.weights(8, 8))


def branch_on_flag(m):
    x, flag = m.input(3, 8, name="x"), m.input(value=True, name="flag")
    branches = {}
    for name, width in (("then_branch", 8), ("else_branch", 4)):
        inner = Model(prefix=name)
        branches[name] = inner.proto(inner.MatMul(x, inner.weights(8, width))).graph
    return m.If(flag, **branches)


def fixed_shapes_on_the_host(m):
    return m.MatMul(m.Det(m.input(3, 8, 2, 2, name="x")), m.weights(8, 8))


def command(capsys, *words):
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main(list(map(str, words)))
    return capsys.readouterr()


@pytest.mark.parametrize(
    ("build", "other", "cause", "limit"),
    [
        (counted_rows, {"x": np.ones((3, 8), np.float32)}, "data that gives other shapes", "has the shape [2, 8]"),
        (branch_on_flag, {"flag": np.array(False)}, "another value of 'flag'", "unless 'flag' is 1"),
    ],
)
def test_what_other_data_would_compile_is_said_everywhere(build, other, cause, limit, tmp_path, capsys, cache):
    m = Model()
    model, saved = m.save(tmp_path / "m.onnx", build(m)), tmp_path / "m.plx"
    np.savez(inputs := tmp_path / "in.npz", **m.feeds)
    options = "--target", "cpu", "--mode", "eager", "--jobs", 1, "--cache", cache
    built = command(capsys, "build", model, "--inputs", inputs, "-o", saved, *options)
    assert "does not run on all inputs" in built.err
    assert limit in built.err
    assert ("--data-bound N, the largest size at the node 'Range_" in built.err) == (build is counted_rows)
    assert "Saved" not in built.err
    assert limit in command(capsys, "inspect", saved).out
    (size,) = json.loads(command(capsys, "inspect", saved, "--json").out)["sizes"]
    assert limit in size["refuses"][0]
    with passlens.load(saved) as loaded:
        loaded.run(m.feeds)
        with pytest.raises(InputError, match="would have to be compiled"):
            loaded.run(m.feeds | other)

    with passlens.compile(model, "cpu", "eager", jobs=1, cache=cache) as program:
        (run,) = summary.summarise(program.profile)["runs"]
        assert run["compiles_again"]
        (warning,) = (each for each in run["warnings"] if cause in each)
        assert warning in [
            each.text for each in run_report(program.profile.runs[0], program.profile.runs).opening.warnings
        ]


@pytest.mark.parametrize(("build", "compiles_again"), [(branch_on_flag, True), (fixed_shapes_on_the_host, False)])
def test_a_file_that_runs_on_all_inputs_refuses_nothing(build, compiles_again, tmp_path, capsys, cache):
    m = Model()
    with passlens.compile(m.proto(build(m)), "cpu", "eager", jobs=1, cache=cache) as program:
        for flag in (True, False):
            program.run({name: np.array(flag) if name == "flag" else value for name, value in m.feeds.items()})
        program.save(saved := tmp_path / "m.plx")
        (run,) = summary.summarise(program.profile)["runs"]
    assert run["compiles_again"] is compiles_again
    assert json.loads(command(capsys, "inspect", saved, "--json").out)["sizes"][0]["refuses"] == []


@pytest.mark.parametrize("one_file", [True, False])
def test_a_models_size_has_its_external_data(one_file, tmp_path, capsys, cache):
    m = Model()
    constant = m.Constant(value=helper.make_tensor("c", 1, [512], m.normal(512).tobytes(), raw=True))
    y = m.Add(m.MatMul(m.input(1, 64), m.weights(64, 512)), constant)
    external = {"save_as_external_data": True, "convert_attribute": True, "all_tensors_to_one_file": one_file}
    model = m.save(tmp_path / "m.onnx", y, **external)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert size > 65 * 512 * 4
    assert json.loads(command(capsys, "inspect", model, "--json").out)["bytes"] == size
