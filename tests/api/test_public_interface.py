"""`passlens.compile`, its options and its Program."""

import subprocess
import sys
import types

import numpy as np
import pytest

import passlens
from passlens.options import Mode
from passlens.profile import events, file, recorder
from passlens.profile.analysis import passes
from passlens_app import resources
from tests.support.graphs import Model
from tests.support.paths import OWN_EXAMPLES


@pytest.mark.parametrize(
    ("value", "mode"),
    [(0, "eager"), (25, "eager"), (26, "balanced"), ("75", "balanced"), (76, "max"), (100, "max"), (" MaX ", "max")],
)
def test_a_number_goes_to_the_nearest_mode_with_ties_downward(value, mode):
    assert Mode.parse(value) == mode


@pytest.mark.parametrize(("value", "mode"), [(-1, "eager"), (250, "max")])
def test_a_number_outside_the_range_is_clamped_with_a_warning(value, mode):
    with pytest.warns(UserWarning, match="outside 0-100"):
        assert Mode.parse(value) == mode


@pytest.fixture(scope="module")
def doubler():
    m = Model()
    return m.proto(m.Mul(m.input(2, 3, name="x", declared=["n", 3]), 2.0))


def test_a_program_takes_any_array_of_the_right_shape_and_returns_the_callers_own(doubler):
    program = passlens.compile(doubler, target="cpu", mode=0, input_dims={"x": [2, 3]})
    (first,) = program.run({"x": np.arange(6.0).reshape(3, 2).T}).values()
    program.run({"x": np.zeros((2, 3))})
    assert first.dtype == np.float32
    assert first.tolist() == [[0, 4, 8], [2, 6, 10]]
    for inputs, message in (
        ({}, "'x' is missing"),
        ({"x": np.zeros((3, 3))}, r"compiled for \[2, 3\]"),
        ({"x": [[1, 2, 3], [4]]}, "'x' is not an array"),
    ):
        with pytest.raises(passlens.Error, match=message):
            program.run(inputs)


def test_a_symbolic_dimension_is_never_guessed(doubler):
    with pytest.raises(passlens.Error, match="--dim-param n=N"):
        passlens.compile(doubler, target="cpu")


def test_a_program_for_an_absent_device_says_why_it_cannot_run(doubler):
    program = passlens.compile(doubler, target="cuda:sm_87", mode="eager", dim_params={"n": 2})
    with pytest.raises(passlens.Error, match="only compiled"):
        program.run({"x": np.zeros((2, 3))})


def test_the_compile_time_is_a_stopwatchs_and_the_passes_account_for_it(tmp_path, monkeypatch):
    """The clock here counts Python's calls in this thread, so that a busy machine changes nothing."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    monkeypatch.setattr(recorder, "time", types.SimpleNamespace(perf_counter=lambda: calls / 1e6))
    compile_, model = passlens.compile, resources.samples()[0]
    sys.setprofile(count)
    try:
        program = compile_(model, target="cpu", mode="eager")
    finally:
        sys.setprofile(None)
    (run,) = program.profile.runs
    assert 0.95 * calls / 1e6 <= run.compile_s <= calls / 1e6
    assert passes.remainder(run) <= 0.05 * run.compile_s

    file.save(program.profile, tmp_path / "run.passlens")
    loaded = file.load(tmp_path / "run.passlens")
    assert loaded.runs == [run]
    assert "conv(" in loaded.artifacts[next(span.ir_after for span in run.spans if span.name == "fold_batch_norm")]
    event = events.SpanUpdated(run.spans[0])
    assert events.from_line(events.to_line(event)) == event


def test_a_script_needs_no_main_guard_and_may_hold_qt(tmp_path):
    script = f"""
from PySide6.QtWidgets import QApplication
app = QApplication([])
import numpy, passlens
program = passlens.compile({str(resources.samples()[0])!r}, target="cpu", mode="eager")
print(round(float(program.run({{"image": numpy.ones((1, 3, 128, 128))}})["output"].sum()), 4))
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.stdout == "1.0\n", done.stderr


@pytest.mark.parametrize("path", OWN_EXAMPLES, ids=lambda path: path.stem)
def test_the_recorded_example_opens_whole(path):
    profile = file.load(path)
    assert [(run.mode, run.verification.status) for run in profile.runs] == [(mode, "passed") for mode in Mode]
    for run in profile.runs:
        assert "H100" in run.hardware.device
        assert all(".entry" in profile.artifacts[problem.winner.artifacts["assembly"]] for problem in run.problems)
