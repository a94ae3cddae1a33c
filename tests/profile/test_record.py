"""The record: its workloads, its events, and its file."""

import json
import zipfile

import numpy as np
import pytest

import passlens
from passlens import Error
from passlens.options import Options
from passlens.profile import events, file
from passlens.profile.analysis import kernels, tradeoff
from passlens.profile.analysis.run_names import run_names
from passlens.profile.diff.comparison import Comparison, pair_runs
from passlens.profile.record import Capabilities, Compiler, Origin, Outcome, Profile, SkipKind, Stage, Timing
from passlens.profile.recorder import Recorder
from passlens.profile.summary import summarise
from passlens.profile.text import run_warnings
from passlens.profile.text.findings import findings
from passlens.profile.text.verdict import verdict
from passlens_app import resources
from tests.support import records
from tests.support.paths import RELEASE_0_1_0


def run_on(rows, time=10.0):
    return records.run(records.problem("a", {"x": time}), shapes={"x": [rows, 256]})


def test_runs_on_other_shapes_are_no_repeats_and_a_comparison_says_so_first():
    small, large = run_on(1), run_on(4096, 900.0)
    assert len(tradeoff.workloads([small, large, run_on(1)])) == 2
    assert [point.latency_us for point in tradeoff.points([small, large])] == [10.0, 900.0]
    assert run_names([small, large]) == ["balanced · 1x256", "balanced · 4096x256"]
    assert verdict(Comparison(small, large)).startswith("The runs do different work: x is 1x256 against 4096x256. ")
    assert verdict(Comparison(small, run_on(1))).startswith("Compile time")
    assert all(not pair.other_work for pair in pair_runs([small, large], [run_on(4096), run_on(1)]))


def test_a_run_of_format_1_gains_its_compiler_shapes_and_skip_kinds():
    (own,), (log,) = (file.load(RELEASE_0_1_0 / f"{name}.passlens").runs for name in ("compile-only", "from-a-log"))
    assert (own.compiler, own.origin) == (Compiler("passlens", "0.1.0"), Origin.LIVE)
    assert (own.options["input_dims"], own.shapes) == ({}, {"x": [5, 24]})  # they came from --inputs
    assert (log.compiler, log.origin, log.shapes) == (Compiler("migraphx", "2.15.0.abc123"), Origin.LOG, None)
    assert list(kernels.skips_by_kind(log)) == [SkipKind.COMPILE_ERROR]
    for path in (RELEASE_0_1_0 / "finished.passlens", *resources.examples()):
        kinds = kernels.skips_by_kind(file.load(path).runs[-1])
        assert kinds and SkipKind.PRUNED not in kinds


@pytest.mark.parametrize(("stored", "mode"), [("default", "balanced"), ("exhaustive", "max"), ("eager", "eager")])
def test_a_run_of_format_2_gains_its_capabilities_and_the_shared_name_of_its_mode(tmp_path, stored, mode):
    names = ["passlens", "migraphx", "tensorrt", "onnxruntime"]
    runs = [{"mode": stored, "target": "hip", "compiler": {"name": name}} for name in names]
    with zipfile.ZipFile(tmp_path / "old.passlens", "w") as old:
        old.writestr("profile.json", json.dumps({"version": 2, "runs": runs}))
    runs = file.load(tmp_path / "old.passlens").runs
    assert {run.mode for run in runs} == {mode}
    assert [run.capabilities.rebuildable for run in runs] == [True, False, False, False]
    assert [run.capabilities.pass_starts for run in runs] == [True, False, False, True]


def test_a_saved_run_keeps_what_it_recorded_whatever_its_compiler_is_called(tmp_path):
    run = records.run(compiler=Compiler("another"), capabilities=Capabilities("tracing", candidate_costs=True))
    file.save(Profile([run]), tmp_path / "new.passlens")
    assert file.load(tmp_path / "new.passlens").runs[0].capabilities == run.capabilities


