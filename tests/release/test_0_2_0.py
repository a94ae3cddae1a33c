"""What Passlens 0.2.0 stored still opens whole, and what was written against it still runs.

That release made every profile and saved program in the folder 0.2.0, from the models and logs beside them. None is
ever made again. NAME.json is what `passlens show NAME.passlens --json` printed, and NAME.plx.json what `inspect` did.
The CPU programs are built for x86-64-v2, so that any test machine runs them. The max run was measured on an H200.
Only the folder in each model's path has been replaced.
"""

import json
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import passlens
from passlens.profile import file
from tests.support.harness import TARGETS
from tests.support.paths import RELEASE_0_2_0
from tests.support.releases import assert_holds, printed_json

PROFILES = sorted(path.stem for path in RELEASE_0_2_0.glob("*.passlens"))
PROGRAMS = sorted(path.stem for path in RELEASE_0_2_0.glob("*.plx"))
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored programs are x86-64 code")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    copy = shutil.copytree(RELEASE_0_2_0, tmp_path / "stored")
    monkeypatch.chdir(copy)
    return copy


def assert_computes(program, model, x, tolerance=1e-5):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(RELEASE_0_2_0 / model, options).run(None, {"x": x})
    (result,) = program.run({"x": x}).values()
    np.testing.assert_allclose(result, expected, atol=tolerance)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("name", PROFILES)
def test_a_stored_profile_keeps_every_field_also_once_saved_again(name, tmp_path):
    with zipfile.ZipFile(RELEASE_0_2_0 / f"{name}.passlens") as archive:
        expected = json.loads(archive.read("profile.json"))
        texts = {Path(member).name: archive.read(member).decode() for member in archive.namelist()[1:]}
    stored = file.load(RELEASE_0_2_0 / f"{name}.passlens")
    file.save(stored, tmp_path / "again.passlens")
    again = file.load(tmp_path / "again.passlens")
    assert expected["version"] == 2
    assert_holds(stored.runs, expected["runs"], "runs")
    assert again.runs == stored.runs
    assert dict(again.artifacts) == dict(stored.artifacts) == texts


@pytest.mark.parametrize("name", PROFILES)
def test_the_json_of_a_stored_profile_keeps_its_keys_and_values(name, folder, capsys):
    expected = json.loads(Path(f"{name}.json").read_text())
    found = printed_json(capsys, "show", f"{name}.passlens")
    assert found.keys() >= expected.keys()
    for run, old in zip(found["runs"], expected["runs"], strict=True):
        assert len(run["warnings"]) >= len(old.pop("warnings"))  # their sentences may improve
        assert_holds(run, old, "runs")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_program_is_described_as_it_was(name, folder, capsys):
    expected = json.loads(Path(f"{name}.plx.json").read_text())
    assert_holds(printed_json(capsys, "inspect", f"{name}.plx"), expected, "json")


@on_x86
def test_a_stored_program_runs_each_of_its_sizes():
    with passlens.load(RELEASE_0_2_0 / "sizes.plx") as program:
        for batch in (1, 4):
            assert_computes(program, "mlp.onnx", normal(batch, 32))
        with pytest.raises(passlens.Error, match=r"\[4, 32\]"):
            program.run({"x": normal(2, 32)})


@on_x86
def test_a_stored_program_runs_its_segments():
    with passlens.load(RELEASE_0_2_0 / "segmented.plx") as program:
        assert_computes(program, "segmented.onnx", 2 * np.load(RELEASE_0_2_0 / "segmented.npz")["x"])


@on_x86
def test_a_stored_quantised_program_gives_the_result_that_it_gave():
    stored = np.load(RELEASE_0_2_0 / "quantised-result.npz")
    with passlens.load(RELEASE_0_2_0 / "quantised.plx") as program:
        np.testing.assert_array_equal(*program.run({"x": stored["x"]}).values(), stored["y"])


@pytest.mark.skipif("cuda" not in TARGETS, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", ["sm_90", "tuned-sm_90"])
def test_a_stored_program_runs_on_its_gpu(name):
    with passlens.load(RELEASE_0_2_0 / f"{name}.plx") as program:
        assert_computes(program, "mlp.onnx", normal(4, 32), tolerance=2e-3)


def test_a_program_of_another_architecture_is_refused_by_name():
    with pytest.raises(passlens.Error, match="is built for hip:gfx942"):
        passlens.load(RELEASE_0_2_0 / "gfx942.plx")


@on_x86
def test_a_program_that_uses_all_that_was_documented_runs(folder):
    script = Path(__file__).with_name("documented_0_2_0.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
