"""What Passlens 0.1.0 stored still opens whole, and what was written against it still runs.

That release made every file in the folder 0.1.0, from its model.onnx and run.log. None is ever made again.
NAME.json is what `passlens show NAME.passlens --json` printed; NAME.fields.json has every attribute of the loaded runs.
"""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PySide6.QtCore import QSettings

import passlens
from passlens.profile import file
from passlens_app import cli
from passlens_app.reports import writing
from passlens_app.window.main_window import MainWindow
from passlens_app.window.settings import Settings
from tests.support.paths import RELEASE_0_1_0
from tests.support.releases import assert_holds, printed_json

PROFILES = ["finished", "cancelled", "compile-only", "from-a-log"]
TABLES = {
    "kernels": "Problem,Kernel,Launches,Time (µs),Share (of 1),Configs,Tuning (s),Gain (µs)",
    "passes": "Pass,Stage,Wall time (s),Self (s),Worker time (s),Nodes",
    "candidates": "Problem,Config,Outcome,Time (µs),Noise (µs),Build (s),Registers,Shared (bytes),Spills (bytes)",
    "skipped": "Problem,Config,Outcome,Cost (s),Reason",
    "tradeoff": "Mode,Compile (s),Latency (µs),Noise (µs),Verified,Error,Worth it",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    copy = shutil.copytree(RELEASE_0_1_0, tmp_path / "stored")
    monkeypatch.chdir(copy)
    return copy


@pytest.mark.parametrize("name", PROFILES)
def test_every_field_of_a_stored_profile_answers_as_it_did_also_once_saved_again(name, tmp_path):
    expected = json.loads((RELEASE_0_1_0 / f"{name}.fields.json").read_text())
    stored = file.load(RELEASE_0_1_0 / f"{name}.passlens")
    file.save(stored, tmp_path / "again.passlens")
    again = file.load(tmp_path / "again.passlens")
    assert_holds(stored.runs, expected, "runs")
    assert again.runs == stored.runs
    assert dict(again.artifacts) == dict(stored.artifacts)


@pytest.mark.parametrize("name", PROFILES)
def test_the_json_of_a_stored_profile_keeps_its_keys_and_values(name, folder, capsys):
    expected = json.loads(Path(f"{name}.json").read_text())
    assert_holds(printed_json(capsys, "show", f"{name}.passlens"), expected, "json")


def test_a_log_reads_as_it_did_and_pairs_with_the_profile_that_was_made_of_it(folder, capsys):
    (expected,) = json.loads(Path("from-a-log.json").read_text())["runs"]
    (found,) = printed_json(capsys, "show", "run.log")["runs"]
    assert found["mode"] == "balanced" and found["unknown"].keys() >= expected.pop("unknown").keys()
    del expected["verification"]["message"]  # sentences may improve
    assert_holds(found, expected, "json")
    (comparison,) = printed_json(capsys, "diff", "from-a-log.passlens", "run.log")["comparisons"]
    assert comparison["differences"] == {}


def test_a_log_is_chosen_by_its_mode(folder, capsys):
    Path("long.log").write_text(Path("run.log").read_text().replace("--fp16", "--exhaustive-tune"))
    found = printed_json(capsys, "diff", "run.log", "long.log", "--base-run", "balanced", "--run", "max")
    assert found["comparisons"][0]["differences"]["option mode"] == ["balanced", "max"]


@pytest.mark.parametrize("table", TABLES)
def test_the_columns_of_a_csv_keep_their_places(table, folder):
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main(["report", "finished.passlens", "-o", "table.csv", "--table", table])
    assert Path("table.csv").read_text(encoding="utf-8").startswith(TABLES[table])


def test_a_logs_tuned_problems_have_only_the_launches_that_it_shows(folder):
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main(["report", "run.log", "-o", "table.csv"])
    rows = csv.DictReader(Path("table.csv").read_text(encoding="utf-8").splitlines())
    assert [row["Launches"] for row in rows][:4] == ["4", "2", "", ""]


def test_the_json_of_a_comparison_keeps_its_keys_and_figures(folder, capsys):
    expected = json.loads(Path("diff.json").read_text())
    found = printed_json(capsys, "diff", *["finished.passlens"] * 2, "--base-run", "eager", "--run", "max")
    (old,), (new,) = expected.pop("comparisons"), found["comparisons"]
    assert_holds(found, expected, "json")
    assert new.keys() >= old.keys()
    # What is allowed for noise, and the words of the verdict, are judgements that may improve.
    for figure in ("compile_s", "latency_s"):
        assert new[figure].keys() >= old[figure].keys()
        assert (new[figure]["before"], new[figure]["after"]) == (old[figure]["before"], old[figure]["after"])
    for part in ("base", "new", "whole_command", "differences", "passes", "problems", "kernels"):
        assert_holds(new[part], old[part], part)


def test_a_stored_cache_does_no_harm_and_a_stored_tune_list_is_tried(folder):
    inputs = dict(np.load("inputs.npz"))
    (expected,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    for more in ({}, {"tune_list": "tune-list.json", "mode": "balanced"}):
        program = passlens.compile("model.onnx", "cpu", dim_params={"rows": 5}, cache="cache", **more)
        (result,) = program.run(inputs).values()
        program.close()
        np.testing.assert_allclose(result, expected, rtol=1e-4)
    assert "v1:rows=64,across=1" in {candidate.config for _, candidate in program.profile.runs[0].candidates()}


def test_the_window_starts_with_its_stored_settings(folder, qtbot):
    settings = Settings(QSettings("window.conf", QSettings.Format.IniFormat))
    window = MainWindow(writing, settings, find_devices=False)
    qtbot.addWidget(window)
    flags = [
        "--target auto --mode max --precision fp16",
        "--jobs 3 --threads 2 --opt-level 2",
        "--deterministic",
        "--skip-pass fuse_attention --skip-pass fuse_horizontal",
        "--tuning-budget 7.5 --tune-list tune-list.json --cache cache",
        "--remote me@gpu-server",
        "--tolerance 0.001",
    ]
    request, theme = window.request(), settings.get("theme", "system")
    window.set_theme("light")  # the theme is the application's, and outlives the window
    assert [flag for flag in flags if flag not in request.job.command()] == []
    assert "--budget 5 --budget 10 --repeat 2" in request.sweep_command()
    assert (theme, settings.recent_files()) == ("dark", [Path("finished.passlens")])


def test_a_program_that_uses_all_that_was_documented_runs(folder):
    script = Path(__file__).with_name("documented_0_1_0.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