def test_every_skipped_outcome_has_a_kind():
    assert all(outcome.name in SkipKind.__members__ for outcome in Outcome if outcome.skipped)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("latency.rounds", []),
        ("latency.rounds", [[]]),
        ("latency.rounds", [[float("nan")]]),
        ("compile_s", float("inf")),
        ("compile_s", -1),
        ("compile_s", "long"),
        ("state", "paused"),
        ("arena_bytes", 10**400),
        ("options.tuning_budget", "soon"),
        ("options.dim_params", [1]),
    ],
)
def test_a_damaged_value_is_named(tmp_path, place, value):
    with zipfile.ZipFile(RELEASE_0_1_0 / "finished.passlens") as stored:
        manifest = json.loads(stored.read("profile.json"))
    holder, (*parents, name) = manifest["runs"][1], place.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[name] = value
    with zipfile.ZipFile(tmp_path / "damaged.passlens", "w") as damaged:
        damaged.writestr("profile.json", json.dumps(manifest))
    with pytest.raises(Error, match=rf"damaged.passlens is damaged.*\.{name}"):
        file.load(tmp_path / "damaged.passlens")


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_no_path_is_an_error_of_ours(path):
    for use in (file.load, passlens.load, passlens.compile, lambda path: file.save(Profile(), path)):
        with pytest.raises(Error, match="path"):
            use(path)


def test_a_name_that_is_not_utf_8_and_a_numpy_figure_survive_the_file_and_the_events(tmp_path):
    run = records.run(name="caf\udce9.onnx", latency=Timing([[np.float32(1.5)]]))
    file.save(Profile([run]), tmp_path / "run.passlens")
    assert file.load(tmp_path / "run.passlens").runs == [run]
    event = events.RunUpdated(model=run.model, latency=run.latency)
    assert events.from_line(events.to_line(event)) == event


@pytest.mark.parametrize(("target", "timed"), [("cpu", True), ("cuda:sm_90", False)])
def test_progress_says_when_a_cpu_is_timed_whatever_its_words(target, timed):
    heard = []
    recorder = Recorder(Options(target), heard.append)
    with recorder.span("tune_within_budget", Stage.BENCHMARK):
        recorder.progress("tuning, 3 s of the budget left")
    with recorder.span("load_kernels", Stage.BACK_END):
        pass
    assert [event.timing_cpu for event in heard if isinstance(event, events.Progress)] == [timed, timed, False]


def test_a_warning_is_kept_once_and_reaches_the_json():
    recorder = Recorder(Options("cpu"))
    recorder.warn("Mind the gap.")
    recorder.warn("Mind the gap.")
    (run,) = summarise(recorder.profile)["runs"]
    assert (run["warnings"], run["compiler"]["name"]) == (["Mind the gap."], "passlens")


def test_figures_that_contradict_each_other_carry_a_warning():
    run = records.run(records.problem("a", {"x": 13_000.0}))
    run.problems[0].flops, run.problems[0].bytes = 13 * 229 * 10**6, 10**6
    run.hardware.peak_flops, run.hardware.peak_bytes_per_s = 250e9, 10e9
    assert run_warnings.warnings(run) == []
    run.latency, run.hardware.peak_flops = Timing([[66_000.0]]), 100e9
    kernel_sum, ceiling = run_warnings.warnings(run)
    assert "sum to 13.0 ms, but an inference took 66.0 ms" in kernel_sum
    assert "229% of the arithmetic ceiling" in ceiling
    for path in resources.examples():
        runs = file.load(path).runs
        assert [run_warnings.warnings(each, runs) for each in runs] == [[]] * len(runs)


def test_a_matmul_of_another_type_may_pass_the_arithmetic_ceiling():
    run = records.run(records.problem("a", {"x": 13_000.0}))
    [problem] = run.problems
    problem.flops, problem.bytes, problem.operands = 13 * 229 * 10**6, 10**6, "i8"
    run.hardware.peak_flops, run.hardware.peak_bytes_per_s, run.hardware.peak_operands = 100e9, 10e9, "f32"
    assert run_warnings.warnings(run) == []
    assert any(
        "at 229% of the ceiling for f32 matmuls, though it computes in i8." in each.text
        for each in findings(run, [run])
    )
    problem.operands = "f32"
    [warning] = run_warnings.warnings(run)
    assert "229% of the arithmetic ceiling" in warning


def test_an_example_points_at_no_file_of_the_users():
    runs = [run for path in resources.examples() for run in file.load(path).runs]
    assert {run.model.path for run in runs} == {None}
