"""The commands, run as users run them."""

import json
import os

import numpy as np
import pytest

import passlens
from passlens_app.jobs.request import Request
from tests.support.graphs import Model
from tests.support.harness import TARGETS

ROWS = ("--dim-param", "rows=5")


@pytest.fixture(scope="module")
def sweep(passlens_command, small_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("profiles") / "sweep.passlens"
    done = passlens_command("sweep", small_model, *ROWS, "--target", "cpu", "--json", "-o", path)
    assert done.returncode == 0, done.stderr
    return path, json.loads(done.stdout)


def test_a_sweep_gives_the_documented_json(sweep):
    runs = sweep[1]["runs"]
    assert [run["mode"] for run in runs] == ["eager", "balanced", "max"]
    for run in runs:
        assert (run["target"], run["verification"]["status"]) == ("cpu", "passed")
        assert run["latency_ms"]["median"] > 0
        assert sum(entry["seconds"] for entry in run["passes"]) + run["unaccounted_s"] == pytest.approx(
            run["compile_s"], abs=1e-4
        )
        assert (run["workload"]["shapes"], run["compiler"]["name"]) == ({"x": [5, 24]}, "passlens")
        assert [kernel["name"] for kernel in run["kernels"]] == ["gemm_add_relu", "softmax_kernel"]
        assert [kernel["problem"] for kernel in run["kernels"]] == [problem["id"] for problem in runs[0]["problems"]]
        for problem in run["problems"]:
            (winner,) = (candidate for candidate in problem["candidates"] if candidate["selected"])
            assert (winner["time_us"] is None) == (run["mode"] == "eager")
            assert all((c["reason"] is None) == (c["outcome"] == "measured") for c in problem["candidates"])
    eager, balanced, exhaustive = ({c["config"] for c in run["problems"][0]["candidates"]} for run in runs)
    assert len(eager) == 1
    assert eager < balanced < exhaustive


def test_show_prints_what_was_saved(passlens_command, sweep):
    assert json.loads(passlens_command("show", sweep[0], "--json").stdout) == sweep[1]
    text = passlens_command("show", sweep[0], "--all").stdout
    assert all(part in text for part in ("fold_constants", "gemm m5 n10 k24", "pruned", "Compile time against latency"))


@pytest.mark.parametrize(("words", "flag"), [((), "--version"), (("sweep",), "--deterministic")])
def test_help_shows_no_value_after_a_flag(passlens_command, words, flag):
    text = passlens_command(*words, "--help").stdout
    assert flag in text
    assert "bool" not in text


def test_a_screenshot_needs_no_display(passlens_command, sweep, tmp_path):
    done = passlens_command("window", sweep[0], "--screenshot", tmp_path / "window.png")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "window.png").read_bytes().startswith(b"\x89PNG")


def test_given_inputs_bind_the_dimensions_and_a_failed_check_exits_with_1(passlens_command, small_model, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.random.default_rng(0).standard_normal((3, 24)))
    flags = ("--inputs", tmp_path / "in.npz", "--precision", "bf16", "--tolerance", "1e-7", "--compile-mode", "-5")
    done = passlens_command("profile", small_model, *flags, "--json")
    (run,) = json.loads(done.stdout)["runs"]
    assert (done.returncode, run["mode"], run["verification"]["status"]) == (1, "eager", "failed")
    assert run["problems"][0]["name"] == "gemm m3 n10 k24"
    assert run["workload"]["shapes"] == {"x": [3, 24]}
    assert "outside 0-100" in done.stderr


def test_a_compile_only_run_measures_no_run_time(passlens_command, small_model):
    done = passlens_command("profile", small_model, *ROWS, "--target", "cuda:sm_87", "--mode", "eager", "--json")
    (run,) = json.loads(done.stdout)["runs"]
    assert (done.returncode, run["latency_ms"]["median"], run["verification"]["status"]) == (0, None, "not_run")
    assert all(kernel["time_us"] is None for kernel in run["kernels"])
    assert all(c["registers"] and c["compile_s"] for problem in run["problems"] for c in problem["candidates"])


