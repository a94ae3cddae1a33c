"""MIGraphX, driven live: through a script that replays real logs, and through a real driver where there is one."""

import gzip
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from passlens.compilers.choice import compiler_named
from passlens.errors import CompilerError
from passlens.measure.checks import Checks
from passlens.options import Options
from passlens.profile.analysis.passes import pass_tree
from passlens.profile.events import ProblemFound, RunBuilder
from passlens.profile.record import Profile, RunState, Verdict
from passlens_app.jobs.job import Job
from passlens_app.jobs.runner import WorkerRun
from tests.support import migraphx_replay
from tests.support.graphs import Model

ROWS = {"dim_params": {"rows": 5}}


def real_driver():
    try:
        return compiler_named("migraphx").find().path
    except CompilerError:
        return None


@pytest.mark.parametrize("log", ["perf-transformer", "perf-exhaustive", "perf-fp16-detailed"])
def test_a_live_run_has_the_figures_of_its_log(profile, replay, read, small_model, log):
    replay.script(perf=log)
    live = profile("migraphx", small_model, replay.path, **ROWS)
    (saved,) = read((migraphx_replay.LOGS / f"{log}.log").read_text())
    for figure in ("compile_s", "spans", "launches", "latency"):
        assert getattr(live, figure) == getattr(saved, figure)
    assert {problem.id: problem for problem in live.problems} == {problem.id: problem for problem in saved.problems}
    assert (live.error, live.source, live.shapes, live.cache) == (None, None, {"x": [5, 24]}, "cold")
    assert (live.compiler.version, live.verification.status) == ("2.14.0", Verdict.PASSED)


def test_the_arguments_reach_the_driver_as_they_are(profile, replay, tmp_path, monkeypatch):
    m = Model()
    ids = m.input(value=[[0, 1]], name="ids; $(touch x)", declared=["batch", 2])
    model = m.save(tmp_path / "a `b` 'c'.onnx", m.Gather(m.normal(4, 3), ids))
    monkeypatch.setenv("MIGRAPHX_PROBLEM_CACHE", "warm.json")
    options = {"dim_params": {"batch": 8}, "precision": "fp16", "jobs": 3, "opt_level": 1}
    run = profile("migraphx", model, replay.path, Checks(tolerance=0.5), **options)
    perf, verify = replay.calls
    sizes = [model, "--input-dim", f"@{ids}", "8", "2"]
    assert perf["arguments"][:10] == ["perf", *sizes, "--fill1", ids, "--gpu", "--fp16"]
    assert perf["variables"] == {
        "MIGRAPHX_TIME_PASSES": "1",
        "MIGRAPHX_TRACE_BENCHMARKING": "2",
        "MIGRAPHX_GPU_COMPILE_PARALLEL": "3",
    }
    assert verify["arguments"][:6] == ["verify", *sizes]
    assert verify["arguments"][-4:] == ["--compiled-model", perf["arguments"][-1], "--rms-tol", "0.5"]
    assert ("--opt-level" in run.warnings[0], "opt_level" in run.options) == (True, False)


@pytest.mark.parametrize(
    ("mode", "flags", "setting"),
    [
        ("eager", [], "MIGRAPHX_SKIP_BENCHMARKING=1"),
        ("max", [], "--exhaustive-tune"),
        ("eager", ["--compile-mode"], "--compile-mode eager"),
        ("max", ["--compile-mode"], "--compile-mode max --exhaustive-tune"),
    ],
)
def test_a_mode_is_asked_for_as_this_driver_takes_it(profile, replay, small_model, mode, flags, setting):
    replay.script(flags=flags)
    run = profile("migraphx", small_model, replay.path, mode=mode, **ROWS)
    perf = replay.calls[0]
    asked = " ".join([*perf["arguments"], *map("=".join, perf["variables"].items())])
    assert (run.compiler.setting, setting in asked) == (setting, True)
    assert ("SKIP_BENCHMARKING" in asked) == ("SKIP_BENCHMARKING" in setting)


def test_an_eager_mode_that_still_benchmarks_says_so(profile, replay, small_model):
    replay.script(perf="perf-exhaustive")
    (warning,) = profile("migraphx", small_model, replay.path, mode="eager", **ROWS).warnings
    assert "same as its balanced one" in warning


