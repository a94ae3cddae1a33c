"""`--compile-only`: the run is neither verified nor timed, and nothing pretends that it was."""

import json

import pytest

from passlens.profile import file
from passlens.profile.record import MEASURE_LANE
from passlens_app.presentation.headline import headline, one_line
from passlens_app.presentation.report import subtitle

FLAGS = ("--dim-param", "rows=5", "--compile-only")


@pytest.fixture(scope="module")
def saved(passlens_command, small_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("profiles") / "compiled.passlens"
    compilers = ("--compiler", "passlens", "--compiler", "onnxruntime")
    done = passlens_command("sweep", small_model, *FLAGS, *compilers, "--modes=balanced", "--target=cpu", "-o", path)
    assert done.returncode == 0, done.stderr
    return path


def test_only_the_tuner_times_anything(saved, command):
    own, other = runs = file.load(saved).runs
    for run in runs:
        assert run.compile_s > 0
        assert (run.latency, run.reference_latency, run.verification.status) == (None, None, "not_run")
        assert not any(launch.time_us for launch in run.launches)
    assert own.problems[0].winner.time_us > 0
    assert {span.name for span in own.spans + other.spans if span.lane == MEASURE_LANE} <= {
        "stop_builders",
        "finish_hashing",
    }
    assert [run["compile_only"] for run in json.loads(command("show", saved, "--json")[1])["runs"]] == [True, True]


def test_every_summary_says_so(saved, command):
    for run in file.load(saved).runs:
        assert [tile.value for tile in headline(run).tiles[1:3]] == ["not measured", "not run"]
        assert one_line(run).endswith("not verified or timed")
        assert subtitle(run).endswith("not verified or timed")
    text = command("show", saved)[1]
    assert "--compile-only" in text
    assert "passed" not in text


def test_a_gate_does_not_pass_on_the_missing_latency(saved, command):
    status, out, error = command("diff", saved, saved, "--fail-on", "latency=5%")
    assert (status, "Passed" in out) == (2, False)
    assert "record both without --compile-only" in error
    status, out, _ = command("diff", saved, saved, "--fail-on", "compile-time=1000s")
    assert status == 0
    assert "New: it was only compiled, and neither verified nor timed." in out
    assert "No results were checked" in out


@pytest.mark.parametrize("words", [("verify",), ("build", "-o", "m.plx"), ("sweep", "--max-latency", "5ms")])
def test_what_needs_measurements_refuses_it(command, small_model, words):
    status, _, error = command(*words, small_model, *FLAGS)
    assert (status, "compile-only" in error) == (2, True)