def test_inspect_and_doctor(passlens_command, small_model):
    info = json.loads(passlens_command("inspect", small_model, "--json").stdout)
    assert info["inputs"] == [{"name": "x", "dtype": "float32", "dims": ["rows", 24]}]
    assert "--dim-param rows=N" in passlens_command("inspect", small_model).stdout
    assert "cpu" in [check["target"] for check in json.loads(passlens_command("doctor", "--json").stdout)["checks"]]


BAD_FLAGS = [
    ((), "--dim-param rows=N"),
    (("--dim-param", "row=5"), "Use one of: rows"),
    (("--dim-param", "rows=5,batch=1"), "Repeat the flag for each name"),
    (("--dim-param", "rows=4x"), "Write it as --dim-param NAME=4"),
    (("--dim-param", "rows=many"), "no other dimension of the model. Give it a whole number, a range"),
    (("--input-dim", "x=5x25"), "fixes dimension 1 at 24"),
    (("--input-dim", "x=5,24", "--dim-param", "rows=6"), "'rows' is 5 here and 6 elsewhere"),
    ((*ROWS, "--target", "tpu"), "There is no target 'tpu'"),
    ((*ROWS, "--precision", "fp16,bf16"), "Only a sweep takes several"),
    ((*ROWS, "--mode", "fast"), "Use eager, balanced, max"),
    ((*ROWS, "--pin", "matmul=v9:m=1"), "unknown version v9"),
    ((*ROWS, "--inputs", "absent.npz"), "Cannot open absent.npz"),
    ((*ROWS, "-o", "absent/run.passlens"), "missing or read-only"),
    ((*ROWS, "--tuning-budget", "-1"), "0 or more"),
    ((*ROWS, "--opt-level", "4"), "must be 0, 1, 2 or 3"),
]
if "cuda" not in TARGETS:
    BAD_FLAGS.append(((*ROWS, "--target", "cuda"), "No NVIDIA GPU was found"))


def assert_refused(done, *parts):
    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert all(part in done.stderr for part in parts), done.stderr


@pytest.mark.parametrize(("flags", "message"), BAD_FLAGS)
def test_bad_flags_get_one_message(passlens_command, small_model, tmp_path, flags, message):
    assert_refused(passlens_command("profile", small_model, *flags, cwd=tmp_path), message)


def test_bad_files_get_one_message_and_replace_nothing(passlens_command, sweep, tmp_path):
    kept = tmp_path / "kept.passlens"
    kept.write_text("an earlier run")
    assert_refused(passlens_command("profile", tmp_path / "absent.onnx", "-o", kept), "absent.onnx", "No such file")
    assert_refused(passlens_command("sweep", kept), "is text, not a binary ONNX model")
    assert_refused(passlens_command("show", kept), "not a Passlens profile")
    assert kept.read_text() == "an earlier run"
    kept.write_bytes(sweep[0].read_bytes()[:-100])
    assert_refused(passlens_command("show", kept), "damaged or cut short")

    m = Model()
    path = m.save(tmp_path / "odd.onnx", m.Spell(m.Magic(m.input(3), domain="com.example"), domain="com.example"))
    assert_refused(passlens_command("profile", path), "com.example.Magic (at Magic_0)", "Spell (at Spell_1)")


