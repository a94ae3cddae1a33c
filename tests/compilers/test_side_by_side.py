"""Several compilers in one sweep, on one curve and in one comparison; and the window's list of them."""

import dataclasses
import json

import pytest

from passlens.errors import OptionError, ProfileError
from passlens.flags.declaration import Several
from passlens.profile import file
from passlens.profile.analysis import same_work, tradeoff
from passlens.profile.diff import gate
from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import Compiler, Hardware, ModelInfo, Profile, Run, RunState, Timing, usual_capabilities
from passlens.profile.summary import summarise_comparison
from passlens.profile.text import gate_messages, side_by_side
from passlens.profile.text.cause_rows import cause_rows
from passlens_app.doctor import diagnose
from passlens_app.jobs.request import Request
from passlens_app.reports import writing
from passlens_app.window.application import screenshot_window
from tests.support import migraphx_logs, tensorrt_logs


def live(compiler="passlens", target="cuda:sm_90", device="H100", shape=(1, 1, 8, 8)):
    model = ModelInfo("model.onnx", sha256="ab" * 32)
    run = Run("balanced", target, state=RunState.FINISHED, model=model, hardware=Hardware(device), compile_s=2.0)
    run.capabilities = usual_capabilities(compiler)
    return dataclasses.replace(run, compiler=Compiler(compiler), shapes={"x": list(shape)}, latency=Timing([[90.0]]))


def test_a_sweep_gives_each_compiler_its_own_efforts_and_path():
    values = {"compiler": Several(["passlens", "migraphx", "onnxruntime:cuda"]), "budgets": [5], "modes": ["max"]}
    jobs = Request("m.onnx", values | {"compiler_path": "env/bin/python"}).sweep
    assert [(job.compiler, job.compiler_path, job.options.tuning_budget) for job in jobs] == [
        ("passlens", None, 5),
        ("passlens", None, None),
        ("migraphx", None, None),
        ("onnxruntime:cuda", "env/bin/python", None),
    ]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"compiler": "tensorrt"}, "Open a log of trtexec"),
        ({"compiler": "migraphx:cuda"}, "no compiler 'migraphx:cuda'"),
        ({"compiler_path": "python"}, "Add --compiler"),
    ],
)
def test_a_wrong_choice_is_refused(values, message):
    with pytest.raises(OptionError, match=message):
        Request("m.onnx", values)


def test_three_compilers_stand_on_one_curve_and_compare(passlens_command, replay, small_model, tmp_path):
    compilers = ["--compiler=passlens", "--compiler=onnxruntime", "--compiler=migraphx", "--compiler-path", replay.path]
    saved, rest = tmp_path / "all.passlens", ["--dim-param", "rows=5", "--modes", "eager", "--threads", "1"]
    swept = passlens_command("sweep", small_model, *compilers, *rest, "-o", saved, "--json")
    assert swept.returncode == 0, swept.stderr
    printed = json.loads(swept.stdout)
    assert [run["compiler"]["name"] for run in printed["runs"]] == ["passlens", "onnxruntime", "migraphx"]
    assert [note.partition(":")[0] for note in printed["comparison_notes"]] == [
        "The runs were on different devices",
        "The latencies were timed in different ways",
        "The compile times cover different work",
    ]
    (runs,) = tradeoff.workloads(file.load(saved).runs)
    assert len(tradeoff.points(runs)) == 3
    comparison = Comparison(runs[0], runs[1])
    assert summarise_comparison(comparison)["verdict"].startswith("This compares onnxruntime with passlens.")
    assert sum(cause.seconds for cause in comparison.causes) == pytest.approx(comparison.compile_time.delta)
    assert comparison.layers
    assert not Comparison(runs[2], runs[1]).layers  # this MIGraphX names no nodes
    undisturbed = dataclasses.replace(runs[2], compile_disturbance=None)
    assert gate_messages.breach(gate.Limit.parse("compile-time=20%"), Comparison(runs[1], undisturbed))
    with pytest.raises(ProfileError, match="ONNX Runtime reports none"):
        gate_messages.breach(gate.Limit.parse("skipped=0"), comparison)


def test_one_compilers_devices_stay_apart_and_need_no_note():
    assert len(tradeoff.workloads([live(), live(device="H200")])) == 2
    assert side_by_side.notes([live(), live()]) == []
    assert side_by_side.notes([live(), live("onnxruntime", "cpu", "EPYC")])[0] == (
        "The runs were on different devices: H100 (passlens); EPYC (onnxruntime)."
    )


def test_a_log_joins_a_workload_only_when_the_user_declares_the_same_work(read, tmp_path):
    runs = [live(), live(shape=(8, 1, 8, 8)), *read(tensorrt_logs.trtexec())]
    assert len(tradeoff.workloads(runs)) == 3
    same_work.declare_same_work(runs)
    file.save(Profile(runs), tmp_path / "joined.passlens")
    joined = file.load(tmp_path / "joined.passlens").runs
    assert tradeoff.workloads(joined) == [[joined[0], joined[2]], [joined[1]]]
    assert "run.log was declared to be the same work" in side_by_side.notes(joined[::2])[-1]


def test_a_log_that_fits_no_workload_or_several_is_refused(read):
    with pytest.raises(ProfileError, match="cannot be the same work: x is 1x1x8x8 against 8x1x8x8"):
        same_work.declare_same_work([live(shape=(8, 1, 8, 8)), *read(tensorrt_logs.trtexec())])
    with pytest.raises(ProfileError, match="have no input of that shape"):
        same_work.declare_same_work([live(shape=(8,)), *read(tensorrt_logs.trtexec().replace("for x", "for image"))])
    with pytest.raises(ProfileError, match="fits 2 models or sizes"):
        same_work.declare_same_work([live(), live(shape=(8,)), *read(migraphx_logs.log(framed=False))])


def test_two_tensorrt_builds_compare(read):
    slower = tensorrt_logs.trtexec().replace("built in 10 ", "built in 30 ").replace("in 8 seconds", "in 28 seconds")
    comparison = Comparison(*read(tensorrt_logs.trtexec() + slower))
    assert (cause_rows(comparison)[0].title, comparison.causes[0].seconds) == ("slower candidates", pytest.approx(20))


def test_the_window_joins_a_log_and_lists_the_compilers(qtbot, read, replay, monkeypatch, tmp_path):
    runs = [live(), *read(tensorrt_logs.trtexec())]
    window = screenshot_window(writing, Profile(runs), runs[0], (1280, 720), "light")
    qtbot.addWidget(window)
    view = window.views["Tradeoff"]
    window.show_view(view.title)
    assert (len(view.points), view.same_work.isVisible()) == (1, True)
    view.same_work.click()
    assert (len(view.points), "different devices" in view.notes.text()) == (2, True)
    window.document.unsaved = False

    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    compilers = window.bar.compiler
    compilers.path_added.disconnect()
    compilers.add_path(str(replay.path))
    window.bar.set_devices(dataclasses.asdict(diagnose([str(replay.path)])))
    absent = compilers.model().item(compilers.findData("migraphx"))
    assert (absent.isEnabled(), "neither on the PATH" in absent.text()) == (False, True)
    assert (window.request().job.compiler, window.request().job.compiler_path) == ("migraphx", str(replay.path))