def test_an_absent_architecture_is_only_compiled_for(profile, replay, small_model):
    assert "no --gpu-arch" in profile("migraphx", small_model, replay.path, target="hip:gfx90a", **ROWS).error
    replay.script(perf="compile-bf16", flags=["--gpu-arch"])
    run = profile("migraphx", small_model, replay.path, target="hip:gfx90a", **ROWS)
    ((command, *arguments),) = (call["arguments"] for call in replay.calls)
    assert (command, "--gpu-arch gfx90a" in " ".join(arguments)) == ("compile", True)
    assert (run.error, run.target, run.hardware.device, run.latency) == (None, "hip:gfx90a", None, None)


def test_a_packed_model_is_unpacked_for_it(profile, replay, small_model, tmp_path):
    (tmp_path / "m.onnx.gz").write_bytes(gzip.compress(Path(small_model).read_bytes()))
    assert profile("migraphx", str(tmp_path / "m.onnx.gz"), replay.path, **ROWS).error is None
    assert replay.calls[0]["arguments"][1].endswith("model.onnx")


@pytest.mark.parametrize(("log", "message"), [("no-device", "No device"), ("unknown-operator", "operator: Det")])
def test_a_failure_shows_its_message(profile, replay, small_model, log, message):
    replay.script(perf=log)
    assert profile("migraphx", small_model, replay.path, **ROWS).error.endswith(message)


def test_a_crash_keeps_what_was_measured(profile, replay, small_model):
    replay.script(until="Allocating params", then=signal.SIGKILL)
    run = profile("migraphx", small_model, replay.path, **ROWS)
    assert "ended by signal 9" in run.error
    assert (run.compile_s, run.latency, len(run.problems)) == (pytest.approx(2.4486, abs=1e-3), None, 1)


def test_figures_fill_in_while_it_runs_and_cancel_ends_it(replay, small_model):
    replay.script(perf="perf-exhaustive", until="Benchmarking solution: {algo: block", then="hang")
    job = Job(small_model, Options(**ROWS), compiler="migraphx", compiler_path=str(replay.path))
    worker, builder = WorkerRun(job), RunBuilder(Profile(), job.new_run())
    tuned = False
    for event in worker.events():
        builder.apply(event)
        if tuned:
            worker.cancel()
        tuned |= isinstance(event, ProblemFound) and len(event.problem.candidates) == 3
    run = builder.run
    assert (run.state, run.compile_s, len(run.problems[0].candidates)) == (RunState.CANCELLED, None, 3)
    assert [node.span.name for node in pass_tree(run)][-3:] == [
        "adjust_allocation",
        "dead_code_elimination",
        "gpu::compile_ops",
    ]
    drivers = [process for process in psutil.process_iter() if process.pid == replay.calls[0]["pid"]]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(drivers, 1)[1])


def test_why_it_was_not_found(monkeypatch, tmp_path):
    other = shutil.which("true")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    for path, reason in [
        (None, "neither on the PATH"),
        (f"{tmp_path}/no", "does not exist"),
        (other, "not behave like"),
    ]:
        with pytest.raises(CompilerError, match=reason):
            compiler_named("migraphx", path).find()


@pytest.mark.skipif(real_driver() is None, reason="there is no migraphx-driver")
def test_a_real_driver(profile, small_model):
    run = profile("migraphx", small_model, **ROWS)
    assert (run.error, run.verification.status is Verdict.NOT_RUN) == (None, False)
    assert 0.5 * run.command_s < run.compile_s < run.command_s
    assert run.latency_us > 0
    assert 0 < len(run.launches) <= 4


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ('{"problem_cache_files": ["/a,b].json", "c"], "layout": "last"}', '{ "layout": "last"}'),
        ("{layout:last,read_only_problem_cache_files:[a,b],problem_cache_files:[c]}", "{layout:last}"),
    ],
)
def test_no_cache_or_log_level_of_the_environment_reaches_it(profile, replay, small_model, monkeypatch, given, kept):
    for name in ("MIGRAPHX_BINARY_CACHE", "MIGRAPHX_PROBLEM_CACHE", "MIGRAPHX_LOG_LEVEL"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("MIGRAPHX_GPU_OPTIONS", given)
    profile("migraphx", small_model, replay.path, **ROWS)
    assert replay.calls[1]["variables"] == {"MIGRAPHX_GPU_OPTIONS": kept}
    assert not any("CACHE" in name or "LEVEL" in name for name in replay.calls[0]["variables"])


def test_compile_only_runs_neither_perf_nor_verify(profile, replay, small_model):
    replay.script(until="Allocating params", then=0)
    run = profile("migraphx", small_model, replay.path, Checks(compile_only=True), **ROWS)
    (call,) = replay.calls
    assert (call["arguments"][0], "--gpu" in call["arguments"]) == ("compile", True)
    assert (run.verification.status, run.unknown.get("latency")) == (Verdict.NOT_RUN, None)
