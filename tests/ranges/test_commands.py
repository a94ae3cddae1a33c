"""Ranges in the commands, the profile and the window."""

import json
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.profile import file
from passlens.runtime.ranged_program import RangedProgram
from passlens_app.presentation.sizes import size_figure
from tests.app.window.conftest import window  # noqa: F401
from tests.support.ranged_graphs import RangedModel

FLAGS = ("--dim-param", "n=9..64", "--target", "cpu", "--mode", "eager")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    m = RangedModel()
    return m.save(tmp_path_factory.mktemp("models") / "mean.onnx", m.ReduceMean(m.tensor("n", 3), axes=[0]))


@pytest.fixture(scope="module")
def saved(passlens_command, model):
    done = passlens_command("profile", model, *FLAGS, "-o", path := Path(model).with_suffix(".passlens"))
    assert done.returncode == 0, done.stderr
    assert "Latency against size" in done.stdout
    return path


def test_the_profile_verifies_and_times_several_sizes(saved, command):
    (run,) = json.loads(command("show", saved, "--json")[1])["runs"]
    assert [(x["sizes"]["n"], x["capacity"]["n"]) for x in run["by_size"]] == [
        (9, 24),
        (17, 24),
        (24, 24),
        (45, 64),
        (64, 64),
    ]
    assert all(x["verification"]["status"] == "passed" and x["latency_ms"]["median"] > 0 for x in run["by_size"])
    assert [dot.x for dot in size_figure(file.load(saved).runs[0]).dots] == [9, 17, 24, 45, 64]


def test_inspect_says_what_a_range_is_padded_to(model, command):
    assert "inputs are padded to: n 24; n 64." in command("inspect", model, "--dim-param", "n=9..64")[1]


def test_a_wrong_result_at_one_size_fails_the_verification(model, command, monkeypatch):
    run = RangedProgram.run

    def wrong_at_17(self, inputs):
        return {name: x + (len(inputs["x0"]) == 17) for name, x in run(self, inputs).items()}

    monkeypatch.setattr(RangedProgram, "run", wrong_at_17)
    status, out, _ = command("verify", model, *FLAGS)
    assert (status, "at n 17, " in out) == (1, True)


def test_the_winners_of_a_profile_are_built_for_the_whole_range(model, saved, command, tmp_path):
    status, out, error = command("build", model, "--winners", saved, "-o", path := tmp_path / "m.plx")
    assert (status, "Inputs are padded to: n 24; n 64." in out) == (0, True), error
    with passlens.load(path) as program:
        (mean,) = program.run({"x0": np.arange(33, dtype=np.float32).reshape(11, 3)}).values()
    np.testing.assert_allclose(mean, [[15, 16, 17]], rtol=1e-6)
    assert "no run of x0 [64, 3]" in command("build", model, "--winners", saved, "--dim-param", "n=64", "-o", path)[2]


def test_the_window_keeps_the_range_and_plots_its_sizes(saved, window, qtbot):  # noqa: F811
    with qtbot.waitSignal(window.document.model_changed, timeout=60_000):
        window.files.open(saved)
    assert window.sidebar.dimensions()["dim_params"] == {"n": "9..64"}
    window.show_view("Deploy")
    qtbot.waitUntil(window.views["Deploy"].by_size.isVisible)