def test_several_models_get_a_profile_each_and_a_bad_one_loses_no_other(passlens_command, small_model, tmp_path):
    m = Model()
    y = m.Relu(m.input(2, 3, name="y", declared=["batch", 3]))
    for folder in "ab":
        (tmp_path / folder).mkdir()
        m.save(tmp_path / folder / "model.onnx", y)
    models = ("a/model.onnx", "absent.onnx", small_model, "b/model.onnx")
    flags = (*ROWS, "--input-dim", "y=4,3", "--target", "cpu", "--mode", "eager")
    done = passlens_command("profile", *models, *flags, "-o", "out", "--json", cwd=tmp_path)
    assert (done.returncode, "error: absent.onnx: " in done.stderr) == (2, True)
    assert [run["verification"]["status"] for run in json.loads(done.stdout)["runs"]] == ["passed"] * 3
    saved = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert saved == ["a-model.passlens", "b-model.passlens", "small model.passlens"]
    both = ("profile", small_model, "a/model.onnx")
    assert_refused(passlens_command(*both, "--dim-param", "row=5", cwd=tmp_path), "None of the models has 'row'")
    assert_refused(passlens_command(*both, "-o", "one.passlens", cwd=tmp_path), "Give -o a folder")


def test_a_cache_is_filled_shown_and_cleared(passlens_command, small_model, tmp_path):
    assert_refused(passlens_command("cache", tmp_path), "holds no cache")
    command = ("profile", small_model, *ROWS, "--target", "cpu", "--cache", tmp_path)
    assert "(cold cache)" in passlens_command(*command).stdout
    assert "(warm cache)" in passlens_command(*command).stdout
    shown = json.loads(passlens_command("cache", tmp_path, "--limit", 5, "--json").stdout)
    assert (shown["winners"]["entries"], shown["binaries"]["bytes"] > 0, shown["limit_bytes"]) == (2, True, 5 << 20)
    cleared = json.loads(passlens_command("cache", tmp_path, "--clear", "--json").stdout)
    assert cleared["winners"] == cleared["binaries"] == {"entries": 0, "bytes": 0}


def test_a_budget_alone_tunes_in_the_space_of_max(passlens_command, small_model):
    done = passlens_command("profile", small_model, *ROWS, "--target", "hip:gfx90a", "--tuning-budget", 0, "--json")
    (run,) = json.loads(done.stdout)["runs"]
    outcomes = [candidate["outcome"] for problem in run["problems"] for candidate in problem["candidates"]]
    assert (run["mode"], outcomes.count("unmeasured"), "over_budget" in outcomes) == ("max", 2, True)


def test_the_self_test_passes_here_and_needs_a_device(passlens_command):
    done = passlens_command("doctor", "--self-test", "--target", "cpu")
    assert (done.returncode, "40 of 40 checks passed" in done.stdout) == (0, True), done.stdout
    assert_refused(passlens_command("doctor", "--self-test", "--target", "cuda:sm_87"), "no sm_87 device to test")


def test_a_verified_run_leaves_nothing_in_the_users_folders(passlens_command, small_model, tmp_path):
    """With its telemetry on, ONNX Runtime keeps an identifier and a queue of events there."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    environment |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = passlens_command("verify", small_model, *ROWS, "--target", "cpu", env=environment)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.rglob("*")) == []


def test_a_sweep_adds_budgets_and_repeats():
    jobs = Request("model.onnx", {"remote": "host", "budgets": [5, 1, 5], "repeats": 2}).sweep
    labels = ["eager", "balanced", "max, 1 s budget", "max, 5 s budget", "max"]
    assert [job.new_run().label for job in jobs] == labels * 2
    assert [job.checks.time_reference for job in jobs] == [False] * 9 + [True]
    assert {job.remote for job in jobs} == {"host"}
    for bad in ({"repeats": 0}, {"budgets": [-1]}, {"budgets": [float("nan")]}):
        with pytest.raises(passlens.Error):
            Request("model.onnx", bad)


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ({"exhaustive": False}, "balanced"),
        ({"exhaustive": True}, "max"),
        ({"tuning_budget": 2}, "max, 2 s budget"),
        ({"tuning_budget": 2, "mode": "eager"}, "eager"),
    ],
)
def test_a_run_is_labelled_with_the_tuning_that_its_flags_ask_for(values, label):
    assert Request("model.onnx", values).job.new_run().label == label
